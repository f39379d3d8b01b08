#!/usr/bin/env python3
"""The agent's memory with a full history, beside node_exporter's.

    benches/install-peers
    VRAMSCOPE_BIN=target/release/vramscope benches/history_memory.py

It takes 61 minutes, because the history fills in real time. Every GPU's memory, utilisation and
processes change each second. Both programs are scraped every 15 s, and the status page is read each minute.
"""

import json
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from bench.agent import EIGHT_GPUS, Agent, Driver, request
from bench.machine import isolate
from cost import (
    AGENT,
    NODE_EXPORTER,
    SCRAPE_EVERY,
    row,
    start_node_exporter,
    with_new_readings,
    with_real_processes,
)

MINUTES = 61


def main() -> None:
    isolate()
    print("| figure | measured | ratio and target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        scenario = with_real_processes(stack, Path(name), EIGHT_GPUS)
        driver = Driver(Path(name) / "agent", scenario)
        agent, node_exporter = Agent(stack, driver, AGENT), start_node_exporter(stack, Path(name))
        started = time.monotonic()
        for second in range(1, MINUTES * 60 + 1):
            driver.set(with_new_readings(scenario))
            if second % SCRAPE_EVERY == 0:
                for port in (AGENT, NODE_EXPORTER):
                    request(port, "/metrics", gzip=True)
            if second % 60 == 0:
                request(AGENT, "/")
            time.sleep(max(0, started + second - time.monotonic()))
            if second % 600 == 60:
                own, theirs = agent.pss_mib(), node_exporter.pss_mib()
                measured = f"{own:.1f} MiB; node_exporter {theirs:.1f} MiB"
                row(f"memory (PSS) after {second // 60} min", measured, own / theirs, 0.7)
        history = json.loads(request(agent.socket, "/v1/history?since=1h")[1])
        row("samples in the history", ", ".join(str(len(gpu["samples"])) for gpu in history["gpus"]))


if __name__ == "__main__":
    main()
