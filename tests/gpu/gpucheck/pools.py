"""Holds the agent's pool series against the figures that a framework gave for the same moment."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import exposition
from .agent import Agent
from .context import Context
from .machine import Target
from .processes import Child

# The settings of `run` for a job that pauses until its figures have arrived.
FAST_SAMPLING = ("--job.interval=100ms", "--job.block-map-interval=200ms", "--job.debug")
# After a block map the job waits 100 times its duration before the next, so figures can be late.
_TIMEOUT_INTERVALS = 15
_AVAILABLE = "vramscope_pressure_available_ratio"
# The device's free memory is read at another moment. Every other figure is exact.
_AVAILABLE_TOLERANCE = 0.02

Figures = Mapping[str, float]


def of_torch(state: Mapping[str, Any]) -> Figures:
    """From a message of jobs/torch_failure.py."""
    stats, free = state["stats"], state["free_blocks"]
    reserved, active = stats["reserved_bytes.all.current"], stats["active_bytes.all.current"]
    reach = min(reserved + state["device_free_bytes"], state["limit_bytes"] or float("inf"))
    figures = {
        "reserved_bytes": reserved,
        "active_bytes": active,
        "peak_bytes": stats["active_bytes.all.peak"],
        "capacity_bytes": reserved,
        "free_bytes": reserved - active,
        "stranded_bytes": stats["inactive_split_bytes.all.current"],
        "largest_free_block_bytes": max(free, default=0),
        "free_blocks": len(free),
        "allocations_total": stats["allocation.all.allocated"],
        "deallocations_total": stats["allocation.all.freed"],
        "allocated_bytes_total": stats["allocated_bytes.all.allocated"],
        "ooms_total": stats["num_ooms"],
        "retries_total": stats["num_alloc_retries"],
    }
    if free:
        figures["external_fragmentation_ratio"] = figures["fragmentation_ratio"] = 1 - max(free) / sum(free)
    if "requested_bytes.all.current" in stats:
        figures["internal_fragmentation_ratio"] = 1 - stats["requested_bytes.all.current"] / active
    return {
        **{f"vramscope_pool_{name}": value for name, value in figures.items()},
        _AVAILABLE: 1 - active / reach,
    }


def of_jax(stats: Mapping[str, int]) -> Figures:
    """From `Device.memory_stats()`."""
    active = stats["bytes_in_use"]
    figures: dict[str, float] = {
        "vramscope_pool_active_bytes": active,
        "vramscope_pool_peak_bytes": stats["peak_bytes_in_use"],
        "vramscope_pool_allocations_total": stats["num_allocs"],
    }
    if pool := stats.get("pool_bytes"):
        figures["vramscope_pool_reserved_bytes"] = figures["vramscope_pool_capacity_bytes"] = pool
        figures["vramscope_pool_free_bytes"] = pool - active
        if largest := stats.get("largest_free_block_bytes"):
            figures["vramscope_pool_largest_free_block_bytes"] = largest
    if limit := stats.get("bytes_limit"):
        figures[_AVAILABLE] = 1 - active / limit
    return figures


def differences(scrape: str, wanted: Figures, target: Target) -> list[str]:
    series = [
        one for one in exposition.parse(scrape) if one.labels.get("source", "").startswith(("pytorch", "jax"))
    ]
    problems = []
    for family, value in wanted.items():
        # One family has a series for each class of sizes.
        values = [one.value for one in series if one.family == family]
        if not values:
            problems.append(f"{family} is absent, not {value:.12g}")
        elif abs(sum(values) - value) > (_AVAILABLE_TOLERANCE if family == _AVAILABLE else 1e-9):
            problems.append(f"{family} is {sum(values):.12g}, not {value:.12g}")
    named = {one.labels.get("hw_id") for one in series if one.family in wanted}
    # A job leaves out the UUID on a MIG instance.
    if named and named != {None if target.instance else target.uuid}:
        problems.append(f"the job's series have the hw_id {', '.join(sorted(map(str, named)))}")
    return problems


def await_figures(context: Context, agent: Agent, name: str, wanted: Figures, target: Target) -> list[str]:
    """The job has paused, so its figures stand still. Gives what has not come right in time."""
    seconds = max(_TIMEOUT_INTERVALS * context.options.interval, 5)
    scrape = agent.scrape_until(lambda scrape: not differences(scrape, wanted, target), seconds)
    context.keep(f"{name}/metrics.prom", scrape)
    return differences(scrape, wanted, target)


def complaints(job: Child) -> list[str]:
    """What the module in the job could not read or send."""
    return [line for line in job.stderr().splitlines() if line.startswith("vramscope: cannot ")]
