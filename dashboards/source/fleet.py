"""Which GPUs are broken, throttled, nearly full, or held but idle, and by whom?"""

from . import promql
from .board import Board, Column
from .promql import GPU, NODE, SLICE, WORKLOAD, labelled
from .style import BYTES, COUNT, FAULTS, FULLNESS, NONE_REPORTED, SHARE, WARNINGS, Look

HOLDER = f"{WORKLOAD}, process_executable_name"
# The programs on each GPU, and the pods that were given it and run none.
HOLDERS = (
    f"group by ({GPU}, {HOLDER}) (vramscope_process_gpu_memory_bytes{{}}"
    f" or on ({GPU}, {WORKLOAD}) vramscope_gpu_allocation_info{{}})"
)


# The worst first.
PROBLEMS = {
    "down": "vramscope_gpu_up{} == 0",
    "row remap failed": "vramscope_gpu_row_remap_failed{} == 1",
    "hardware Xid": 'time() - vramscope_gpu_xid_last_seen_seconds{class="hardware"} < 3600',
    "degraded": 'hw_status{hw_type="gpu", hw_state="degraded"} == 1',
}
BROKEN = f" or on ({GPU}) ".join(
    labelled(f"group by ({GPU}) ({condition})", "problem", name) for name, condition in PROBLEMS.items()
)
# A GPU that works hard is at its power cap by design.
SLOWED = (
    "avg_over_time(vramscope_gpu_clock_event_active"
    '{reason=~"hw_slowdown|sw_thermal|hw_thermal|power_brake"}[5m])'
)
USED = f"max by ({GPU}) (hw_gpu_memory_usage_bytes{{}} / hw_gpu_memory_limit_bytes{{}})"
UTILIZATION = 'hw_gpu_utilization_ratio{hw_gpu_task="general"}'
IDLE_FOR = "15m"
LIST = 200
A_GPU = "{{instance}} GPU {{device}}"


def with_holders(per_gpu: str, keep: str = "") -> str:
    """Repeats each GPU's one series for every holder. A GPU that nobody holds keeps its row."""
    return f"topk({LIST}, ({per_gpu}) * on ({GPU}) group_right ({keep}) {HOLDERS} or on ({GPU}) ({per_gpu}))"


def board() -> Board:
    board = Board("fleet", __doc__)
    add_counts(board)
    add_lists(board)
    add_utilisation(board)
    add_saturation_and_errors(board)
    return board


def add_counts(board: Board) -> None:
    board.row("What needs attention")
    board.stat(
        "Broken",
        "GPUs that are down, report memory damage, ask for a repair or had a hardware Xid in the last hour. "
        "Those of a silent driver count as neither broken nor well.",
        f"sum(({BROKEN}) or on ({GPU}) 0 * vramscope_gpu_up{{}})",
        FAULTS,
        4,
    )
    board.stat(
        "Without a driver",
        "NVIDIA GPUs on the PCI bus that the driver does not list.",
        f"sum(clamp_min({promql.WITHOUT_DRIVER}, 0))",
        FAULTS,
        4,
    )
    board.stat(
        "Throttled",
        "GPUs slowed by heat or a hardware brake in the last 5 minutes. The power cap does not count.",
        f"sum(max by ({GPU}) ({SLOWED}) > bool 0)",
        WARNINGS,
        3,
    )
    board.stat(
        "Nearly full",
        "GPUs with over 95% of their memory in use. Frameworks reserve it on purpose, so this is no fault.",
        f"sum({USED} > bool 0.95)",
        COUNT,
        3,
    )
    board.stat(
        "Held but idle",
        f"GPUs and MIG instances that are held and did no work in the last {IDLE_FOR}.",
        f"sum(group by ({SLICE}) ({promql.held_but_idle(IDLE_FOR)}) or 0 * ({promql.peak_load(IDLE_FOR)}))",
        WARNINGS,
        4,
    )
    board.stat("GPUs", "GPUs that the agents know of.", "count(vramscope_gpu_info{})", COUNT, 3)
    board.stat(
        "Agents down",
        "Agents that cannot be scraped. Their GPUs are in none of these figures.",
        f"sum(({promql.AGENT_UP}) == bool 0)",
        FAULTS,
        3,
    )


