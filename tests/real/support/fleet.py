"""Four agents and a dead target under one Prometheus, with something behind every panel and alert."""

import functools
import json
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlencode

from support.agent import Agent, Setup
from support.busy_node import LATE_FAMILIES, POOL, RECORDS
from support.http import request
from support.processes import Processes, eventually, free_port
from support.prometheus import Prometheus, VictoriaMetrics
from support.recording import write_quickened_rules
from support.standin import Scenario
from support.tools import ROOT
from support.workloads import (
    GIB,
    Pod,
    gpu_uuid,
    kubelet,
    mig_uuid,
    slurm_cgroup,
    write,
    write_host,
    write_process,
)

# For the scenario `everything`. GPUs 0 and 3 are shared, and GPU 2 is in MIG mode.
PODS = [
    Pod("ml", "trainer", [f"{gpu_uuid(0)}::0", gpu_uuid(1)], {5001: "python3", 5101: "python3"}),
    Pod("ml", "evaluator", [f"{gpu_uuid(0)}::1"], {5002: "python3"}),
    Pod("serving", "chat", [mig_uuid(2, 0)], {5201: "vllm"}),
    Pod("serving", "embedder", [mig_uuid(2, 1)], {5202: "tritonserver"}),
    Pod("research", "forgotten", [mig_uuid(2, 3)]),
    Pod("research", "notebook", [f"{gpu_uuid(3)}::0"], {5301: "ipykernel"}),
    Pod("research", "waiting", [f"{gpu_uuid(3)}::1"]),
    Pod("ml", "stranded", [gpu_uuid(8)]),
]
BEYOND_EVERYTHING = """gpu 8
process 5 6000-6259 memory=1MiB
gpu 5 ecc_corrected=60000000 clock_reasons=0x88 temperature=99 temperature_margin=-9
"""
FAILED_INIT = "3,1,212004410,-;NVRM: GPU 0000:1a:00.0: RmInitAdapter failed! (0x62:0x40:2011)\n"
TRAINER = {"k8s_namespace_name": "ml", "k8s_pod_name": "trainer", "k8s_container_name": "main"}
OOM = {
    "request_bytes": 3 * GIB,
    "device_total_bytes": 8 * GIB,
    "device_free_bytes": 0,
    "segments": [{"blocks": [GIB, -2 * GIB, 2 * GIB, -2 * GIB]}],
}
ROLES = ("troubled", "healthy", "driverless", "blind")


@dataclass
class Fleet:
    """The values of `instance`, and the server."""

    prometheus: Prometheus
    # Everything that can go wrong has.
    troubled: str
    # The same pods and UUIDs, on GPUs that are well.
    healthy: str
    # GPUs on the bus, no driver, and no place for its spool.
    driverless: str
    # It may not use the driver, and its endpoint for events takes no logs.
    blind: str
    dead: str


class Ingest:
    """Pushes over TCP, where the query can name the workload."""

    def __init__(self, setup: Setup) -> None:
        self.port = free_port()
        setup.env |= {
            "VRAMSCOPE_INGEST_LISTEN_ADDRESS": f"127.0.0.1:{self.port}",
            "VRAMSCOPE_INGEST_TTL": "1h",
        }

    def push(self, route: str, record: dict[str, object], **query: str) -> None:
        body = json.dumps(record | {"timestamp": datetime.now(UTC).isoformat()}).encode()
        response = request(self.port, f"/v1/{route}?{urlencode(query)}", body)
        assert response.status == 202, response.text

    def push_pool(self, pool: dict[str, object], **query: str) -> None:
        self.push("pools", POOL | pool, **query)
        for route in ("pressure", "fragmentation"):
            self.push(route, json.loads((RECORDS / f"{route}.full.json").read_text()), **query)


class FailingReceiver(ThreadingHTTPServer):
    """An OTLP endpoint that answers every request with `status`."""

    def __init__(self, status: int = 400) -> None:
        self.status = status

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                self.rfile.read(int(self.headers["content-length"]))
                self.send_response(self.server.status)
                self.send_header("content-length", "0")
                self.end_headers()

            def log_message(self, *_: object) -> None:
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def settings(self) -> dict[str, str]:
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "VRAMSCOPE_SPOOL_MAX_SIZE": "256KiB",
        }


def node_name(instance: str) -> str:
    return f"node-{instance.rpartition(':')[2]}"


def patiently(test: Callable[..., None]) -> Callable[..., None]:
    """Repeats a test until it passes: slow readings come late, and a loaded machine drops samples."""

    @functools.wraps(test)
    def repeated(**fixtures: object) -> None:
        eventually(test.__name__, lambda: test(**fixtures) is None)

    return repeated


def new_setup(stack: ExitStack, standin: Path) -> Setup:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="vramscope-")))
    setup = Setup(stack.enter_context(Processes(folder)), standin)
    setup.env["VRAMSCOPE_INTERVAL"] = "500ms"
    write_host(folder)
    return setup


def write_pci_gpus(setup: Setup, count: int, has_driver: bool = True) -> None:
    for index in range(count):
        device = setup.folder / f"sys/bus/pci/devices/0000:{index:x}a:00.0"
        write(device / "vendor", "0x10de\n")
        write(device / "class", "0x030200\n")
        if has_driver:
            (device / "driver").symlink_to("../../drivers/nvidia")


def fill_spool(agent: Agent, receiver: FailingReceiver) -> None:
    """Has one report rejected, and then lets others pile up."""
    report = RECORDS / "debug_report.all-variants.json"

    def rejected() -> float:
        return agent.scrape().value("vramscope_events_dropped_total", reason="rejected")

    # Earlier events may have been rejected before Prometheus's first scrape, which shows it no rise.
    before = rejected()
    agent.push("/v1/reports", report)
    eventually("another drop", lambda: rejected() > before)
    receiver.status = 503
    while agent.scrape().value("vramscope_spool_usage_bytes") < 0.3 * (256 << 10):
        agent.push("/v1/reports", report)


