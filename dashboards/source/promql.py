"""Expressions that dashboards and alerts share.

Every selector is written with braces, even empty ones, so that `scoped` can find it. A join on the
GPU names the node as well, and has at most one series for each GPU on one of its sides. Every join
names `cluster`, which does no harm where no series has that label.
"""

import re

NODE = "cluster, job, instance"
GPU = f"{NODE}, hw_id, device, hw_model"
# What can be handed to a workload: a whole GPU or one GPU instance.
SLICE = f"{GPU}, mig_gpu_instance"
WORKLOAD = "k8s_namespace_name, k8s_pod_name, slurm_job_id, container_id"
OWNER = f"{NODE}, {WORKLOAD}, k8s_container_name, user_id, client_address"

GIB = 1 << 30
IDLE_BELOW = 0.01

# The default time between two pushes. Grafana's rate window is at least four times a query's minimum step.
PUSH_INTERVAL = "1m"


def heard_from(window: str) -> str:
    return f"group by ({NODE}) (last_over_time(vramscope_build_info{{}}[{window}]))"


# `up` of the agents alone, whatever their job is called. The second part has those never yet reached.
SCRAPED_UP = (
    f'(up{{}} and on ({NODE}) last_over_time(vramscope_build_info{{}}[1d])) or up{{job=~".*vramscope.*"}}'
)
# Pushed data has no `up`. This is 0 once two pushes are missing, and ends after an hour, since a node
# that was removed on purpose looks the same.
PUSHED_UP = (
    f"({heard_from('3m')} or on ({NODE}) 0 * {heard_from('1h')})"
    f" unless on ({NODE}) last_over_time(up{{}}[1h])"
)
AGENT_UP = f"{SCRAPED_UP} or ({PUSHED_UP})"

# Nodes with GPUs, whose agent cannot say how they are.
HEALTH_UNKNOWN = (
    f"sum by ({NODE}) (vramscope_gpu_pci_devices{{}}) > 0 unless on ({NODE}) vramscope_health_status{{}}"
)

# A source that the machine lacks is down as well, but has never had a sample and so has no age.
STALE_SOURCE_AGE = "vramscope_source_age_seconds{} and vramscope_source_up{} == 0"

SPOOL_SHARE = "vramscope_spool_usage_bytes{} / vramscope_spool_limit_bytes{}"

# A display server's few MiB do not count as holding a GPU.
HELD = (
    f"group by ({SLICE}, {WORKLOAD}) (vramscope_gpu_allocation_info{{}}"
    f" or sum by ({SLICE}, {WORKLOAD}) (vramscope_process_gpu_memory_bytes{{}}) > {GIB})"
)


def peak_load(window: str) -> str:
    """The most that each slice did, video included. A GPU in MIG mode has no utilisation of its own."""
    return (
        f"max by ({SLICE}) (max_over_time(hw_gpu_utilization_ratio{{}}[{window}])"
        f' or max_over_time(vramscope_mig_activity_ratio{{engine="graphics"}}[{window}]))'
        f" unless on ({GPU}) vramscope_gpu_up{{}} == 0"
    )


def held_but_idle(window: str) -> str:
    """A series for each holder, whose value is the slice's peak load."""
    return f"(({peak_load(window)}) < {IDLE_BELOW}) * on ({SLICE}) group_right () {HELD}"


def rate(selector: str) -> str:
    return f"rate({selector}[$__rate_interval])"


# The whole time range, whichever of its steps is being computed.
WHOLE_RANGE = "[$__range] @ end()"


def only(expression: str, chosen: str) -> str:
    return f"({expression}) and {chosen}"


def at_every_step(expression: str) -> str:
    return f"({expression})[$__range:$__interval] @ end()"


def highest(expression: str, lines: int = 10) -> str:
    """The series with the highest peaks in the time range. `topk` alone would choose anew at each step."""
    return only(expression, f"topk({lines}, max_over_time({at_every_step(expression)}))")


def lowest(expression: str, lines: int) -> str:
    return only(expression, f"bottomk({lines}, min_over_time({at_every_step(expression)}))")


def most(expression: str, lines: int = 10) -> str:
    """The rates that add up to the most over the time range."""
    return only(expression, f"topk({lines}, sum_over_time({at_every_step(expression)}))")


def scoped(expression: str, matchers: str) -> str:
    """Adds `matchers` to every selector."""

    def add(selector: re.Match[str]) -> str:
        both = ", ".join(filter(None, [matchers, selector[1]]))
        return f"{{{both}}}" if both else ""

    return re.sub(r"\{([^{}]*)\}", add, expression)