def add_lists(board: Board) -> None:
    rows = f"A row for each holder, {LIST} at most."
    board.table(
        "Broken GPUs",
        f"Each GPU's worst problem. {rows}",
        f"{GPU}, problem, {HOLDER}",
        [Column("State", with_holders(BROKEN, "problem"), Look("none", [(1, "red")], ["ok", "broken"]))],
        empty=NONE_REPORTED,
    )
    board.table(
        "Throttled GPUs",
        f"The share of scrapes in the last 5 minutes that found the GPU slowed, and the main reason. {rows}",
        f"{GPU}, reason, {HOLDER}",
        [Column("Slowed", with_holders(f"topk by ({GPU}) (1, {SLOWED} > 0)", "reason"), SHARE)],
        empty=NONE_REPORTED,
    )
    board.table(
        "Nearly full GPUs",
        f"Follow a pod to see whether its memory is live or only reserved. {rows}",
        f"{GPU}, {HOLDER}",
        [Column("Memory used", with_holders(f"{USED} > 0.95"), FULLNESS)],
        empty=NONE_REPORTED,
    )
    board.table(
        "Held but idle GPUs",
        f"Given to a pod, or with over 1 GiB in one workload's hands, and under 1% busy for {IDLE_FOR}. "
        f"MIG instances report their load only from Hopper on. {rows}",
        f"{SLICE}, {WORKLOAD}",
        [Column("Peak load", f"topk({LIST}, {promql.held_but_idle(IDLE_FOR)})", SHARE)],
        empty=NONE_REPORTED,
    )
    board.table(
        "Nodes with GPUs that have no driver",
        "The node's status page and `vramscope doctor` give the reason.",
        NODE,
        [Column("GPUs", f"{promql.WITHOUT_DRIVER} > 0", FAULTS)],
        empty=NONE_REPORTED,
    )
    board.table(
        "Workloads by GPU memory",
        "What each workload's processes hold, on all of its nodes. The row with no name is everything else.",
        WORKLOAD,
        [
            Column(
                "GPU memory",
                f"topk({LIST}, sum by ({WORKLOAD}) (vramscope_process_gpu_memory_bytes{{}}))",
                BYTES,
            )
        ],
    )


def add_utilisation(board: Board) -> None:
    board.row("Utilisation")
    board.graph(
        "Compute by model",
        "The mean share of time in which a kernel ran. GPUs in MIG mode do not report it.",
        "percentunit",
        {"{{hw_model}}": f"avg by (hw_model) ({UTILIZATION})"},
    )
    board.graph(
        "GPU memory",
        "Summed over the GPUs that report it.",
        "bytes",
        {"used": "sum(hw_gpu_memory_usage_bytes{})", "total": "sum(hw_gpu_memory_limit_bytes{})"},
    )
    board.graph(
        "Power by model",
        "Summed over the GPUs that report it.",
        "watt",
        {"{{hw_model}}": 'sum by (hw_model) (hw_power_watts{hw_type="gpu"})'},
        stacked=True,
    )


def add_saturation_and_errors(board: Board) -> None:
    board.row("Saturation")
    board.graph(
        "Most throttled GPUs",
        "The ten GPUs that spent the most time held back by heat or by their power cap.",
        "percentunit",
        {
            A_GPU + " {{reason}}": "topk(10, rate(vramscope_gpu_throttled_seconds_total"
            '{reason=~"power|thermal"}[$__rate_interval]))'
        },
    )
    board.graph(
        "Hottest GPUs",
        "The ten highest core temperatures.",
        "celsius",
        {A_GPU: 'topk(10, hw_temperature_celsius{hw_sensor_location="gpu"})'},
    )
    board.graph(
        "Hosts short of memory",
        "The ten nodes whose tasks waited longest for host memory (PSI).",
        "percentunit",
        {
            "{{instance}}": "topk(10, rate(vramscope_host_stall_seconds_total"
            '{resource="memory", scope="some"}[$__rate_interval]))'
        },
    )
    board.row("Errors")
    board.graph(
        "Xids a minute",
        "By class. An application Xid is usually the program's fault.",
        "short",
        {"{{class}}": "60 * sum by (class) (rate(vramscope_gpu_xid_class_errors_total{}[$__rate_interval]))"},
    )
    board.graph(
        "Failed allocations a minute",
        "GPU out-of-memory errors that jobs reported, by verdict.",
        "short",
        {
            "{{verdict}}": "60 * sum by (verdict) "
            "(rate(vramscope_oom_node_failures_total{}[$__rate_interval]))"
        },
    )
    board.graph(
        "OOM kills a minute",
        "The ten nodes whose kernel killed the most processes for host memory.",
        "short",
        {"{{instance}}": "topk(10, 60 * rate(vramscope_host_oom_kills_total{}[$__rate_interval]))"},
    )
