"""Starts programs and waits for them within a deadline. Nothing that it starts outlives it."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from .results import Failed

T = TypeVar("T")

# As in jobs/dialogue.py.
_MESSAGE_PREFIX = "gpu-check: "
_POLL_SECONDS = 0.02
# A process that is stuck in the driver cannot be killed, and must not hold up the rest.
_KILL_SECONDS = 8.0
_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)


class OutOfTime(Exception):
    """Its text is what was being waited for."""


class Interrupted(Exception):
    pass


class Clock:
    """Every wait goes through here, so a signal or a deadline takes effect only where it is safe."""

    def __init__(self) -> None:
        self.deadline = float("inf")
        self.signal: int | None = None

    def left(self) -> float:
        return self.deadline - time.monotonic()

    def wait(self, what: str, check: Callable[[], T | None]) -> T:
        while self.signal is None:
            if value := check():
                return value
            if self.left() < 0:
                raise OutOfTime(what)
            time.sleep(_POLL_SECONDS)
        raise Interrupted

    def sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        self.wait("a pause to end", lambda: time.monotonic() >= until)


def _die_with_parent() -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class Child:
    """A program in a session of its own, with its output in files."""

    def __init__(self, command: Sequence[object], log: Path, env: Mapping[str, str], clock: Clock) -> None:
        self.name, self._clock = log.name, clock
        self._stdout, self._stderr = Path(f"{log}.stdout"), Path(f"{log}.stderr")
        self._heard = 0
        log.parent.mkdir(parents=True, exist_ok=True)
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self._process = subprocess.Popen(
                [str(word) for word in command],
                env=env,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
                preexec_fn=_die_with_parent,
            )

    def stdout(self) -> str:
        return self._stdout.read_text("utf-8", "replace")

    def stderr(self) -> str:
        return self._stderr.read_text("utf-8", "replace")

    def last_words(self) -> str:
        return " ".join((self.stderr().strip() or self.stdout().strip()).splitlines()[-3:])[-400:]

    def has_ended(self) -> bool:
        """It is not reaped before `kill`, so that the id of its process group cannot pass to another."""
        if self._process.returncode is not None:
            return True
        return os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def wait_until(self, what: str, check: Callable[[], T | None]) -> T:
        """Fails at once if the program ends first."""

        def while_running() -> T | None:
            ended, value = self.has_ended(), check()
            if ended and not value:
                raise Failed(
                    f"{self.name} ended with status {self.finish()} before {what}: {self.last_words()}"
                )
            return value

        return self._clock.wait(what, while_running)

    def finish(self) -> int:
        """Waits for the end, and gives the exit status."""
        self._clock.wait(f"{self.name} to end", self.has_ended)
        self.kill()
        return self._process.returncode

    def messages(self) -> list[dict[str, Any]]:
        lines = (line.partition(_MESSAGE_PREFIX) for line in self.stdout().split("\n")[:-1])
        return [json.loads(message) for _, prefix, message in lines if prefix]

    def listen(self, what: str) -> dict[str, Any]:
        """A job's next message."""
        message = self.wait_until(what, lambda: self.messages()[self._heard :])[0]
        self._heard += 1
        return message

    def resume(self) -> None:
        """Lets a job go on from its pause."""
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(b"\n")

    def kill(self, timeout: float = _KILL_SECONDS) -> bool:
        """Kills its whole process group, and gives whether the program has gone."""
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout)
        assert self._process.stdin is not None
        self._process.stdin.close()
        return self._process.returncode is not None


def kill_all(children: Sequence[Child]) -> list[Child]:
    """Gives those that would not go."""
    until = time.monotonic() + _KILL_SECONDS
    for child in children:
        child.kill(0)
    return [child for child in children if not child.kill(max(until - time.monotonic(), 0))]
