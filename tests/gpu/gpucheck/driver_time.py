"""The share of its time that the agent says it spends in the driver."""

from __future__ import annotations

import time
from typing import NamedTuple

from . import exposition
from .results import Failed

FAMILY = "vramscope_nvml_call_seconds_total"


class Reading(NamedTuple):
    taken: float
    seconds: float


def read(scrape: str) -> Reading:
    """Of a scrape that has just been taken."""
    values = [series.value for series in exposition.parse(scrape) if series.family == FAMILY]
    if not values:
        raise Failed(f"the agent exports no {FAMILY}")
    return Reading(time.monotonic(), values[0])


def describe(first: Reading, last: Reading) -> str:
    """It is not judged, because the agent's aim is for a longer average than the check has time for."""
    span = last.taken - first.taken
    share = (last.seconds - first.seconds) / span
    return f"The agent was in the driver for {share:.2%} of {span:.1f} s. It aims for under 10% on average.\n"
