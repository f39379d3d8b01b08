"""The dashboards' JSON, and every query in it on a real Prometheus. No Grafana renders them."""

import collections
import itertools
import json
import math
import re
import subprocess
import sys
import time

import pytest
import yaml
from promql_parser import AggregateExpr, parse
from support import ROOT
from support.catalogue import (
    available_labels,
    calls,
    check_clusters_stay_apart,
    check_names,
    matchers,
    nodes,
    selectors,
)
from support.fleet import patiently, start_fleet
from support.grafana import BOARDS, annotations, filled, panels, query, variables

FOLDER = ROOT / "dashboards"
CHART = ROOT / "helm/vramscope/files"
PANELS = [
    pytest.param(name, panel, id=f"{name}: {panel['title']}") for name in BOARDS for panel in panels(name)
]
ANNOTATIONS = [(board, name) for board in BOARDS for name in annotations(board)]


@pytest.fixture(scope="module")
def fleet(standin):
    with start_fleet(standin, records_usage=True) as fleet:
        yield fleet


def shown(fleet, board, title, column=0, **chosen):
    return fleet.prometheus.query(query(board, title, column, **chosen))


def checked(board, expression):
    """Its tree, once its names are known and every selector follows the variables."""
    tree = parse(filled(board, expression, cluster="C", job="J", instance="I"))
    check_names(tree)
    check_clusters_stay_apart(tree)
    scope = {("cluster", "C")} if board == "usage" else {("cluster", "C"), ("job", "J"), ("instance", "I")}
    assert all(scope <= matchers(selector) for selector in selectors(tree))
    return tree


def figure(fleet, board, title, **chosen):
    return shown(fleet, board, title, **chosen).value("")


def rows(samples, *labels):
    return sorted(tuple(sample.labels.get(label, "") for label in labels) for sample in samples)


