"""Are the sources fresh, and are events getting through?"""

from . import promql
from .board import Board, Column
from .promql import NODE, highest, most, rate
from .style import A_NODE, COUNT, FAULTS, NONE_REPORTED, SECONDS, WARNINGS, Look

AGE = "vramscope_source_age_seconds{}"
# 0 works, 1 has never worked, 2 has stopped.
SOURCE_STATE = f"(1 - vramscope_source_up{{}}) * (2 + 0 * {AGE} or 1 + 0 * vramscope_source_up{{}})"
STATE = Look("none", [(0, "green"), (1, "text"), (2, "red")], ["fresh", "never worked", "stale"])
SPOOL = Look("percentunit", [(0, "green"), (0.25, "orange"), (0.5, "red")], decimals=0)


def board() -> Board:
    board = Board("agent", __doc__)
    for add in (add_overview, add_delivery, add_ingest_and_cost):
        add(board)
    return board


def of_agents(expression: str) -> str:
    """Other exporters have `process_*` series too."""
    return f"{expression} and on ({NODE}) vramscope_build_info{{}}"


def add_overview(board: Board) -> None:
    board.row("Is everything getting through?")
    board.stat(
        "Agents down",
        "Agents that cannot be scraped, or that stopped pushing in the last hour.",
        f"sum(({promql.AGENT_UP}) == bool 0)",
        FAULTS,
        4,
    )
    board.stat(
        "Stale sources",
        "Sources that have worked and now do not. One that a machine lacks does not count.",
        f"sum((vramscope_source_up{{}} and {AGE}) == bool 0)",
        FAULTS,
        4,
    )
    board.stat(
        "OTLP failing",
        "Agents whose last OTLP request for metrics or for logs did not get through.",
        f"sum(min by ({NODE}) (vramscope_otlp_up{{}}) == bool 0)",
        FAULTS,
        4,
    )
    board.stat(
        "Events waiting", "Accepted, and not yet delivered.", "sum(vramscope_events_queued{})", COUNT, 4
    )
    board.stat("Fullest spool", "A sender can be refused from 50%.", f"max({promql.SPOOL_SHARE})", SPOOL, 4)
    board.stat(
        "Events dropped",
        "Accepted events that were lost in the time range.",
        "sum(increase(vramscope_events_dropped_total{}[$__range]))",
        FAULTS,
        4,
    )
    board.table(
        "Sources",
        "Most machines lack a source or two. The node's status page and `vramscope doctor` say why.",
        f"{NODE}, source",
        [Column("State", SOURCE_STATE, STATE), Column("Since its last good sample", AGE, SECONDS)],
    )
    board.table(
        "Agents",
        "Whether each agent's scrapes or pushes arrive, its spool, and its restarts in the time range.",
        NODE,
        [
            Column(
                "Metrics",
                f"1 - ({promql.AGENT_UP})",
                Look("none", [(0, "green"), (1, "red")], ["up", "down"]),
            ),
            Column("Waiting", "vramscope_events_queued{}", COUNT),
            Column("Spool", promql.SPOOL_SHARE, SPOOL),
            Column(
                "Writable",
                "vramscope_spool_writable{}",
                Look("none", [(0, "red"), (1, "green")], ["no", "yes"]),
            ),
            Column(
                "Restarts",
                f"changes(process_start_time_seconds{{}}[$__range]) and on ({NODE}) vramscope_build_info{{}}",
                WARNINGS,
            ),
        ],
    )
    board.graph(
        "Oldest samples",
        "The ten sources with the longest time since a good sample. Slow ones are read every 4 s.",
        "s",
        {A_NODE + " {{source}}": highest(AGE)},
        width=12,
    )
    board.graph(
        "Readings lost a minute",
        "Values dropped because they cannot be true, and times that the kernel log overran its reader.",
        "short",
        {
            "implausible, {{source}}": "60 * sum by (source) "
            f"({rate('vramscope_source_implausible_values_total{}')})",
            "kernel log overruns": f"60 * sum({rate('vramscope_kernel_log_overruns_total{}')})",
        },
        width=12,
    )


def add_delivery(board: Board) -> None:
    board.row("Delivery")
    board.graph(
        "Events a minute",
        "What is accepted and neither delivered nor dropped waits in the spool.",
        "short",
        {
            "accepted": f"60 * sum({rate('vramscope_events_accepted_total{}')})",
            "delivered": f"60 * sum({rate('vramscope_events_delivered_total{}')})",
            "dropped, {{reason}}": f"60 * sum by (reason) ({rate('vramscope_events_dropped_total{}')})",
        },
    )
    board.graph(
        "Fullest spools",
        "The ten fullest. An agent has a spool only with an OTLP endpoint for logs.",
        "percentunit",
        {A_NODE: highest(promql.SPOOL_SHARE)},
    )
    board.graph(
        "OTLP requests",
        "All that were tried, and those that failed.",
        "reqps",
        {
            "{{signal}}": f"sum by (signal) ({rate('vramscope_otlp_requests_total{}')})",
            "{{signal}} failed, {{reason}}": "sum by (signal, reason) "
            f"({rate('vramscope_otlp_failed_requests_total{}')})",
        },
    )


def add_ingest_and_cost(board: Board) -> None:
    board.row("Ingest")
    board.graph(
        "Records a second",
        "What producers pushed, by route.",
        "short",
        {"{{kind}}": f"sum by (kind) ({rate('vramscope_ingest_records_total{}')})"},
    )
    board.graph(
        "Live devices",
        "The ten agents with the most source-device pairs. `--ingest.max-devices` is the limit.",
        "short",
        {A_NODE: highest("vramscope_ingest_devices{}")},
    )
    board.table(
        "Refused requests",
        "Since the agent started. The producer got the cause in the reply.",
        f"{NODE}, reason",
        [Column("Requests", "vramscope_ingest_refused_requests_total{} > 0", COUNT)],
        width=8,
        empty=NONE_REPORTED,
    )
    board.row("Cost")
    board.graph(
        "CPU",
        "The ten busiest agents, in cores, without their NVML child.",
        "short",
        {A_NODE: most(of_agents(rate("process_cpu_seconds_total{}")))},
        width=6,
    )
    board.graph(
        "Resident memory",
        "The ten largest agents, without their NVML child.",
        "bytes",
        {A_NODE: highest(of_agents("process_resident_memory_bytes{}"))},
        width=6,
    )
    board.graph(
        "Time in the driver",
        "The ten agents with a call in NVIDIA's driver for the largest share of time. "
        "Each reads less often to stay under 10%.",
        "percentunit",
        {A_NODE: most(rate("vramscope_nvml_call_seconds_total{}"))},
        width=6,
    )
    board.table(
        "Versions",
        "How many agents run each.",
        "version",
        [Column("Agents", "count by (version) (vramscope_build_info{})", COUNT)],
        width=6,
    )
