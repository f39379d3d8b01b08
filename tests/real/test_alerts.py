"""The alert rules, under promtool and on a real Prometheus."""

import itertools
import re
import subprocess

import pytest
import yaml
from chart import VALUE_SETS, of_kind, render
from promql_parser import parse
from support import ROOT, tool
from support.catalogue import available_labels, check_clusters_stay_apart, check_names
from support.fleet import node_name, patiently, start_fleet
from support.workloads import gpu_uuid

RULES_FILE = ROOT / "dashboards/alerts.yaml"
CASES_FILE = ROOT / "dashboards/alerts.test.yaml"
RULES = {
    rule["alert"]: rule
    for group in yaml.safe_load(RULES_FILE.read_text())["groups"]
    for rule in group["rules"]
}
HEALTH_RULES = {name for name, rule in RULES.items() if "vramscope_health_problem" in rule["expr"]}


@pytest.fixture(scope="module", params=[False, True], ids=["without node", "with node"])
def has_node(request):
    return request.param


@pytest.fixture(scope="module")
def fleet(standin, has_node):
    """Scraped plainly, or as the chart's monitor does under the preset that leaves `instance` an address."""
    [monitor] = of_kind(render("-f", VALUE_SETS["dcgm-exporter"]), "ServiceMonitor")
    relabel_configs = [
        {re.sub("[A-Z]", r"_\g<0>", field).lower(): value for field, value in rule.items()}
        for rule in monitor["spec"]["endpoints"][0]["relabelings"]
    ]
    with start_fleet(standin, relabel_configs if has_node else []) as fleet:
        yield fleet


def active(fleet, name=None):
    """The alerts that are pending or firing."""
    alerts = fleet.prometheus.api("alerts")["alerts"]
    return [alert for alert in alerts if name in (None, alert["labels"]["alertname"])]


def described(fleet, name):
    return sorted(alert["annotations"]["description"] for alert in active(fleet, name))


