#!/usr/bin/env python3
"""Times `vramscope top` with an agent on 16 busy GPUs, and again while the driver hangs.

    VRAMSCOPE_BIN=target/release/vramscope benches/top.py [TRIALS] [SETTLE_SECONDS]

The time runs from the program's start to the end of the table, or to the last row of the first
screen with figures. The agent first runs for SETTLE_SECONDS; 600 fills all the history that `top`
asks for. It fails if a trial takes over 100 ms.
"""

import os
import pty
import select
import statistics
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from bench.agent import REALISTIC_DRIVER, Agent, Driver
from bench.machine import isolate, wait_until

PORT = 19400
GPUS, PROCESSES_PER_GPU = 16, 8
TARGET_SECONDS = 0.1
SCENARIO = f"{REALISTIC_DRIVER}gpu 0-{GPUS - 1} memory_used=65GiB utilization=98\n" + "".join(
    f"process {gpu} {1000 * (gpu + 1)}-{1000 * (gpu + 1) + PROCESSES_PER_GPU - 1} memory=8GiB sm=12\n"
    for gpu in range(GPUS)
)


def command(agent: Agent) -> list[str]:
    """If the agent did not answer, `top` would find nothing to read."""
    paths = ["path.sysfs", "path.procfs", "state-dir"]
    sources = ["nvml.library", "path.kmsg", "path.pod-logs", "path.container-logs", "kubelet.socket"]
    return [
        os.environ["VRAMSCOPE_BIN"],
        "top",
        f"--ingest.socket={agent.socket}",
        *(f"--{flag}={agent.socket.parent}/nothing" for flag in paths),
        *(f"--{flag}=" for flag in sources),
    ]


def table(agent: Agent) -> tuple[float, bytes]:
    began = time.monotonic()
    output = subprocess.check_output([*command(agent), "--once"], env={})
    return time.monotonic() - began, output


def first_screen(agent: Agent) -> tuple[float, bytes]:
    outside, inside = pty.openpty()
    termios.tcsetwinsize(inside, (24, 80))
    output = b""
    began = time.monotonic()
    with subprocess.Popen(command(agent), env={"TERM": "xterm"}, stdin=inside, stdout=inside) as top:
        while b"verview" not in output and select.select([outside], [], [], 10)[0]:
            output += os.read(outside, 1 << 16)
        seconds = time.monotonic() - began
        top.kill()
    os.close(outside)
    os.close(inside)
    return seconds, output


def measure(case: str, agent: Agent, trials: int, expected: bytes) -> list[str]:
    """Prints a row for each form, and returns those that missed the target."""
    missed = []
    forms: dict[str, Callable[[Agent], tuple[float, bytes]]] = {"--once": table, "first screen": first_screen}
    for form, trial in forms.items():
        times = []
        for _ in range(trials):
            # Longer than the agent keeps a node, so that each trial has one made.
            time.sleep(0.6)
            seconds, output = trial(agent)
            if output.count(expected) < GPUS:
                sys.exit(f"{form} did not show {GPUS} times {expected!r}:\n{output!r}")
            times.append(seconds)
        median, slowest = statistics.median(times) * 1e3, max(times) * 1e3
        print(f"{case:16}{form:14}median {median:6.1f} ms, slowest {slowest:6.1f} ms", flush=True)
        if max(times) > TARGET_SECONDS:
            missed.append(f"{form} with {case} took over {TARGET_SECONDS} s")
    return missed


def main() -> None:
    isolate()
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 21
    settle_seconds = float(sys.argv[2]) if len(sys.argv) > 2 else 600
    with ExitStack() as stack:
        driver = Driver(Path(stack.enter_context(tempfile.TemporaryDirectory())) / "node", SCENARIO)
        agent = Agent(stack, driver, PORT)
        time.sleep(settle_seconds)
        wait_until("every process", lambda: table(agent)[1].count(b" 12% ") == GPUS * PROCESSES_PER_GPU)
        agent.push_pools("trainer", GPUS)
        missed = measure("a normal driver", agent, trials, b"98%")
        driver.set(SCENARIO + "fault * * hang")
        wait_until("no readings", lambda: table(agent)[1].count(b"gives no readings") >= GPUS)
        missed += measure("a hung driver", agent, trials, b"readings")
    sys.exit("\n".join(missed) or None)


if __name__ == "__main__":
    main()
