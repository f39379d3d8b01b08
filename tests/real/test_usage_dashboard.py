"""Usage and waste, on generated counters whose true totals are known."""

import itertools
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from promql_parser import parse
from support import Processes, Prometheus, tool
from support.catalogue import check_clusters_stay_apart, check_names
from support.grafana import query
from support.history import BACKENDS, with_history
from support.recording import GROUP, INTERVAL, RECORDING_FILE, RECORDING_RULES, with_recorded_history

HOUR = 3600
# The samples fill the four hours from here, which cross the boundaries of Prometheus's blocks.
START = int(time.time()) // HOUR * HOUR - 8 * HOUR
END = START + 4 * HOUR
SCRAPES = range(7, 4 * HOUR, 30)
# The node `restarted` counts from 0 again after this scrape, and `unreached` has none in that range.
RESTART = SCRAPES[203]
UNREACHED = range(5000, 7000)
WATTS = 500
COLUMNS = HELD, USED, IDLE, IDLE_SHARE, ENERGY = range(5)


@dataclass
class Workload:
    node: str
    labels: dict[str, str]
    start: int
    seconds: int
    gpus: float
    # None where it is unknown.
    utilisation: float | None

    def samples(self):
        rates = {"allocated_seconds": self.gpus}
        if self.utilisation is not None:
            rates["busy_seconds"] = self.gpus * self.utilisation
            rates["idle_seconds"] = self.gpus * (1 - self.utilisation)
            rates["energy_joules"] = self.gpus * WATTS
        end = self.start + self.seconds
        for (counter, rate), at in itertools.product(rates.items(), scrapes_of(self.node)):
            if self.start <= at <= end + 120:
                since = RESTART if self.node == "restarted" and at > RESTART else self.start
                name = f"vramscope_workload_gpu_{counter}_total"
                yield series(name, self.node) | self.labels, rate * (min(at, end) - since), START + at


def pod(namespace, name):
    return {"k8s_namespace_name": namespace, "k8s_pod_name": name}


JOB = {"slurm_job_id": "7", "slurm_job_user": "ada", "slurm_job_account": "physics"}
WORKLOADS = [
    Workload("restarted", pod("ml", "trainer"), 1000, 3 * HOUR, 8, 0.75),
    Workload("plain", pod("ml", "notebook"), 1500, 2 * HOUR, 0.25, 0),
    # Each ends before its second scrape.
    *(Workload("plain", pod("ci", f"test-{n}"), 1000 + 61 * n, 20, 1, 0.5) for n in range(180)),
    Workload("plain", pod("old", "mig"), 2000, HOUR, 0.5, None),
    Workload("plain", JOB, 3000, 2 * HOUR, 2, 0.125),
    Workload("unreached", JOB, 3000, 2 * HOUR, 2, 0.125),
]
# With the times between which kube-state-metrics has them.
OBJECTS = [
    ({"__name__": "kube_pod_labels", "pod": "trainer", "label_team": "vision", "label_cost": "42"}, 0, END),
    ({"__name__": "kube_pod_labels", "pod": "notebook"}, 0, END),
    ({"__name__": "kube_namespace_labels", "label_team": "former"}, 0, HOUR),
    ({"__name__": "kube_namespace_labels", "label_team": "research"}, HOUR, END),
    ({"__name__": "kube_namespace_labels", "namespace": "ci", "label_team": "vision"}, 0, END),
]


def series(name, node):
    return {"__name__": name, "job": "vramscope", "instance": node}


def scrapes_of(node):
    return (at for at in SCRAPES if node != "unreached" or at not in UNREACHED)


def samples():
    for node in ("plain", "restarted", "unreached"):
        for name in ("vramscope_build_info", "vramscope_gpu_info"):
            yield from ((series(name, node), 1, START + at) for at in scrapes_of(node))
    for workload in WORKLOADS:
        yield from workload.samples()
    for labels, first, last in OBJECTS:
        yield from (({"namespace": "ml"} | labels, 1, START + at) for at in SCRAPES if first <= at < last)


@pytest.fixture(scope="module")
def servers():
    with tempfile.TemporaryDirectory(prefix="vramscope-") as folder, Processes(Path(folder)) as processes:
        yield processes


def backfilled(servers):
    """As docs/dashboards.md says to fill in the past."""
    source = with_history("Prometheus", servers, samples())
    command = [
        *(tool("promtool"), "tsdb", "create-blocks-from", "rules", f"--url=http://127.0.0.1:{source.port}"),
        *(f"--start={START}", f"--end={END}", "--output-dir=backfilled", RECORDING_FILE),
    ]
    subprocess.run(command, cwd=servers.folder, check=True, capture_output=True)
    return Prometheus(servers, [], data=servers.folder / "backfilled")