def test_the_files_are_what_their_source_gives():
    result = subprocess.run(
        [sys.executable, FOLDER / "generate.py", "--check"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


def test_the_chart_has_the_same_files():
    ours = {f"dashboards/{path.name}": path.read_bytes() for path in FOLDER.glob("*.json")}
    shipped = {str(path.relative_to(CHART)): path.read_bytes() for path in CHART.rglob("*.*")}
    del shipped["node-problem-detector.json"]
    assert len(ours) == 5
    rules = {name: (FOLDER / name).read_bytes() for name in ("alerts.yaml", "recording-rules.yaml")}
    assert shipped == ours | rules


@pytest.mark.parametrize("name", BOARDS)
def test_panels_fill_the_grid_and_do_not_overlap(name):
    panels = BOARDS[name]["panels"]
    cells = [
        cell
        for place in (panel["gridPos"] for panel in panels)
        for cell in itertools.product(
            range(place["x"], place["x"] + place["w"]), range(place["y"], place["y"] + place["h"])
        )
    ]
    assert sorted(cells) == list(itertools.product(range(24), range(max(y for _, y in cells) + 1)))
    assert len({panel["id"] for panel in panels}) == len(panels)


@pytest.mark.parametrize("name", BOARDS)
def test_a_dashboard_is_templated_and_linked(name):
    board = BOARDS[name]
    assert board["editable"] is False and board["description"]
    assert board["templating"]["list"][0]["type"] == "datasource"
    assert all(each["refresh"] == 2 and each["multi"] for each in variables(name).values())
    assert variables(name)["cluster"]["allValue"] == ".*", "it must match series without the label"
    if name != "usage":
        assert variables(name)["job"]["allValue"] == ".+"
        assert variables(name)["instance"].get("allValue") == (None if name == "node" else ".+")

    others = {f"/d/{other['uid']}" for other in BOARDS.values() if other is not board}
    assert {link["url"].partition("?")[0] for link in board["links"] if link["keepTime"]} == others
    assert all(link["includeVars"] or "${cluster:queryparam}" in link["url"] for link in board["links"])
    passed_on = set(re.findall(r"\$\{(\w+):queryparam}", json.dumps(board)))
    assert passed_on <= {"datasource", *variables(name)}
    assert not any("placement" in link for link in board["links"]), "hidden in a menu"
    for panel in board["panels"]:
        overrides = panel.get("fieldConfig", {}).get("overrides", [])
        settings = [setting for override in overrides for setting in override["properties"]]
        for link in (link for setting in settings if setting["id"] == "links" for link in setting["value"]):
            target = re.match(r"/d/vramscope-(\w+)\?\$\{__url_time_range}&\$\{datasource:", link["url"])[1]
            assert set(re.findall(r"var-(\w+)=", link["url"])) <= variables(target).keys()
            columns = panel["transformations"][-1]["options"]["indexByName"]
            assert set(re.findall(r"__data\.fields\.(\w+)", link["url"])) <= columns.keys()


def test_the_node_dashboard_opens_on_one_node():
    instance = variables("node")["instance"]
    assert not instance["includeAll"] and not instance.get("current")
    links = [link for board in BOARDS.values() for link in board["links"] if "vramscope-node" in link["url"]]
    assert len(links) == 4
    assert not any(link["includeVars"] or "instance" in link["url"] for link in links), "it would pass All"


@pytest.mark.parametrize(("board", "panel"), PANELS)
def test_a_panel_follows_the_checklist(board, panel):
    defaults = panel["fieldConfig"]["defaults"]
    assert panel["description"] and defaults["unit"] and panel["targets"]
    assert panel["datasource"]["uid"] == "${datasource}"
    assert defaults["noValue"] in ("not reported", "none reported", "rules not loaded")
    assert not defaults.get("custom", {}).get("spanNulls")

    exclusion = yaml.safe_load((FOLDER / ".lint").read_text())["exclusions"]["target-counter-agg-rule"]
    for target in panel["targets"]:
        expression = target["expr"]
        assert "vector(" not in expression, "unknown must not become a number"
        assert set(re.findall(r"\brate\(.*?\[(.*?)]", expression)) <= {"$__rate_interval"}
        tree = checked(board, expression)
        assert set(re.findall(r"\{\{(\w+)}}", target.get("legendFormat", ""))) <= available_labels(tree)
        if target["range"]:
            rankings = (node for node in nodes(tree) if re.match(r"(topk|bottomk)\b", str(node)))
            fixed = ("@ end()" in str(node) for node in rankings if isinstance(node, AggregateExpr))
            assert all(fixed), "each step would have its own top lines"
        if {"panel": panel["title"]} not in exclusion["entries"]:
            rated = [call.args[0].vector_selector.name for call in calls(tree, "rate", "increase")]
            assert rated == [each.name for each in selectors(tree) if each.name.endswith("_total")]


@pytest.mark.parametrize(("board", "panel"), PANELS)
@patiently
def test_every_query_of_a_panel_gives_data(fleet, board, panel):
    legends = []
    for target in panel["targets"]:
        expression = filled(board, target["expr"])
        samples = fleet.prometheus.query(expression)
        assert samples and all(math.isfinite(sample.value) for sample in samples), expression
        assert panel["type"] != "stat" or len(samples) == 1
        if target["range"]:
            now = time.time()
            span = {"start": str(now - 300), "end": str(now), "step": "5"}
            assert fleet.prometheus.api("query_range", query=expression, **span)["result"]
            for sample in samples:
                legend = target["legendFormat"].replace("{{", "{0[").replace("}}", "]}")
                legends.append(legend.format(collections.defaultdict(str, sample.labels)))
    assert len(set(legends)) == len(legends), "two lines have one name"


@pytest.mark.parametrize("board", BOARDS)
@patiently
def test_every_variable_has_values(fleet, board):
    for variable in variables(board).values():
        selector, label = re.fullmatch(
            r"label_values\((.*), (\w+)\)", filled(board, variable["query"])
        ).groups()
        tree = parse(selector)
        check_names(tree)
        assert label in available_labels(tree)
        values = fleet.prometheus.api(f"label/{label}/values", **{"match[]": selector})
        assert bool(values) == (label != "cluster"), variable["name"]


@pytest.mark.parametrize(("board", "name"), ANNOTATIONS)
@patiently
def test_an_annotation_marks_what_real_agents_report(fleet, board, name):
    annotation = annotations(board)[name]
    tree = checked(board, annotation["expr"])
    printed = re.findall(r"\{\{(\w+)}}", annotation["titleFormat"] + annotation["textFormat"])
    assert set(printed) <= available_labels(tree) and "placement" not in annotation
    now = time.time()
    expression = filled(board, annotation["expr"], __interval=annotation["step"], __rate_interval="4m")
    lines = fleet.prometheus.lines(expression, now - 3600, now, 60)
    assert fleet.troubled in {line.labels["instance"] for line in lines}
    assert fleet.healthy not in {line.labels["instance"] for line in lines}
    if annotation["useValueForTime"]:
        assert all(now - 3600 < value / 1000 <= now for line in lines for value in line.values.values())


@patiently
def test_a_workload_is_marked_with_the_faults_of_its_own_gpus(fleet):
    def xids(pod):
        expression = annotations("workload")["Xids of its GPUs"]["expr"]
        marked = fleet.prometheus.query(
            filled("workload", expression, __range="1h", __interval="1h", pod=pod)
        )
        return rows(marked, "device", "xid")

    assert xids("evaluator") == [("0", "31")]
    assert xids("trainer") == [("0", "31"), ("1", "48"), ("1", "63")]
    assert xids("notebook") == []


@patiently
def test_the_fleets_figures_count_each_gpu_once(fleet):
    figures = {
        "Critical nodes": 2,
        # GPU 1 has every fault, GPU 8 is lost, and two have no driver. GPUs 4 and 5 have only warnings.
        "Broken": 4,
        "Without a driver": 2,
        "Nodes with warnings": 0,
        "Health unknown": 1,
        "Nearly full": 1,
        # GPU 3, which two pods share, and one slice of GPU 2.
        "Held but idle": pytest.approx(1 + 1 / 7),
        "GPUs": 13,
        "Agents down": 1,
    }
    assert {title: figure(fleet, "fleet", title) for title in figures} == figures


@pytest.mark.parametrize("board", ["fleet", "node"])
@patiently
def test_each_problem_has_a_row_with_its_action_and_holders(fleet, board):
    table = shown(fleet, board, "Problems and what to do")
    assert len(table) == len(fleet.prometheus.query("vramscope_health_problem"))
    severities = {rows([each], "device", "problem", "action", "holders")[0]: each.value for each in table}
    assert severities[("1", "row_remap", "replace_gpu", "ml/trainer")] == 2
    assert severities[("4", "row_remap", "reset_gpu", "Slurm job 4242")] == 1
    assert severities[("8", "lost", "reboot", "ml/stranded")] == 2
    assert severities[("", "no_driver", "reload_driver", "")] == 2


@patiently
def test_the_fleets_lists_name_every_holder(fleet):
    assert rows(shown(fleet, "fleet", "Nearly full GPUs"), "instance", "device", "k8s_pod_name") == [
        (fleet.troubled, "0", "evaluator"),
        (fleet.troubled, "0", "trainer"),
    ]
    assert rows(
        shown(fleet, "fleet", "Held but idle GPUs"), "device", "mig_gpu_instance", "k8s_pod_name"
    ) == [
        ("2", "10", "forgotten"),
        ("3", "", "notebook"),
        ("3", "", "waiting"),
    ]
    by_workload = shown(fleet, "fleet", "Workloads by GPU memory")
    assert by_workload.value("", k8s_pod_name="trainer") == (60000 + 39000 + 8192) << 20


@pytest.mark.parametrize(
    "title", ["Critical nodes", "Broken", "Without a driver", "Nearly full", "Held but idle"]
)
@patiently
def test_none_is_zero_and_unknown_is_nothing(fleet, title):
    assert figure(fleet, "fleet", title, instance=fleet.healthy) == 0
    assert figure(fleet, "fleet", title, instance=fleet.blind) is None


@patiently
def test_a_lost_gpu_has_a_state_and_no_readings(fleet):
    states = shown(fleet, "node", "GPUs", instance=fleet.troubled, gpu="(0|1|8)")
    assert {sample.labels["device"]: sample.value for sample in states} == {"0": 0, "1": 1, "8": 2}
    for column in range(1, 7):
        assert not shown(fleet, "node", "GPUs", column, gpu="8")


@patiently
def test_a_workload_is_followed_across_nodes_and_after_its_end(fleet):
    pools = shown(fleet, "workload", "Pools", namespace="ml", pod="trainer")
    assert rows(pools, "source", "instance") == [("rank0", fleet.troubled), ("rank1", fleet.healthy)]
    assert figure(fleet, "workload", "Host memory against its limit", pod="trainer") == 0.75
    assert figure(fleet, "workload", "Last failed allocation", pod="trainer") is None
    assert figure(fleet, "workload", "Highest pressure", pod="notebook") is None
    assert (
        shown(fleet, "workload", "Failed allocations", 1, pod="short-lived").value("", verdict="fragmented")
        == 1
    )


@patiently
def test_a_source_that_stopped_differs_from_one_that_the_machine_lacks(fleet):
    states = shown(fleet, "agent", "Sources", instance=fleet.driverless)
    assert [states.value("", source=source) for source in ("host", "amdgpu", "vmstat")] == [0, 1, 2]
    assert figure(fleet, "agent", "Stale sources") == 1


@patiently
def test_a_workload_gets_its_own_part_of_a_shared_gpu_or_of_one_in_mig_mode(fleet):
    def drawn(title, pod, column=0):
        return shown(
            fleet, "workload", title, column, instance=fleet.troubled, pod=pod, __rate_interval="10s"
        )

    def about(title, pod, value):
        return drawn(title, pod).value("") == pytest.approx(value, rel=0.1)

    # GPU 0 is 97% busy at 698.5 W, and has processes with 71% and 22%.
    assert about("GPUs held and busy", "evaluator", 0.5)
    assert about("GPU utilisation", "evaluator", 0.97 * 22 / 93 / 0.5)
    assert about("GPU power", "evaluator", 698.5 * 22 / 93)
    assert about("GPUs held and busy", "chat", 3 / 7)
    assert about("GPU utilisation", "chat", 0.81)
    assert drawn("GPU utilisation", "forgotten").value("") == 0
    held = shown(fleet, "fleet", "Workloads by GPU memory", 1, instance=fleet.troubled)
    assert held.value("", k8s_pod_name="trainer") == 1.5


@patiently
def test_the_rules_put_real_agents_usage_down_to_teams_and_accounts(fleet):
    teams = shown(fleet, "usage", "By team")
    assert rows(teams, "team_name") == [("no team",), ("platform",), ("vision",)]
    payers = shown(fleet, "usage", "By namespace or Slurm account")
    assert rows(payers, "slurm_job_account", "k8s_namespace_name") == [
        ("", "ml"),
        ("", "research"),
        ("", "serving"),
        ("video", ""),
    ]
    held = fleet.prometheus.query("workload:vramscope_gpu_allocated_seconds:increase5m > 0")
    assert ("4242", "ada") in rows(held, "slurm_job_id", "slurm_job_user")
    wasters = rows(shown(fleet, "usage", "Worst wasters"), "slurm_job_id", "k8s_pod_name")
    assert ("", "trainer") in wasters
    # It encodes video, so its GPU is not known to be idle.
    assert ("4242", "") not in wasters
    states = [shown(fleet, "usage", "GPUs by model", column) for column in range(4)]
    assert sum(sample.value for state in states for sample in state) == pytest.approx(13)
