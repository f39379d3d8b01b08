"""Starting and stopping programs, and waiting for them."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from support.tools import clean_environment

T = TypeVar("T")
Word = str | Path

# Seconds. Long enough for a loaded machine; a passing test does not wait it out.
TIMEOUT = 90.0

_given_ports: set[int] = set()


def eventually(what: str, check: Callable[[], T | None], timeout: float = TIMEOUT) -> T:
    """Polls until `check` gives something true. A failed assertion or connection counts as not yet."""
    deadline = time.monotonic() + timeout
    while True:
        problem = None
        try:
            if value := check():
                return value
        except (AssertionError, ConnectionError) as error:
            problem = error
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}: {problem or 'it never happened'}") from problem
        time.sleep(0.1)


def free_port() -> int:
    """A port below the kernel's ephemeral range, so that no connection takes it before its server starts."""
    while True:
        port = random.SystemRandom().randrange(20000, 32000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _given_ports:
                _given_ports.add(port)
                return port


def accepts_connections(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process:
    """A program in a process group of its own, with its output in files."""

    def __init__(self, name: str, command: Sequence[Word], folder: Path, env: Mapping[str, Word]) -> None:
        self.name = name
        self._stdout, self._stderr = folder / f"{name}.stdout", folder / f"{name}.stderr"
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self.child = subprocess.Popen(
                command,
                cwd=folder,
                env={**clean_environment(), **env},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )

    def stdout(self) -> str:
        return self._stdout.read_text(errors="replace")

    def stderr(self) -> str:
        return self._stderr.read_text(errors="replace")

    def wait_until(self, what: str, check: Callable[[], T | None]) -> T:
        """As `eventually`, but fails at once if the program ends."""

        def while_running() -> T | None:
            if self.child.poll() is not None:
                raise RuntimeError(f"{self.name} ended with {self.child.returncode}:\n{self.stderr()}")
            return check()

        return eventually(what, while_running)

    def terminate(self) -> int:
        """Sends SIGTERM and gives the exit status."""
        self.child.terminate()
        return self.child.wait(TIMEOUT)

    def kill(self) -> None:
        if self.child.poll() is None:
            os.killpg(self.child.pid, signal.SIGKILL)
            self.child.wait()


class Processes(contextlib.AbstractContextManager["Processes"]):
    """Starts programs in one folder. At the end it kills them and prints the end of each log."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._started: list[Process] = []

    def start(self, name: str, command: Sequence[Word], env: Mapping[str, Word] | None = None) -> Process:
        process = Process(f"{name}-{len(self._started)}", command, self.folder, env or {})
        self._started.append(process)
        return process

    def __exit__(self, *_: object) -> None:
        for process in reversed(self._started):
            process.kill()
            print(f"--- {process.name}\n{process.stderr()[-3000:]}")