@pytest.fixture(scope="module", params=[*BACKENDS, "backfilled"])
def server(request, servers):
    if request.param == "backfilled":
        return backfilled(servers)
    return with_recorded_history(request.param, servers, list(samples()), START + 100, END)


def shown(server, title, column=0, key=None, **chosen):
    found = server.query(query("usage", title, column, **{"__range": "4h"} | chosen), at=END)
    return {"".join(each.labels.get(label, "") for label in key or ()): each.value for each in found}


def test_promtool_passes_its_cases_at_the_groups_interval():
    cases = RECORDING_FILE.with_suffix(".test.yaml")
    assert yaml.safe_load(cases.read_text())["evaluation_interval"] == GROUP["interval"]
    for arguments in (["check", "rules", "--lint-fatal", RECORDING_FILE], ["test", "rules", cases]):
        result = subprocess.run([tool("promtool"), *arguments], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


def test_the_rules_name_what_exists_and_read_no_other_rule():
    for rule in RECORDING_RULES:
        check_names(parse(rule["expr"]))
        check_clusters_stay_apart(parse(rule["expr"]))
        assert ":" not in rule["expr"]


def test_the_totals_are_exact(server):
    totals = {
        "GPU-hours held": 24 + 0.5 + 1 + 0.5 + 8,
        "GPU-hours used": 18 + 0.5 + 1,
        "GPU-hours idle": 6 + 0.5 + 0.5 + 7,
        "Idle share": 14 / 34,
        "Energy": 33.5 * WATTS / 1000,
        "Use unknown, all workloads": 0.5,
        "Time range recorded": 1,
    }
    assert {title: shown(server, title)[""] for title in totals} == pytest.approx(totals)


def test_each_namespace_and_account_has_its_own_and_nothing_for_what_is_unknown(server):
    def column(number):
        return shown(
            server, "By namespace or Slurm account", number, ("k8s_namespace_name", "slurm_job_account")
        )

    assert column(HELD) == pytest.approx({"ml": 24.5, "ci": 1, "old": 0.5, "physics": 8})
    assert column(USED) == pytest.approx({"ml": 18, "ci": 0.5, "physics": 1})
    assert column(IDLE) == pytest.approx({"ml": 6.5, "ci": 0.5, "physics": 7})
    assert column(IDLE_SHARE) == pytest.approx({"ml": 6.5 / 24.5, "ci": 0.5, "physics": 0.875})
    assert column(ENERGY) == pytest.approx({"ml": 12.25, "ci": 0.5, "physics": 4})
    assert shown(server, "GPU-hours held", account="physics") == pytest.approx({"": 8})
    assert shown(server, "GPU-hours idle", namespace="old") == {}


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("label_team", {"vision": 25, "research": 0.5, "no team": 8.5}),
        ("label_cost", {"42": 24, "no team": 10}),
        ("label_that_nothing_has", {"no team": 34}),
    ],
)
def test_the_teams_add_up_to_the_total_whichever_label_names_them(server, label, expected):
    assert shown(server, "By team", HELD, ["team_name"], team=label) == pytest.approx(expected)


def test_the_worst_wasters_are_the_fifty_with_the_most_idle_time(server):
    idle, share = (
        shown(server, "Worst wasters", column, ("k8s_pod_name", "slurm_job_user")) for column in range(2)
    )
    assert len(idle) == len(share) == 50
    worst = sorted(idle, key=idle.get, reverse=True)[:3]
    assert worst == ["ada", "trainer", "notebook"]
    figures = [figure[name] for name in worst for figure in (idle, share)]
    assert figures == pytest.approx([7, 0.875, 6, 0.25, 0.5, 1])


@pytest.mark.parametrize("step", [INTERVAL, 20 * 60, HOUR])
@pytest.mark.parametrize("title", ["GPUs held, used and idle", "GPUs held by team"])
def test_the_area_under_a_graph_is_the_total_at_any_step(server, title, step):
    expression = query("usage", title, __range="4h", __interval=f"{step}s")
    lines = server.lines(expression, START, END, step)
    assert sum(value * step / HOUR for line in lines for value in line.values.values()) == pytest.approx(34)


def test_adjoining_ranges_add_up_and_say_how_much_of_them_was_recorded(server):
    held = query("usage", "GPU-hours held", __range="1h")
    hours = [server.query(held, at=START + n * HOUR).value("") for n in (1, 2, 3, 4)]
    assert sum(hours) == pytest.approx(34)
    assert shown(server, "Time range recorded", __range="8h") == pytest.approx({"": 0.5}, abs=0.02)


def test_without_the_rules_there_is_no_figure(servers):
    server = with_history("Prometheus", servers, samples())
    assert shown(server, "Time range recorded") == shown(server, "GPU-hours held") == {}
