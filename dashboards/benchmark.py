"""What Usage and waste costs a real Prometheus for 2,000 GPUs, with the rules and with plain increase().

Each GPU runs one pod after another. The figures are Prometheus's CPU time, so other load matters little.
It needs `tests/real/install prometheus python`, and about ten CPU minutes for each day.
"""

import argparse
import json
import math
import os
import random
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import yaml
from source.recording import ONE_WORKLOAD

HERE = Path(__file__).resolve().parent
RULES = HERE / "recording-rules.yaml"
TOOLS = Path(os.environ.get("VRAMSCOPE_TOOLS") or Path.home() / ".cache/vramscope-tools") / "bin"
GPUS, GPUS_A_NODE, NAMESPACES, TEAMS = 2000, 8, 100, 20
HOUR = 3600
BLOCK = 2 * HOUR
SAMPLE_INTERVAL = 60
# Pods live from a minute to a day, evenly on a logarithmic scale.
LIFETIMES = (math.log(60), math.log(24 * HOUR))
# How long the agent serves the counters of a workload that has ended.
LINGER = 4
# No pod runs this close to either end of the range, so the true total has no doubt in it.
MARGIN = 900
RUNS = 3
# A plain increase() cannot answer these.
ONLY_WITH_RULES = {"Time range recorded", "By team", "GPUs held by team", "Allocated and free GPUs"}


@dataclass
class Pod:
    name: str
    gpu: int
    namespace: int
    start: int
    end: int
    utilisation: float


def pods_between(start: int, end: int) -> Iterator[Pod]:
    chance = random.Random(0)
    for gpu in range(GPUS):
        at = start + chance.randrange(SAMPLE_INTERVAL)
        while at < end:
            until = min(end, at + round(math.exp(chance.uniform(*LIFETIMES))))
            yield Pod(f"pod-{gpu}-{at}", gpu, chance.randrange(NAMESPACES), at, until, chance.random())
            at = until + chance.randrange(1, 300)


def exposition(pods: Sequence[Pod], block: int) -> Iterator[str]:
    """The samples of the two hours from `block`."""

    def times(gpu: int, first: int = block, last: int = block + BLOCK) -> range:
        first = max(first, block)
        first += (gpu // GPUS_A_NODE - first) % SAMPLE_INTERVAL
        return range(first, min(last, block + BLOCK), SAMPLE_INTERVAL)

    def ones(series: str, moments: range) -> str:
        return "".join(f"{series} 1 {at}\n" for at in moments)

    def node(gpu: int) -> str:
        return f'job="vramscope",instance="node-{gpu // GPUS_A_NODE}"'

    def card(gpu: int) -> str:
        return f'{node(gpu)},hw_id="GPU-{gpu}",hw_model="H100"'

    for number in range(NAMESPACES):
        yield ones(
            f'kube_namespace_labels{{namespace="ns-{number}",label_team="t{number % TEAMS}"}}', times(0)
        )
    for gpu in range(GPUS):
        yield ones(f"vramscope_gpu_info{{{card(gpu)}}}", times(gpu))
        if gpu % GPUS_A_NODE == 0:
            yield ones(f"vramscope_build_info{{{node(gpu)}}}", times(gpu))
            yield "".join(f"vramscope_health_status{{{node(gpu)}}} 0 {at}\n" for at in times(gpu))
            yield ones(f'vramscope_source_up{{{node(gpu)},source="kubelet"}}', times(gpu))
    for pod in pods:
        workload = f'k8s_namespace_name="ns-{pod.namespace}",k8s_pod_name="{pod.name}"'
        running = times(pod.gpu, pod.start, pod.end)
        for name in ("info", "share_ratio"):
            yield ones(f"vramscope_gpu_allocation_{name}{{{card(pod.gpu)},{workload}}}", running)
        team = f',label_team="t{pod.namespace % TEAMS}"' if pod.gpu % 2 else ""
        yield ones(f'kube_pod_labels{{namespace="ns-{pod.namespace}",pod="{pod.name}"{team}}}', running)
        ages = [(min(at, pod.end) - pod.start, at) for at in times(pod.gpu, pod.start, pod.end + LINGER)]
        for counter, rate in {
            "allocated_seconds": 1,
            "busy_seconds": pod.utilisation,
            "idle_seconds": 1 - pod.utilisation,
            "energy_joules": 100 + 600 * pod.utilisation,
        }.items():
            series = f"vramscope_workload_gpu_{counter}_total{{{node(pod.gpu)},{workload}}}"
            yield "".join(f"{series} {rate * age:.3f} {at}\n" for age, at in ages)
    yield "# EOF\n"


def create_blocks(*arguments: str | Path) -> None:
    command = [TOOLS / "promtool", "tsdb", "create-blocks-from", *arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


@dataclass
class Server:
    url: str
    pid: int

    def ask(self, route: str, **parameters: object) -> Any:
        direct = build_opener(ProxyHandler({}))
        with direct.open(f"{self.url}/api/v1/{route}", urlencode(parameters).encode()) as response:
            return json.load(response)["data"]["result"]

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:13])) / os.sysconf("SC_CLK_TCK")

    def cost(self, requests: Sequence[dict[str, object]]) -> float:
        """The median CPU time for all of them."""
        costs = []
        for _ in range(RUNS):
            before = self.cpu_seconds()
            for request in requests:
                assert self.ask("query_range" if "step" in request else "query", **request), request
            costs.append(self.cpu_seconds() - before)
        return statistics.median(costs)


