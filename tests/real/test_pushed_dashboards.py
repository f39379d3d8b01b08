"""Every dashboard query and alert on what real agents pushed, set 60 s apart and with no `up`."""

import json
import math
import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml
from support import ROOT, Processes, eventually, request
from support.fleet import ROLES, start_fleet
from support.grafana import BOARDS, filled, panels, query, rate_interval, step, variables
from support.history import BACKENDS
from support.prometheus import QueryApi
from support.recipes import start_victoria_metrics
from support.recording import OBJECT_LABELS, with_recorded_history

GROUPS = yaml.safe_load((ROOT / "dashboards/alerts.yaml").read_text())["groups"]
RULES = {rule["alert"]: rule["expr"] for group in GROUPS for rule in group["rules"]}
PUSHES = 20
# The replay has each series' first value until this many pushes before its end, and then its last.
CHANGED_FOR = 3


@dataclass
class Recording:
    # Each live series' labels, first value and last value.
    series: list[tuple[dict[str, str], float, float]]
    # The roles for which each alert was active on the Prometheus that scraped the same agents.
    scraped_alerts: dict[str, set[str]]


@dataclass
class Replay:
    server: QueryApi
    last_push: int

    def instances(self, expression):
        """Those that have a finite result at every moment from one push to the next, by Grafana's steps."""
        found = []
        for delay in (0, 15, 30, 45, 59):
            rows = self.server.api("query", query=expression, time=str(self.last_push + delay))["result"]
            assert all(math.isfinite(float(row["value"][1])) for row in rows), expression
            found.append({row["metric"].get("instance") for row in rows})
        assert all(each == found[0] for each in found), f"{expression} changes between pushes: {found}"
        return found[0]


def live_series(backend):
    """A stale marker is exported as null."""
    backend.query("vramscope_build_info")
    export = request(backend.port, "/api/v1/export?" + urlencode({"match[]": '{job="vramscope"}'}))
    for row in map(json.loads, export.text.splitlines()):
        if row["values"][-1] is not None:
            yield row["metric"], row["values"][0], row["values"][-1]


@pytest.fixture(scope="module")
def servers():
    with tempfile.TemporaryDirectory(prefix="vramscope-") as folder, Processes(Path(folder)) as processes:
        yield processes


@pytest.fixture(scope="module")
def recording(standin, servers):
    backend = start_victoria_metrics(servers)
    with start_fleet(standin, pushing_to=backend) as fleet:
        roles = {getattr(fleet, role): role for role in (*ROLES, "dead")}

        def every_alert():
            alerts = {}
            for alert in fleet.prometheus.api("alerts")["alerts"]:
                alerts.setdefault(alert["labels"]["alertname"], set()).add(roles[alert["labels"]["instance"]])
            assert alerts.keys() == RULES.keys()
            return alerts

        alerts = eventually("every alert", every_alert)
        # A push may be several requests, so only the beginning of the next shows that it is whole.
        for _ in range(2):
            backend.await_query(f"count(timestamp(vramscope_build_info) > {time.time()}) == {len(ROLES)}")
        return Recording(list(live_series(backend)), alerts)


def samples_a_minute_apart(recording, last_push):
    """The agent `dead` is a copy of the healthy one that has been silent for ten minutes."""
    for labels, first, last in recording.series:
        for age in reversed(range(PUSHES)):
            yield labels, last if age < CHANGED_FOR else first, last_push - 60 * age
        if labels["instance"] == "healthy":
            for age in reversed(range(10, PUSHES)):
                yield labels | {"instance": "dead"}, first, last_push - 60 * age


def history(recording, last_push):
    yield from samples_a_minute_apart(recording, last_push)
    for labels in OBJECT_LABELS:
        yield from ((labels, 1, last_push - 60 * age) for age in reversed(range(PUSHES)))


def replayed(backend, servers, samples, last_push):
    server = with_recorded_history(backend, servers, samples, last_push - 901, last_push - 1)
    return Replay(server, last_push)


@pytest.fixture(scope="module")
def last_push():
    return int(time.time()) - 60


@pytest.fixture(scope="module", params=BACKENDS)
def replay(request, servers, recording, last_push):
    return replayed(request.param, servers, list(history(recording, last_push)), last_push)


def at_defaults(board, panel, target, **chosen):
    intervals = {"__interval": step(panel), "__rate_interval": rate_interval(panel, target)}
    return filled(board, target["expr"], **intervals, **chosen)


@pytest.mark.parametrize("board", BOARDS)
def test_every_query_has_data_at_grafanas_defaults(replay, board):
    assert not replay.server.query("last_over_time(up[1d])")
    empty = [
        (panel["title"], target["refId"])
        for panel in panels(board)
        for target in panel["targets"]
        if not replay.instances(at_defaults(board, panel, target))
    ]
    assert empty == []


@pytest.mark.parametrize("board", BOARDS)
def test_every_variable_has_values(replay, board):
    for variable in variables(board).values():
        selector, label = re.fullmatch(
            r"label_values\((.*), (\w+)\)", filled(board, variable["query"])
        ).groups()
        span = {"start": str(replay.last_push - 3600), "match[]": selector}
        assert bool(replay.server.api(f"label/{label}/values", **span)) == (label != "cluster"), label


def test_every_alert_holds_between_pushes_for_the_nodes_that_have_it_when_scraped(replay, recording):
    assert {name: replay.instances(rule) for name, rule in RULES.items()} == recording.scraped_alerts


@pytest.mark.parametrize("board", ["fleet", "agent"])
def test_the_silent_agent_is_counted_as_down(replay, board):
    [panel] = (each for each in BOARDS[board]["panels"] if each["title"] == "Agents down")
    down = replay.server.query(filled(board, panel["targets"][0]["expr"]), at=replay.last_push + 59)
    assert down.value("") == 1


def test_each_of_two_clusters_with_the_same_names_gets_what_it_would_get_alone(servers, recording, last_push):
    samples = list(history(recording, last_push))
    twice = [(labels | {"cluster": name}, value, at) for name in "ab" for labels, value, at in samples]
    alone, both = (replayed("Prometheus", servers, each, last_push).server for each in (samples, twice))

    def answer(server, expression, cluster=None):
        # Which of equal lines make a top ten is not defined.
        found = server.query(re.sub(r"(topk|bottomk)\(\d+,", r"\1(1000,", expression), at=last_push + 30)
        return {
            frozenset(sample.labels.items() - {("cluster", cluster)}): f"{sample.value:.9g}"
            for sample in found
            if sample.labels.get("cluster", cluster) == cluster
        }

    for name, rule in RULES.items():
        assert answer(both, rule, "a") == answer(both, rule, "b") == answer(alone, rule), name
    for board in BOARDS:
        for panel in panels(board):
            for target in panel["targets"]:
                expected = answer(alone, at_defaults(board, panel, target))
                found = answer(both, at_defaults(board, panel, target, cluster="b"), "b")
                assert found == expected, panel["title"]
                assert both.query(at_defaults(board, panel, target), at=last_push + 30), panel["title"]
    for board, title in (("fleet", "GPUs"), ("fleet", "Broken"), ("usage", "GPU-hours held")):
        figures = [server.query(query(board, title), at=last_push + 30).value("") for server in (alone, both)]
        assert figures[1] == pytest.approx(2 * figures[0]) and figures[0] > 0, title
