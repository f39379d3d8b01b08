"""The step that times each NVML call that the agent makes."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from .context import Context
from .machine import Machine
from .processes import Child, OutOfTime
from .readings import start_load
from .results import Failed, Result, judged, table

# The agent takes the driver for silent when no call has returned for this long.
_LONGEST_SECONDS = 10.0
# It allows more for this one, since a GPU without persistence mode starts up in it.
_STARTING = "nvmlInit_v2"
# Every GPU that can be opened answers this one.
_IDENTIFYING = "nvmlDeviceGetUUID"
_BUDGET_INTERVALS = 8
_ANSWERS = {
    0: "ok",
    3: "not supported",
    4: "no permission",
    6: "not found",
    10: "timeout",
    13: "not in this driver",
    17: "blocked by the operating system",
    25: "other version",
    26: "deprecated",
}


def idle(context: Context, machine: Machine) -> Iterator[Result]:
    yield _time(context, "idle")


def loaded(context: Context, machine: Machine) -> Iterator[Result]:
    start_load(context, machine.target, "timing/load-job")
    yield _time(context, "load")


def _time(context: Context, phase: str) -> Result:
    library = context.env.get("VRAMSCOPE_NVML_LIBRARY") or "libnvidia-ml.so.1"
    seconds = _BUDGET_INTERVALS * context.options.interval
    job = context.start(f"timing/{phase}", *context.plain_job("nvml_calls.py", library, seconds))
    try:
        status = job.finish()
    except OutOfTime:
        raise OutOfTime(f"{_last_call(job)} to answer") from None
    if status:
        raise Failed(f"the calls ended with status {status} at {_last_call(job)}. {job.stderr()[-300:]}")
    result, context.sections[f"NVML calls, {phase}"] = judge(phase, job.messages()[-1]["calls"])
    return result


def _last_call(job: Child) -> str:
    begun: list[str] = [message["calling"] for message in job.messages() if "calling" in message]
    return begun[-1] if begun else "the library's loading"


def judge(phase: str, calls: Sequence[dict[str, Any]]) -> tuple[Result, str]:
    """Gives the result and a table, with the slowest call first."""
    rows, problems = [], []
    for call in sorted(calls, key=lambda call: -statistics.median(call["seconds"])):
        name, seconds = call["name"], call["seconds"]
        answers = ", ".join(_ANSWERS.get(code, f"error {code}") for code in call["codes"])
        rows.append((name, len(seconds), _ms(statistics.median(seconds)), _ms(max(seconds)), answers))
        if max(seconds) > _LONGEST_SECONDS and name != _STARTING:
            problems.append(f"{name} took {max(seconds):.1f} s")
        if not set(call["codes"]) <= set(_ANSWERS):
            problems.append(f"{name} answered {answers}")
    if not any(call["name"] == _IDENTIFYING and 0 in call["codes"] for call in calls):
        problems.append("no GPU answered, so the times say nothing")
    slowest = ", ".join(f"{row[0]} {row[2]} ms" for row in [row for row in rows if row[0] != _STARTING][:3])
    result = judged(f"{phase}: NVML calls", problems, f"{len(rows)} calls timed; the slowest: {slowest}")
    return result, table(("call", "times", "median, ms", "longest, ms", "answers"), rows)


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.3f}"
