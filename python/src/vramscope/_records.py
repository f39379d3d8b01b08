"""Converts readings to the agent's records."""

from __future__ import annotations

import time
from collections import deque
from datetime import datetime, timezone

from ._model import Layout, Reading, Record

_RATE_WINDOW_SECONDS = 60.0
_LEVELS = ((95, "Critical"), (85, "High"), (70, "Medium"))


class Rate:
    """Events per second over the last minute, from samples of a running total that the job may reset.

    Nothing is known about the time before the oldest sample, so this divides by the time since then.
    """

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque()

    def update(self, total: int | None, now: float) -> float | None:
        if total is None:
            return None
        samples = self._samples
        if samples and total < samples[-1][1]:
            samples.clear()
        while samples and now - samples[0][0] > _RATE_WINDOW_SECONDS:
            samples.popleft()
        samples.append((now, total))
        since, first_total = samples[0]
        return (total - first_total) / (now - since) if now > since else None


class SwapMeter:
    def __init__(self) -> None:
        self._previous: int | None = None

    def update(self, used: int | None) -> int | None:
        """The signed change in the host's swap use since the previous call, in bytes."""
        previous = self._previous
        self._previous = used
        return None if used is None or previous is None else used - previous


def swap_used() -> int | None:
    try:
        with open("/proc/meminfo", "rb") as file:
            kib = dict(line.split()[:2] for line in file if line.startswith(b"Swap"))
        return (int(kib[b"SwapTotal:"]) - int(kib[b"SwapFree:"])) * 1024
    except (OSError, KeyError, ValueError):
        return None


def timestamp() -> str:
    return datetime.now(timezone.utc).isoformat()


def pool(reading: Reading) -> Record:
    return {
        "timestamp": timestamp(),
        "device_id": reading.device,
        "reserved_bytes": reading.reserved,
        "active_bytes": reading.active,
        "peak_bytes": reading.peak,
        "stranded_bytes": reading.stranded,
        "allocations_total": reading.allocations,
        "deallocations_total": reading.deallocations,
        "allocated_bytes_total": reading.allocated_bytes,
        "ooms_total": reading.ooms,
        "retries_total": reading.retries,
    }


def pressure(reading: Reading, rates: tuple[Rate, Rate], swap_change: int | None) -> Record | None:
    """Active bytes against the most that the allocator could reserve, so a full cache is not pressure."""
    allocation_rate = rates[0].update(reading.allocations, time.monotonic())
    deallocation_rate = rates[1].update(reading.deallocations, time.monotonic())
    active = reading.active
    limit = reading.reach
    if not limit:
        return None
    return {
        "timestamp": timestamp(),
        "device_id": reading.device,
        "pressure_level": next((name for percent, name in _LEVELS if active * 100 > limit * percent), "Low"),
        # A cap can be lower than the bytes already in use.
        "available_memory_ratio": max(limit - active, 0) / limit,
        "allocation_rate": allocation_rate,
        "deallocation_rate": deallocation_rate,
        "gc_pressure": None,
        "swap_activity": swap_change,
    }


def fragmentation(layout: Layout) -> Record:
    free = layout.reserved - layout.active
    external = _unused_fraction(layout.largest_free, free)
    return {
        "timestamp": timestamp(),
        "device_id": layout.device,
        "total_memory": layout.reserved,
        "free_memory": free,
        "largest_free_block": layout.largest_free,
        "fragmentation_ratio": external,
        "free_block_distribution": layout.free_blocks,
        "external_fragmentation": external,
        "internal_fragmentation": _unused_fraction(layout.requested, layout.active),
    }


def _unused_fraction(part: int | None, whole: int) -> float | None:
    return 1 - part / whole if part is not None and whole > 0 and part <= whole else None
