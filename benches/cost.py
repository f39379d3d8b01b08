#!/usr/bin/env python3
"""What the agent costs, side by side with all-smi, node_exporter, nginx and an earlier build.

    benches/install-peers
    VRAMSCOPE_BIN=target/release/vramscope benches/cost.py [SECONDS]

Everything runs in a network namespace that has only loopback. SECONDS (default 120) is how long
CPU time is counted. The earlier build is made from the git history, unless VRAMSCOPE_BASELINE_BIN names it.
"""

import gzip
import random
import re
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from bench import baseline
from bench.agent import EIGHT_GPUS, REPORT, Agent, Collector, Driver, count_series, request
from bench.machine import TOOLS, Program, isolate, wait_until

SCRAPE_EVERY = 15
AGENT, AGENT_WITH_OTLP, ALL_SMI, NODE_EXPORTER, NGINX, IDLE, IDLE_BASELINE = range(19400, 19407)
COLD_SCRAPES = 41
GZIP_MAGIC = b"\x1f\x8b"
# The readings that never stand still on a working GPU, with a range for each. Counters grow by themselves.
RESTLESS = {
    "memory_used": (77 << 30, 78 << 30),
    "bar1_used": (1 << 30, 2 << 30),
    "power": (600_000, 700_000),
    "sm_clock": (1700, 1980),
    "graphics_clock": (1700, 1980),
    "clock_reasons": (4, 5),
    "temperature_margin": (10, 30),
    **dict.fromkeys(["utilization", "memory_utilization", "temperature", "memory_temperature"], (50, 80)),
    **{f"gpm_{part}": (1, 99) for part in ("graphics", "sm", "occupancy", "tensor", "dram", "fp32", "fp16")},
}


def row(figure: str, measured: str, ratio: float | None = None, target: float | None = None) -> None:
    verdict = ""
    if ratio is not None and target is not None:
        verdict = f"{ratio:.2f}; at most {target}: {'met' if ratio <= target else 'MISSED'}"
    print(f"| {figure} | {measured} | {verdict} |", flush=True)


def with_real_processes(stack: ExitStack, folder: Path, scenario: str) -> str:
    """Gives each process of the scenario a live pid, so that its name and cgroup are really read."""

    def live_pid(match: re.Match[str]) -> str:
        return f"{match[1]}{Program(stack, folder / 'sleep.log', ['sleep', '3600'], {}).process.pid}"

    return re.sub(r"(?m)^(process \d+ )\d+", live_pid, scenario)


def start_all_smi(stack: ExitStack, driver: Driver) -> Program:
    (driver.folder / "libnvidia-ml.so").symlink_to(driver.library)
    smi = driver.folder / "nvidia-smi"
    smi.write_text("#!/bin/sh\necho 'GPU 0: NVIDIA H100 (UUID: GPU-0)'\n")
    smi.chmod(0o755)
    env = {**driver.env, "PATH": f"{driver.folder}:/usr/bin:/bin", "AWS_METADATA_CHECK_ENABLED": "false"}
    flags = ["api", "--port", str(ALL_SMI), "--interval", "1", "--processes"]
    program = Program(stack, driver.folder / "log", [TOOLS / "all-smi/bin/all-smi", *flags], env)
    wait_until("all-smi to see the GPUs", lambda: b"GPU-00000007" in request(ALL_SMI, "/metrics")[1])
    return program


def start_node_exporter(stack: ExitStack, folder: Path) -> Program:
    flags = [f"--collector.{name}" for name in ("disable-defaults", "meminfo", "vmstat", "pressure")]
    command = [str(TOOLS / "peers/usr/bin/prometheus-node-exporter"), *flags]
    program = Program(
        stack, folder / "node.log", [*command, f"--web.listen-address=127.0.0.1:{NODE_EXPORTER}"], {}
    )
    wait_until("node_exporter", lambda: request(NODE_EXPORTER, "/metrics")[0] == 200)
    return program