@contextmanager
def prometheus(folder: Path) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    (folder / "prometheus.yml").write_text("{}")
    command = [
        *(str(TOOLS / "prometheus"), f"--web.listen-address={address}", "--log.level=error"),
        *("--config.file=prometheus.yml", "--storage.tsdb.path=data", "--storage.tsdb.retention.time=1y"),
        "--storage.tsdb.max-block-duration=2h",
    ]
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            server = Server(f"http://{address}", process.pid)
            while True:
                if process.poll() is not None:
                    sys.exit("Prometheus did not start")
                with suppress(OSError):
                    server.ask("query", query="1")
                    break
                time.sleep(0.2)
            yield server
        finally:
            process.terminate()


def await_merging(data: Path, blocks: int) -> None:
    """Prometheus merges the rules' blocks into the others, which would count as the queries' time."""
    deadline = time.monotonic() + 300 + 10 * blocks
    while len(list(data.glob("*/meta.json"))) > blocks:
        if time.monotonic() > deadline:
            sys.exit("Prometheus did not merge its blocks")
        time.sleep(1)


def without_rules(expression: str) -> str:
    def plain(recorded: re.Match[str]) -> str:
        increase = f"increase(vramscope_workload_gpu_{recorded[2]}_total{recorded[3]})"
        return f"sum by ({ONE_WORKLOAD}) ({increase})" if recorded[1] == "workload" else increase

    return re.sub(
        r"sum_over_time\((\w+):vramscope_gpu_(\w+):increase5m(.*?](?: @ end\(\))?)\)", plain, expression
    )


def requests_of(panel: dict[str, Any], start: int, end: int) -> list[dict[str, object]]:
    """As Grafana would make them with All for each variable, and at most 600 points a line."""
    step = 300 * math.ceil((end - start) / 300 / 600)
    values = {
        "__range": f"{end - start}s",
        "__range_s": str(end - start),
        "__interval": f"{step}s",
        "__interval_ms": str(1000 * step),
        "team": "label_team",
    }
    return [
        {"query": re.sub(r"\$([a-z_]+)", lambda name: values.get(name[1], ".*"), target["expr"])}
        | ({"start": start, "end": end, "step": step} if target["range"] else {"time": end})
        for target in panel["targets"]
    ]


def report(server: Server, start: int, end: int, true_hours: float) -> None:
    board = json.loads((HERE / "usage.json").read_text())
    print(f"{'CPU seconds':45}{'with rules':>12}{'without':>12}")
    for panel in (each for each in board["panels"] if each.get("targets")):
        requests = requests_of(panel, start, end - MARGIN if panel["title"] == "GPUs by model" else end)
        plain = [each | {"query": without_rules(str(each["query"]))} for each in requests]
        without = "" if panel["title"] in ONLY_WITH_RULES else f"{server.cost(plain):.2f}"
        print(f"{panel['title']:45}{server.cost(requests):12.2f}{without:>12}", flush=True)
        if panel["title"] == "GPU-hours held":
            hours = [float(server.ask("query", **each[0])[0]["value"][1]) for each in (requests, plain)]
    print(f"GPU-hours held: {true_hours:.2f} in truth, {hours[0]:.2f} with rules, {hours[1]:.2f} without")
    [group] = yaml.safe_load(RULES.read_text())["groups"]
    evaluation = [{"query": rule["expr"], "time": (start + end) // 2} for rule in group["rules"]]
    series = sum(len(server.ask("query", **each)) for each in evaluation)
    print(f"One evaluation of the rules: {server.cost(evaluation):.2f} CPU seconds, {series} series")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=1, choices=range(1, 32), metavar="DAYS")
    end = int(time.time()) // BLOCK * BLOCK - 2 * BLOCK
    start = end - parser.parse_args().days * 24 * HOUR
    pods = list(pods_between(start + MARGIN, end - MARGIN))
    print(f"{GPUS} GPUs, {len(pods)} pods, {(end - start) // HOUR} hours", flush=True)
    with tempfile.TemporaryDirectory(prefix="vramscope-") as name:
        folder = Path(name)
        for block in range(start, end, BLOCK):
            present = [pod for pod in pods if pod.start < block + BLOCK and pod.end + LINGER > block]
            with (folder / "samples.txt").open("w") as file:
                file.writelines(exposition(present, block))
            create_blocks("openmetrics", folder / "samples.txt", folder / "data")
        with prometheus(folder) as server:
            span = (f"--start={start}", f"--end={end - 1}")
            create_blocks("rules", f"--url={server.url}", *span, f"--output-dir={folder}/recorded", RULES)
        for recorded in (folder / "recorded").iterdir():
            recorded.rename(folder / "data" / recorded.name)
        with prometheus(folder) as server:
            await_merging(folder / "data", (end - start) // BLOCK)
            report(server, start, end, sum(pod.end - pod.start for pod in pods) / HOUR)


if __name__ == "__main__":
    main()
