"""What graphs and annotations draw over a time range, on generated samples."""

import tempfile
import time
from pathlib import Path

import pytest
from support import Processes
from support.grafana import annotations, filled, query
from support.history import BACKENDS, with_history

HOUR = 3600
START = int(time.time()) // HOUR * HOUR - 3 * HOUR
END = START + HOUR
MINUTES = range(-10, 61)
NODES = range(30)
XID_TIMES = (START - HOUR, START + 610, START + 2425)
INTERVALS = {"__range": "1h", "__interval": "1m", "__rate_interval": "4m"}


def series(name, value_at, node=0, **labels):
    """A sample a minute, where `value_at` has one for that minute."""
    labels |= {"__name__": name, "job": "vramscope", "instance": f"node-{node}"}
    values = ((value_at(minute), START + 60 * minute - 5) for minute in MINUTES)
    return [(labels, value, at) for value, at in values if value is not None]


def samples():
    for n in NODES:
        # Each node has its turn at being the hottest and the most throttled.
        yield from series(
            "hw_temperature_celsius",
            lambda m, n=n: 60 + n if m // 2 == n else 40,
            n,
            hw_sensor_location="gpu",
        )
        yield from series(
            "vramscope_gpu_throttled_seconds_total",
            lambda m, n=n: 30 - n if m > 2 * n else 0,
            n,
            reason="power",
        )
        yield from series("vramscope_host_oom_kills_total", lambda _: 0, n)
    yield from series(
        "vramscope_gpu_xid_last_seen_seconds",
        lambda m: max(at for at in XID_TIMES if at <= START + 60 * m - 5),
        xid="31",
    )
    yield from series("vramscope_health_problem_info", lambda m: 1 if m >= 20 else None, problem="lost")
    yield from series("vramscope_health_problem_info", lambda _: 1, problem="ecc")
    # Its driver stops giving its utilisation after 30 minutes, and it ends after 50.
    for counter, rate, last in (("allocated", 30, 50), ("busy", 6, 30), ("idle", 24, 30)):
        name = f"vramscope_workload_gpu_{counter}_seconds_total"
        yield from series(name, lambda m, rate=rate, last=last: rate * (10 + min(m, last)), k8s_pod_name="p")


@pytest.fixture(scope="module", params=BACKENDS)
def server(request):
    with tempfile.TemporaryDirectory(prefix="vramscope-") as folder, Processes(Path(folder)) as processes:
        yield with_history(request.param, processes, samples())


def drawn(server, board, title):
    return server.lines(query(board, title, **INTERVALS), START, END, 60)


def marks(server, name, step):
    intervals = {"__interval": f"{step}s", "__rate_interval": f"{max(step + 60, 240)}s"}
    return server.lines(filled("node", annotations("node")[name]["expr"], **intervals), START, END, step)


@pytest.mark.parametrize(
    ("title", "nodes"), [("Hottest GPUs", NODES[20:]), ("Most throttled GPUs", NODES[:10])]
)
def test_a_top_ten_has_the_ten_of_the_whole_range_without_gaps(server, title, nodes):
    lines = drawn(server, "fleet", title)
    assert {line.labels["instance"]: len(line.values) for line in lines} == {f"node-{n}": 61 for n in nodes}


def test_a_top_ten_of_equals_has_ten_lines_too(server):
    assert [len(line.values) for line in drawn(server, "fleet", "OOM kills a minute")] == [61] * 10


@pytest.mark.parametrize("step", [60, 900])
def test_an_xid_is_marked_at_its_own_time_and_an_old_one_is_not(server, step):
    [line] = marks(server, "Xids", step)
    assert {value / 1000 for value in line.values.values()} == set(XID_TIMES[1:])


def test_a_problem_is_marked_only_where_it_began(server):
    [line] = marks(server, "Problems", 60)
    assert (line.labels["problem"], list(line.values)) == ("lost", [START + 20 * 60])


def test_a_workloads_utilisation_is_absent_while_it_is_unknown(server):
    [line] = drawn(server, "workload", "GPU utilisation")
    assert line.values[START + 20 * 60] == pytest.approx(0.2)
    assert max(line.values) <= START + 35 * 60