@pytest.mark.parametrize(
    "arguments",
    [["check", "rules", "--lint-fatal", RULES_FILE], ["test", "rules", CASES_FILE]],
    ids=["check", "test"],
)
def test_promtool_passes(arguments):
    result = subprocess.run([tool("promtool"), *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("name", RULES)
def test_an_alert_is_complete(name):
    rule = RULES[name]
    severity = rule["labels"]["severity"].replace("{{ $labels.severity }}", "the problem's")
    assert severity in ("critical", "warning", "info", "the problem's")
    assert rule["for"] and rule["annotations"]["summary"]
    detail = "$labels.action" if name in HEALTH_RULES else "$value"
    assert detail in rule["annotations"]["description"] or name == "VramscopeAgentDown", (
        "its value is always 0"
    )
    assert rule["annotations"]["runbook_url"] == rule["annotations"]["runbook"]

    page, anchor = rule["annotations"]["runbook"].split("#")
    runbook = (ROOT / page).read_text()
    assert anchor == name.lower() and f"\n### {name}\n" in runbook
    assert f"| [{name}](#{anchor}) | {severity} | {rule['for']} |" in runbook

    cases = [case for case in yaml.safe_load(CASES_FILE.read_text())["tests"] if name in case["name"]]
    expected = [check["exp_samples"] for case in cases for check in case["promql_expr_test"]]
    assert [] in expected, "no case has it quiet"
    assert any(f'"{name}"' in sample["labels"] for samples in expected for sample in samples), "nor firing"


def test_each_problem_fires_one_alert_with_its_severity_whatever_its_action(tmp_path):
    problems = (
        "lost missing no_driver unresponsive xid driver_fault recovery_needed ecc row_remap sram nvlink"
        " fabric nvswitch pcie slowdown overheated"
    )
    actions = (
        "monitor check_cooling check_power check_hardware check_fabric update_software reset_gpu"
        " reload_driver reboot replace_gpu"
    )
    cases = [
        f'problem="{problem}", severity="{severity}", action="{action}"'
        for problem, severity, action in itertools.product(
            problems.split(), ("warning", "critical"), actions.split()
        )
    ]
    series = [f"vramscope_health_problem{{{case}}}" for case in cases]
    series += [f'vramscope_health_problem_info{{{case}, summary="s", node_name="n"}}' for case in cases]
    check = {
        "expr": 'count by (problem, severity, action) (ALERTS{alertstate="firing"})',
        "eval_time": "15m",
        "exp_samples": [{"labels": f"{{{case}}}", "value": 1} for case in cases],
    }
    test = {
        "input_series": [{"series": each, "values": "1x15"} for each in series],
        "promql_expr_test": [check],
    }
    file = tmp_path / "cases.yaml"
    file.write_text(yaml.safe_dump({"rule_files": [str(RULES_FILE)], "tests": [test]}))
    result = subprocess.run([tool("promtool"), "test", "rules", file], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_rules_name_only_what_the_catalogue_has():
    for rule in RULES.values():
        # `node` and `pod` come from the scrape.
        tree = parse(re.sub(r", node\b| ignoring \(node, pod\)", "", rule["expr"]))
        check_names(tree)
        check_clusters_stay_apart(tree)
        # One phrase serves all the alerts that name a workload, and not all of them have a peer.
        printed = set(re.findall(r"\$labels\.(\w+)", rule["annotations"]["description"]))
        assert printed - {"node", "user_id", "client_address"} <= available_labels(tree), rule["alert"]


@patiently
def test_every_rule_is_triggered_by_real_agents_and_spares_the_healthy_one(fleet, has_node):
    rules = [rule for group in fleet.prometheus.api("rules")["groups"] for rule in group["rules"]]
    assert {rule["name"]: rule["health"] for rule in rules} == dict.fromkeys(RULES, "ok")
    alerts = active(fleet)
    assert {alert["labels"]["alertname"] for alert in alerts} == RULES.keys()
    elsewhere = {
        "VramscopeAgentDown": fleet.dead,
        "VramscopeGpuWithoutDriver": fleet.driverless,
        "VramscopeHealthUnknown": fleet.blind,
        "VramscopeSourceStale": fleet.driverless,
        "VramscopeSpoolUnwritable": fleet.driverless,
        "VramscopeWrongLogsEndpoint": fleet.blind,
    }
    for alert in alerts:
        name, description = alert["labels"]["alertname"], alert["annotations"]["description"]
        instance = elsewhere.get(name, fleet.troubled)
        assert alert["labels"]["instance"] == instance, description
        assert alert["labels"].get("node") == (node_name(instance) if has_node else None), name
        without_node = "test-node" if name in HEALTH_RULES else instance
        assert (node_name(instance) if has_node else without_node) in description
        assert alert["state"] == "firing" or RULES[name]["for"] != "0s"
        assert not re.search(r"<no value>|error expanding|%!|  ", description), description


@patiently
def test_what_happened_before_the_first_scrape_fires(fleet, has_node):
    node = node_name(fleet.troubled) if has_node else fleet.troubled
    assert described(fleet, "VramscopeGpuHardwareXid") == [
        f"GPU 1 ({gpu_uuid(1)}) on {node if has_node else 'test-node'}:"
        " Xid 48: double-bit ECC error in GPU memory. Held by ml/trainer. Action: reset the GPU."
    ]
    assert described(fleet, "VramscopePoolOom") == [
        f"Pod ml/short-lived on {node} had an allocation fail in the last 15 minutes,"
        " with the verdict fragmented. Such failures so far: 1.",
        f"Slurm job 4242 on {node} had an allocation fail in the last 15 minutes. Such failures so far: 1.",
    ]


@patiently
def test_each_holder_of_an_idle_gpu_or_instance_is_named(fleet):
    idle = [alert["labels"] for alert in active(fleet, "VramscopeGpuHeldButIdle")]
    assert {(each["device"], each.get("mig_gpu_instance"), each.get("k8s_pod_name")) for each in idle} == {
        ("2", "10", "forgotten"),
        ("3", None, "notebook"),
        ("3", None, "waiting"),
    }
