"""One agent, which VictoriaMetrics scrapes and which pushes to it through the Collector.

Each comparison is made at the time of the first push after the scrape showed a change. That is within
one interval, however slow the machine is.
"""

import time
from datetime import UTC, datetime

import pytest
import yaml
from support import eventually, free_port
from support.busy_node import POOL
from support.otlp import Sink
from support.recipes import start_collector, start_victoria_metrics
from support.workloads import GIB, Pod, gpu_uuid, kubelet, write_host

SCRAPED, PUSHED = "scraped", "vramscope"
# The driver's clock stands still, so its counters move only when a test moves them.
GPUS = "driver clock=10\ngpu 0-1 power=110W energy=900000000J\n"
OLD_POD = Pod("ml", "old", [gpu_uuid(0)], {5001: "python3"})
NEW_POD = Pod("ml", "new", [gpu_uuid(0)], {5002: "python3"})

# What describes the node, and so depends neither on the way to the backend nor on the moment.
NODE_FAMILIES = "(hw|vramscope_(gpu|process|workload|pool|health|build))_.*"
# The agent adds these up over time, so they never stand still.
MOVING = "hw_gpu_io_bytes_total|vramscope_gpu_busy_seconds_total|vramscope_workload_gpu_.*"
QUERIES = [
    f'{{__name__=~"{NODE_FAMILIES}", __name__!~"{MOVING}", job="JOB"}}',
    'sum by (device) (vramscope_process_gpu_memory_bytes{job="JOB"})',
    'sum(hw_power_watts{job="JOB"})',
    'increase(hw_energy_joules_total{job="JOB"}[1h])',
    'increase(vramscope_pool_retries_total{job="JOB"}[1h])',
    'resets(vramscope_pool_retries_total{job="JOB"}[1h])',
    'increase(vramscope_host_oom_kills_total{job="JOB"}[1h])',
]
# The target's labels, and those that VictoriaMetrics makes of the resource.
WAY_LABELS = {"job", "instance", "host_name", "k8s_node_name"}


class Comparison:
    def __init__(self, backend):
        self.backend = backend

    def results(self, query, job, at):
        samples = self.backend.query(query.replace("JOB", job), at)
        return {
            (
                each.name,
                *sorted(item for item in each.labels.items() if item[0] not in WAY_LABELS),
            ): each.value
            for each in samples
        }

    def once_scraped(self, condition):
        """Waits for `condition` in the scraped data, compares the two sides, and gives the time of that."""
        self.backend.await_query(condition.replace("JOB", SCRAPED))

        # A slow reading that changes between a scrape and a push is no difference between the two.
        for _ in range(10):
            began = self.first_sample_after(time.time(), SCRAPED)
            push = self.first_sample_after(began, PUSHED)
            ended = self.first_sample_after(push, SCRAPED)
            before, after = (self.results(QUERIES[0], SCRAPED, at) for at in (began, ended))
            if before == after:
                self.compare(push)
                return push
        raise AssertionError(f"the scraped series never stood still: {before.items() ^ after.items()}")

    def first_sample_after(self, moment, job):
        def found():
            self.backend.query("vramscope_build_info")
            rows = self.backend.api("query", query=f'vramscope_build_info{{job="{job}"}}[10m]')["result"]
            return min((at for row in rows for at, _ in row["values"] if at > moment), default=None)

        return eventually(f"a sample of the job {job}", found)

    def compare(self, at):
        """The time is fixed, so this waits only for requests that are on their way."""

        def same():
            for query in QUERIES:
                pushed, scraped = (self.results(query, job, at) for job in (PUSHED, SCRAPED))
                assert pushed.keys() == scraped.keys(), (query, pushed.keys() ^ scraped.keys())
                assert pushed == pytest.approx(scraped), query
            return True

        eventually("the same results", same)

    def pushed(self, query, at):
        return list(self.results(query, PUSHED, at).values())


@pytest.fixture
def sink():
    with Sink() as sink:
        yield sink


