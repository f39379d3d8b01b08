"""The agent, with every path in a folder of its own."""

import json
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from support.http import Response, request
from support.processes import TIMEOUT, Process, Processes, Word
from support.prometheus import Samples, parse_exposition
from support.standin import Scenario
from support.tools import clean_environment, vramscope

# The settings that name a path, and where in the folder each points. Nothing is there at first.
PATHS = {
    "VRAMSCOPE_INGEST_SOCKET": "agent.sock",
    "VRAMSCOPE_STATE_DIR": "state",
    "VRAMSCOPE_NVML_LIBRARY": "libnvidia-ml.so.1",
    "VRAMSCOPE_PATH_PROCFS": "proc",
    "VRAMSCOPE_PATH_SYSFS": "sys",
    "VRAMSCOPE_PATH_KMSG": "kmsg",
    "VRAMSCOPE_PATH_POD_LOGS": "pods",
    "VRAMSCOPE_PATH_CONTAINER_LOGS": "containers",
    "VRAMSCOPE_KUBELET_SOCKET": "kubelet.sock",
}


class Setup:
    """The agent's settings. Change `env`, or put files in `folder`, and then start it."""

    def __init__(self, processes: Processes, standin: Path) -> None:
        self.processes, self.folder, self._standin = processes, processes.folder, standin
        self.env: dict[str, Word] = {name: self.folder / path for name, path in PATHS.items()}
        self.env |= {
            "VRAMSCOPE_WEB_LISTEN_ADDRESS": "127.0.0.1:0",
            "VRAMSCOPE_INTERVAL": "200ms",
            "NODE_NAME": "test-node",
        }

    def gpus(self, text: str) -> Scenario:
        """Gives the agent the stand-in driver with this scenario."""
        scenario = Scenario(self.folder / "scenario", text)
        self.env |= {"VRAMSCOPE_NVML_LIBRARY": self._standin, "NVML_STANDIN_SCENARIO": scenario.path}
        return scenario

    def run(self, *arguments: Word, stdin: str = "") -> subprocess.CompletedProcess[str]:
        """Runs a command such as `once` or `report` to its end."""
        return subprocess.run(
            [vramscope(), *arguments],
            env={**clean_environment(), **self.env},
            input=stdin,
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )

    def start(self, *flags: Word) -> "Agent":
        """Returns once the agent is ready."""
        process = self.processes.start("agent", [vramscope(), "serve", *flags], self.env)
        agent = Agent(process, Path(self.env["VRAMSCOPE_INGEST_SOCKET"]))
        process.wait_until("readiness", lambda: agent.get("/readyz").status == 200)
        return agent


class Agent:
    def __init__(self, process: Process, socket: Path) -> None:
        self.process, self.socket = process, socket
        listening = re.compile(r"serving metrics on \w+://127\.0\.0\.1:(\d+)\D")
        self.port = int(
            process.wait_until("the agent to listen", lambda: listening.search(process.stderr()))[1]
        )

    def get(self, path: str) -> Response:
        return request(self.port, path)

    def post(self, target: str, body: object) -> Response:
        """Posts to the socket. `body` is a file, bytes, or anything else as JSON."""
        if isinstance(body, Path):
            body = body.read_bytes()
        return request(self.socket, target, body if isinstance(body, bytes) else json.dumps(body).encode())

    def push(self, target: str, body: object) -> None:
        response = self.post(target, body)
        assert response.status == 202, response.text

    def scrape(self) -> Samples:
        response = self.get("/metrics")
        assert response.status == 200, response.text
        return parse_exposition(response.text)

    def scrape_until(self, what: str, check: Callable[[Samples], object]) -> Samples:
        """The first scrape for which `check` is true."""
        return self.process.wait_until(what, lambda: samples if check(samples := self.scrape()) else None)

    def events(self, name: str) -> list[dict[str, Any]]:
        """The events on standard output so far."""
        whole_lines = self.process.stdout().split("\n")[:-1]
        return [event for event in map(json.loads, whole_lines) if event["event_name"] == name]

    def await_events(self, name: str, count: int = 1) -> list[dict[str, Any]]:
        """Waits for at least `count` events."""
        self.process.wait_until(f"{count} of {name}", lambda: len(self.events(name)) >= count)
        return self.events(name)
