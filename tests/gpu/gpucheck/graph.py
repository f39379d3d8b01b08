"""The step that captures a CUDA graph in a watched job."""

from __future__ import annotations

from collections.abc import Iterator

from . import pools
from .agent import Agent
from .context import Context
from .machine import Machine
from .results import Failed, Outcome, Result, judged

_CHECK = "CUDA graph while watched"


def capture(context: Context, machine: Machine) -> Iterator[Result]:
    machine.require_torch()
    try:
        problems = _watched(context, machine)
    except Failed as failure:
        problems = [str(failure)]
    if problems and (reason := _fails_unwatched(context, machine)):
        yield Result(_CHECK, Outcome.INCONCLUSIVE, f"it fails without vramscope too: {reason}")
    else:
        yield judged(
            _CHECK, problems, "figures and a block map were taken during the capture; the replay is right"
        )


def _watched(context: Context, machine: Machine) -> list[str]:
    agent = Agent(context, "graph/agent")
    command = agent.watching(context.framework_job("torch_graph.py"), *pools.FAST_SAMPLING)
    job = context.start("graph/job", *command, **machine.target.env)
    during = job.listen("the capture began")
    # The job has allocated inside the capture. These figures can come only from a sample taken since.
    wanted = {
        "vramscope_pool_active_bytes": during["active_bytes"],
        "vramscope_pool_capacity_bytes": during["reserved_bytes"],
    }
    problems = pools.await_figures(context, agent, "graph", wanted, machine.target)
    job.resume()
    if job.finish():
        problems.append(f"the job failed: {job.last_words()}")
    return problems + pools.complaints(job)


def _fails_unwatched(context: Context, machine: Machine) -> str | None:
    job = context.start("graph/unwatched", *context.framework_job("torch_graph.py"), **machine.target.env)
    job.resume()
    return job.last_words() if job.finish() else None