@contextmanager
def start_fleet(
    standin: Path,
    relabel_configs: Sequence[object] = (),
    preset: str = "full",
    pushing_to: VictoriaMetrics | None = None,
    records_usage: bool = False,
) -> Iterator[Fleet]:
    """`relabel_configs` find each target's `node_name` where Kubernetes discovery would put it.

    With `pushing_to`, the agents also push their metrics there, each under the name of its role.
    With `records_usage`, the recording rules run too, with a second for each of their minutes.
    """
    with ExitStack() as stack:
        receiver = stack.enter_context(FailingReceiver())
        stack.callback(receiver.shutdown)
        without_logs = stack.enter_context(FailingReceiver(404))
        stack.callback(without_logs.shutdown)
        troubled, healthy, driverless, blind = setups = [new_setup(stack, standin) for _ in range(4)]

        scenario = troubled.gpus(Scenario.named("everything") + BEYOND_EVERYTHING)
        blind.gpus("gpu 0-1\nfault * nvmlInit* NO_PERMISSION")
        healthy.gpus("gpu 0-3 memory_used=9GiB utilization=80\nprocess 0 5001 memory=8GiB")
        write_process(troubled.folder, 5401, "ffmpeg", slurm_cgroup(4242))
        write(troubled.folder / "jobs/4", "4242\n")
        write(troubled.folder / "jobs/vramscope/4242", "version=1\nuser=ada\naccount=video\n")
        troubled.env["VRAMSCOPE_SLURM_JOB_MAPPING_DIR"] = str(troubled.folder / "jobs")
        write(troubled.folder / "kmsg", "")
        troubled.env |= receiver.settings()
        write(driverless.folder / "state/spool", "a file where the folder should be")
        driverless.env |= receiver.settings()
        blind.env |= without_logs.settings()
        for setup, role in zip(setups, ROLES, strict=True):
            if pushing_to:
                setup.env |= {
                    "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f"{pushing_to.otlp_endpoint}/v1/metrics",
                    "OTEL_METRIC_EXPORT_INTERVAL": "2000",
                    "OTEL_RESOURCE_ATTRIBUTES": f"service.instance.id={role}",
                }
        for setup, count in ((troubled, 9), (healthy, 4), (driverless, 2), (blind, 2)):
            write_pci_gpus(setup, count, has_driver=setup is not driverless)
        ingests = [Ingest(troubled), Ingest(healthy)]
        for setup in (troubled, healthy):
            stack.enter_context(kubelet(setup.folder, PODS))
        agents = [setup.start(f"--metrics.preset={preset}") for setup in setups]
        agent = agents[0]

        # Before Prometheus has seen the node.
        agent.scrape_until("the last GPU", lambda now: now.value("vramscope_gpu_up", device=8))
        agent.process.wait_until(
            "Xids to be watched", lambda: all(scenario.calls("nvmlDeviceRegisterEvents", n) for n in range(9))
        )
        scenario.append("xid 1 48 count=3\nxid 1 63\nxid 0 31\nxid 5 92")
        with (troubled.folder / "kmsg").open("a") as kmsg:
            kmsg.write(FAILED_INIT)
        ingests[0].push("ooms", OOM, k8s_namespace_name="ml", k8s_pod_name="short-lived")
        ingests[0].push_pool({"ooms_total": 0}, source="rank0", gpu=gpu_uuid(0), **TRAINER)
        ingests[0].push_pool({}, source="encoder", slurm_job_id="4242")
        ingests[1].push_pool({"ooms_total": 0}, source="rank1", gpu=gpu_uuid(0), **TRAINER)
        assert agent.post("/v1/pools", b"not JSON").status == 400
        late = LATE_FAMILIES if preset == "full" else {"vramscope_mig_activity_ratio"}
        agent.scrape_until("every family", lambda now: late <= now.names())

        ports = [*(each.port for each in agents), free_port()]
        instances = [f"127.0.0.1:{port}" for port in ports]
        rules = [ROOT / "dashboards/alerts.yaml"]
        if records_usage:
            rules.append(write_quickened_rules(troubled.folder))
        prometheus = Prometheus(
            troubled.processes,
            ports,
            rules=rules,
            static_configs=[
                {"targets": [each], "labels": {"__meta_kubernetes_pod_node_name": node_name(each)}}
                for each in instances
            ],
            relabel_configs=list(relabel_configs),
        )
        for counter in ("vramscope_host_oom_kills_total", "vramscope_host_stall_seconds_total"):
            prometheus.await_query(f"count(group by (instance) ({counter})) == 4")
        if pushing_to:
            now = time.time()
            pushing_to.await_query(f"count(timestamp(vramscope_build_info) > {now}) == 4")

        # What shows only as a change.
        agents[3].push("/v1/reports", RECORDS / "debug_report.all-variants.json")
        scenario.append("fault 8 * GPU_IS_LOST")
        write_host(troubled.folder, oom_kills=1, stalled_seconds=200)
        PODS[0].count_a_kill(troubled.folder)
        ingests[0].push_pool(
            {"ooms_total": 0, "retries_total": 50}, source="rank0", gpu=gpu_uuid(0), **TRAINER
        )
        (driverless.folder / "proc/vmstat").unlink()
        fill_spool(agent, receiver)
        prometheus.await_query("vramscope_gpu_up == 0")
        prometheus.await_query("vramscope_workload_last_oom_kill_timestamp_seconds")
        yield Fleet(prometheus, *instances)
