"""Reports failed allocations, and keeps the evidence of the one that may be ending the process."""

from __future__ import annotations

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from . import _folder, _records
from ._agent import Connection, encode
from ._guard import Guard
from ._model import Framework, Reading, Record

# A search for the largest batch fails many times in a row, and each report holds the job up.
_BURST = 3
_SECONDS_PER_REPORT = 10.0
# An error handler may allocate too. A job that still does so after this long has recovered.
_RECOVERY_SECONDS = 1.0
_FRESH_SECONDS = 3.0
_MAX_FRAMES = 64
_MAX_TEXT = 16_000
_MAX_CHAIN = 16


@dataclass
class _Failure:
    record: Record
    when: float
    uncaught: bool = False
    explanation: object = None
    # The allocator's count of allocations, read `_RECOVERY_SECONDS` after the failure.
    allocations: int | None = None


class Ooms:
    def __init__(self, framework: Framework, source: str, gpu: Callable[[int], str | None]) -> None:
        self._framework, self._source, self._gpu = framework, source, gpu
        self._file = f"oom-{source}.json"
        # Reentrant, because a signal handler or a finaliser can allocate in the middle of a report.
        self._lock = threading.RLock()
        self._last: _Failure | None = None
        self._unsent = 0
        self._tokens, self._refilled = float(_BURST), time.monotonic()
        # Only the id is kept, because a reference to the error would keep its tensors alive. At a
        # prompt, an error from before the start is ignored.
        self._seen_error = id(_uncaught_error()) if hasattr(sys, "ps1") else None
        self.has_evidence = False

    def observe(self, figures: Sequence[int]) -> None:
        """Runs on the failing thread, before the exception is raised."""
        with self._lock:
            allowed = self._take_token()
            record = self._framework.describe_failure(figures, with_blocks=allowed)
            with Guard("read the stack"):
                frames = traceback.extract_stack(limit=_MAX_FRAMES)
                ours = os.path.dirname(__file__) + os.sep
                record["stack"] = _format([one for one in frames if not one.filename.startswith(ours)])
            self._save_evidence(self._begin(record))
            if allowed:
                self._send()

    def review(self, readings: list[Reading]) -> None:
        """Runs at each sample. A notebook outlives its errors, and a job can outlive a failure."""
        with self._lock:
            self._read_uncaught_error()
            if self._unsent and self._take_token():
                self._send()
            last = self._last
            if not last or last.uncaught or time.monotonic() - last.when < _RECOVERY_SECONDS:
                return
            allocations = sum(one.allocations for one in readings if one.allocations is not None)
            if last.allocations not in (None, allocations):
                self._remove_evidence()
            last.allocations = allocations

    def finish(self) -> None:
        """Runs when the main thread has ended."""
        with self._lock:
            self._read_uncaught_error()
            if self._unsent:
                self._send()

    def _read_uncaught_error(self) -> None:
        error = _uncaught_error()
        if error is None or id(error) == self._seen_error:
            return
        self._seen_error = id(error)
        for link, is_cause in _chain(error):
            message = str(link)[:_MAX_TEXT]
            record = self._framework.describe_error(message)
            # A message with a traceback in it is a worker's error, which the worker has reported.
            if record is None or "Traceback (most recent call last)" in message:
                continue
            failure = self._last
            if failure is None or not self._framework.observes(message) or "message" in failure.record:
                record["stack"] = _format(traceback.extract_tb(link.__traceback__, -_MAX_FRAMES))
                failure = self._begin(record)
            failure.record["message"] = message
            failure.uncaught, failure.when, failure.allocations = is_cause, time.monotonic(), None
            self._save_evidence(failure)
            return
        self._remove_evidence()

    def _begin(self, record: Record) -> _Failure:
        record.update(timestamp=_records.timestamp(), framework=self._framework.name, pid=os.getpid())
        self._last = _Failure(record, time.monotonic())
        self._unsent += 1
        return self._last

    def _send(self) -> None:
        """Sends the last failure, with the number of those before it that were not sent."""
        failure, suppressed, self._unsent = self._last, self._unsent - 1, 0
        if failure is None:
            return
        device = failure.record.get("device_id")
        gpu = None if device is None else self._gpu(device)
        with Guard("send a failed allocation"), Connection(self._source) as agent:
            reply = agent.post("/v1/ooms", gpu, {**failure.record, "suppressed": suppressed})
            failure.explanation = reply["explanations"][0]
            # `run` takes the file's time as the time of the failure, so an old file is not rewritten.
            if self.has_evidence and time.monotonic() - failure.when < _FRESH_SECONDS:
                self._save_evidence(failure)

    def _save_evidence(self, failure: _Failure) -> None:
        self.has_evidence = True
        evidence = {"record": failure.record, "uncaught": failure.uncaught}
        _folder.replace(self._file, encode({**evidence, "explanation": failure.explanation}))

    def _remove_evidence(self) -> None:
        if self.has_evidence:
            self.has_evidence = False
            _folder.remove(self._file)

    def _take_token(self) -> bool:
        now = time.monotonic()
        self._tokens = min(self._tokens + (now - self._refilled) / _SECONDS_PER_REPORT, _BURST)
        self._refilled = now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True


def _uncaught_error() -> BaseException | None:
    """The interpreter and IPython both set `sys.last_value`, whichever `sys.excepthook` the job has."""
    error = getattr(sys, "last_value", None)
    return error if isinstance(error, BaseException) else None


def _chain(error: BaseException) -> Iterator[tuple[BaseException, bool]]:
    """The error and those behind it, each with whether it caused the error or only came before it."""
    link: BaseException | None = error
    is_cause = True
    for _ in range(_MAX_CHAIN):
        if link is None:
            return
        yield link, is_cause
        is_cause = is_cause and link.__cause__ is not None
        link = link.__cause__ or link.__context__


def _format(frames: list[traceback.FrameSummary]) -> str:
    return "".join(traceback.format_list(frames))[-_MAX_TEXT:]