def start_nginx(stack: ExitStack, folder: Path) -> None:
    """With Debian's own settings for files, no access log, and gzip at the agent's level."""
    (folder / "metrics").touch()
    temporary = "".join(
        f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/nginx.pid; events {{}} http {{ {temporary}"
        "sendfile on; tcp_nopush on; access_log off; gzip on; gzip_comp_level 1; gzip_types *;"
        f"server {{ listen 127.0.0.1:{NGINX}; root {folder}; }} }}"
    )
    command = [str(TOOLS / "peers/usr/sbin/nginx"), "-e", "stderr", "-c", str(folder / "nginx.conf")]
    Program(stack, folder / "nginx.log", command, {})
    wait_until("nginx", lambda: request(NGINX, "/metrics")[0] == 200)


def cold_scrape_millis(port: int, pause_seconds: float = 0.6) -> float:
    """The pause lets the agent's last scrape expire."""
    time.sleep(pause_seconds)
    started = time.perf_counter()
    status, body = request(port, "/metrics", gzip=True)
    millis = (time.perf_counter() - started) * 1e3
    if status != 200 or not body.startswith(GZIP_MAGIC):
        sys.exit(f"port {port} answered {status} without gzip")
    return millis


def with_new_readings(scenario: str) -> str:
    lines = [scenario, "gpu 0-7 power_violation=0+1000000/s"]
    for gpu in range(8):
        lines += [f"gpu {gpu} {key}={random.randint(*limits)}" for key, limits in RESTLESS.items()]
    for process in re.findall(r"(?m)^process \d+ \d+", scenario):
        lines.append(f"{process} memory={random.randint(1000, 9000)}MiB sm={random.randint(1, 99)}")
    return "\n".join(lines)


def against_nginx(stack: ExitStack, folder: Path) -> None:
    scenario = with_real_processes(stack, folder, EIGHT_GPUS)
    driver = Driver(folder / "cold", scenario)
    # About as many samples then lie between two scrapes as at the default, with a scrape every 15 s.
    Agent(stack, driver, AGENT, ["--interval=100ms"])
    start_nginx(stack, folder)
    rounds, body = [], b""
    for _ in range(COLD_SCRAPES):
        before, body = body, gzip.decompress(request(AGENT, "/metrics", gzip=True)[1])
        (folder / "metrics").write_bytes(body)
        driver.set(with_new_readings(scenario))
        changed = len(set(body.splitlines()) - set(before.splitlines()))
        rounds.append((cold_scrape_millis(NGINX), cold_scrape_millis(AGENT), changed))
    nginx, own, changes = (statistics.median(column) for column in zip(*rounds, strict=True))
    size = f"{count_series(body)} series, of which {changes:.0f} changed, {len(body) >> 10} KiB"
    row("cold gzipped scrape", f"{own:.2f} ms; nginx {nginx:.2f} ms; {size}", own / nginx, 1.25)


def side_by_side(stack: ExitStack, folder: Path, seconds: int, earlier_build: Path) -> None:
    scenario = with_real_processes(stack, folder, EIGHT_GPUS)
    ours, ours_too, theirs = (Driver(folder / name, scenario) for name in ("agent", "otlp", "all-smi"))
    collector = Collector(stack)
    agent = Agent(stack, ours, AGENT)
    pushing = Agent(
        stack, ours_too, AGENT_WITH_OTLP, env={**collector.env, "OTEL_METRIC_EXPORT_INTERVAL": "15000"}
    )
    all_smi, node_exporter = start_all_smi(stack, theirs), start_node_exporter(stack, folder)

    idle = Agent(stack, Driver(folder / "idle", scenario), IDLE)
    idle_before = Agent(stack, Driver(folder / "baseline", scenario), IDLE_BASELINE, binary=earlier_build)

    def scrape_for(duration: int) -> None:
        for _ in range(duration // SCRAPE_EVERY):
            pushing.push("/v1/reports", REPORT)
            for port in (AGENT, AGENT_WITH_OTLP, ALL_SMI, NODE_EXPORTER):
                request(port, "/metrics", gzip=True)
            time.sleep(SCRAPE_EVERY)

    def counters() -> list[float]:
        cpu = [program.cpu_seconds() for program in (idle, idle_before, agent, all_smi)]
        return [time.monotonic(), *cpu, ours.calls(), theirs.calls()]

    scrape_for(2 * SCRAPE_EVERY)
    before = counters()
    scrape_for(seconds)
    elapsed, *used = (after - earlier for after, earlier in zip(counters(), before, strict=True))
    idle_cpu, earlier_cpu, cpu, their_cpu, calls, their_calls = (amount / elapsed for amount in used)
    if collector.accepted == 0:
        sys.exit("nothing arrived over OTLP")
    measured = f"{idle_cpu:.3%} of a core; {baseline.COMMIT} {earlier_cpu:.3%}"
    row("idle CPU", measured, idle_cpu / earlier_cpu, 0.7)
    row("CPU, scraped every 15 s", f"{cpu:.3%} of a core; all-smi {their_cpu:.3%}", cpu / their_cpu, 0.1)
    row("NVML calls a second", f"{calls:.0f}; all-smi {their_calls:.0f}")
    # They would share the C library's pages, and so lower the agent's PSS.
    idle.kill()
    idle_before.kill()
    time.sleep(1)
    memory, with_otlp, node = agent.pss_mib(), pushing.pss_mib(), node_exporter.pss_mib()
    peers = f"node_exporter {node:.1f} MiB, all-smi {all_smi.pss_mib():.1f} MiB"
    row("memory (PSS), scrape only", f"{memory:.1f} MiB; {peers}", memory / node, 0.6)
    row("memory with OTLP and the spool", f"{with_otlp:.1f} MiB", with_otlp / node, 1)


def per_series(
    stack: ExitStack, folder: Path, instances: int, processes: int, pools: int
) -> tuple[float, float]:
    lines = ["gpu 0-7 model=h100 memory_used=70GiB"]
    lines += [f"mig {n % 8} {n // 8} profile=1g.10gb memory_used=9GiB" for n in range(instances)]
    for n in range(processes):
        slot = f"mig={n // 8 % max(instances // 8, 1)}" if n % 8 < instances else ""
        lines.append(f"process {n % 8} 0 memory={16 + n % 100}MiB {slot}")
    driver = Driver(folder / f"pools-{pools}", with_real_processes(stack, folder, "\n".join(lines)))
    agent = Agent(stack, driver, AGENT, ["--ingest.max-devices-per-owner=4096", "--ingest.ttl=1h"])
    for job in range(pools // 8):
        # With names as long as real ones, both sizes are past the 1 MiB up to which lines are copied.
        agent.push_pools(f"pytorch-rank{job}-pid4242-9f3a1c07", devices=8)
    shown = b"\nvramscope_process_gpu_memory_bytes{"
    wait_until("every process", lambda: request(AGENT, "/metrics")[1].count(shown) == processes)
    # The agent keeps a very large exposition for a whole second.
    millis = statistics.median(cold_scrape_millis(AGENT, pause_seconds=1.1) for _ in range(15))
    memory = agent.pss_mib()
    series = count_series(request(AGENT, "/metrics")[1])
    measured = (
        f"{series} series, {millis:.0f} ms a scrape, {memory:.0f} MiB (peak {agent.peak_rss_mib():.0f})"
    )
    row(f"{instances} MIG instances, {processes} processes, {pools} pools", measured)
    return millis / series * 1e3, memory / series * 1024


def main() -> None:
    earlier_build = baseline.binary()
    isolate()
    seconds = int(sys.argv[1]) if len(sys.argv) > 1 else 120
    print("| figure | measured | ratio and target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        with ExitStack() as stack:
            against_nginx(stack, Path(name))
        with ExitStack() as stack:
            side_by_side(stack, Path(name), seconds, earlier_build)
        costs = []
        for size in [(6, 200, 400), (56, 2000, 4000)]:
            with ExitStack() as stack:
                costs.append(per_series(stack, Path(name), *size))
    for (figure, unit), small, large in zip([("time", "µs"), ("memory", "KiB")], *costs, strict=True):
        row(
            f"{figure} per series at ten times the size",
            f"{small:.2f} to {large:.2f} {unit}",
            large / small,
            1.5,
        )


if __name__ == "__main__":
    main()