@pytest.fixture
def both(setup, processes, sink):
    address = f"127.0.0.1:{free_port()}"
    job = {"job_name": SCRAPED, "scrape_interval": "500ms", "static_configs": [{"targets": [address]}]}
    (setup.folder / "scrape.yaml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    backend = start_victoria_metrics(processes, "-promscrape.config=scrape.yaml")
    ports = start_collector(processes, backend.otlp_endpoint, sink.endpoint)
    write_host(setup.folder, oom_kills=3)
    setup.env |= {
        "VRAMSCOPE_WEB_LISTEN_ADDRESS": address,
        "VRAMSCOPE_INGEST_TTL": "1h",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{ports['http']}",
        "OTEL_METRIC_EXPORT_INTERVAL": "1000",
    }
    return Comparison(backend)


def test_a_pods_replacement(setup, both):
    scenario = setup.gpus(GPUS + "process 0 5001 memory=58GiB")
    with kubelet(setup.folder, [OLD_POD]):
        setup.start()
        both.once_scraped('vramscope_gpu_allocation_info{job="JOB", k8s_pod_name="old"}')
    with kubelet(setup.folder, [NEW_POD]):
        scenario.set(GPUS + "process 0 5002 memory=74GiB")
        at = both.once_scraped(
            'vramscope_gpu_allocation_info{job="JOB", k8s_pod_name="new"}'
            ' and on (k8s_pod_name) vramscope_process_gpu_memory_bytes{job="JOB"}'
        )
    assert both.pushed('sum(vramscope_process_gpu_memory_bytes{job="JOB"})', at) == [74 * GIB]
    assert both.pushed('vramscope_gpu_allocation_info{job="JOB", k8s_pod_name="old"}', at) == []


def test_a_lost_gpu(setup, both, sink):
    scenario = setup.gpus(GPUS)
    setup.start()
    both.once_scraped('count(hw_power_watts{job="JOB"}) == 2')
    scenario.append("fault 1 * GPU_IS_LOST")
    at = both.once_scraped('vramscope_health_problem{job="JOB", problem="lost"}')
    assert both.pushed('sum(hw_power_watts{job="JOB"})', at) == [110]
    eventually("its event", lambda: "vramscope.gpu.state" in [each.record.event_name for each in sink.events])


def test_an_agents_restart(setup, both):
    scenario = setup.gpus(GPUS + "process 0 5001 memory=58GiB")
    agent = setup.start()
    both.once_scraped('vramscope_process_gpu_memory_bytes{job="JOB"}')

    assert agent.process.terminate() == 0
    stopped = time.time()
    [failed_scrape] = both.backend.await_query(f"timestamp(up) > {stopped} and up == 0")
    both.compare(failed_scrape.value)
    assert both.pushed('{job="JOB"}', failed_scrape.value) == []

    scenario.set(GPUS.replace("900000000J", "900000700J") + "process 0 5002 memory=74GiB")
    setup.start()
    at = both.once_scraped('vramscope_process_gpu_memory_bytes{job="JOB", process_pid="5002"}')
    assert both.pushed('sum(vramscope_process_gpu_memory_bytes{job="JOB"})', at) == [74 * GIB]
    assert both.pushed('increase_prometheus(hw_energy_joules_total{job="JOB"}[1h])', at) == [700, 700]


def test_a_counters_reset(setup, both):
    agent = setup.start()
    for retries in (5000, 5010, 7):
        now = datetime.now(UTC).isoformat()
        agent.push("/v1/pools?source=trainer", POOL | {"timestamp": now, "retries_total": retries})
        at = both.once_scraped(f'vramscope_pool_retries_total{{job="JOB"}} == {retries}')
    assert both.pushed('resets(vramscope_pool_retries_total{job="JOB"}[1h])', at) == [1]
    assert both.pushed('increase_prometheus(vramscope_pool_retries_total{job="JOB"}[1h])', at) == [17]
