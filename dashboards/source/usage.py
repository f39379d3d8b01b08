"""Who held the GPUs, how much of that time did they use, and how many GPUs are free?"""

from collections.abc import Callable

from . import recording
from .board import CLUSTERS, Board, Column
from .promql import WHOLE_RANGE, only
from .recording import (
    ENERGY,
    GPUS_BY_STATE,
    HELD,
    IDLE,
    NAMESPACE,
    ONE_WORKLOAD,
    PAYER,
    USED,
    WINDOW,
    WINDOW_SECONDS,
    by_payer,
    by_workload,
)
from .style import AMOUNT, SHARE, Look

CHOSEN = 'k8s_namespace_name=~"$namespace", slurm_job_account=~"$account"'
IN_RANGE = "[$__range]"
IN_STEP = "[$__interval]"
PER_SECOND = "/ ($__interval_ms / 1000)"
HOURS = "/ 3600"
KILOWATT_HOURS = "/ 3.6e6"
ENERGY_LOOK = Look("kwatth", decimals=1)
NO_TEAM = "no team"
WASTERS = 50
A_PAYER = "{{cluster}} {{k8s_namespace_name}} {{slurm_job_account}}"
ABOUT_RULES = (
    "**If this says that the rules are not loaded,** add `dashboards/recording-rules.yaml` to Prometheus's "
    "`rule_files`, or set `prometheusRule.enabled=true` in the chart. Figures begin 5 minutes later, and "
    "`docs/dashboards.md` says how to fill in the past.\n\n"
    "**If every row says no team,** start kube-state-metrics with "
    "`--metric-labels-allowlist=pods=[team],namespaces=[team]`, and give the label's name at the top."
)

# A counter's sum in a window of time, for each group of workloads.
Total = Callable[[str, str], str]


def board() -> Board:
    board = Board("usage", __doc__, since="now-24h", refresh="5m")
    recorded = f'{{__name__=~"{by_payer(HELD)}|{by_payer(USED)}", {CLUSTERS}}}'
    board.variable("namespace", "Namespace", recorded, "k8s_namespace_name")
    board.variable("account", "Slurm account", recorded, "slurm_job_account")
    board.text_box(
        "team",
        "Team label",
        "The label of a pod, or else of its namespace, as kube-state-metrics names it.",
        "label_team",
    )
    for add in (add_coverage, add_totals, add_tables, add_graphs, add_allocation):
        add(board)
    return board


def summed_by(labels: str) -> Total:
    grouping = f" by ({labels}) " if labels else ""
    return lambda counter, window: f"sum{grouping}(sum_over_time({by_payer(counter)}{{{CHOSEN}}}{window}))"


def of_teams(counter: str, window: str) -> str:
    """The pod's label at the time wins over the namespace's latest in the range."""
    with_team = f'{recording.NAMESPACE_LABELS}{{$team!=""}}'
    latest = f"topk by ({NAMESPACE}) (1, max_over_time({with_team}{WHOLE_RANGE}))"
    teams = f"group by ({NAMESPACE}, team_name) ({recording.renamed(latest, team_name='$team')})"
    usage = summed_by(f"{NAMESPACE}, $team")(counter, window)
    joined = f"{usage} * on ({NAMESPACE}) group_left (team_name) {teams} or on ({NAMESPACE}) {usage}"
    named = f'label_replace({joined}, "team_name", "$1", "$team", "(.+)")'
    return f'sum by (team_name) (label_replace({named}, "team_name", "{NO_TEAM}", "team_name", ""))'


def idle_share(total: Total) -> str:
    return f"{total(IDLE, IN_RANGE)} / ({total(HELD, IN_RANGE)} > 0)"


def add_coverage(board: Board) -> None:
    windows = f"min(max by (cluster) (count_over_time({GPUS_BY_STATE}{{}}{IN_RANGE})))"
    board.stat(
        "Time range recorded",
        "The part of the time range in which the recording rules ran, for the cluster with the least. "
        "The totals lack most of the rest.",
        f"clamp_max({windows} * {WINDOW_SECONDS} / $__range_s, 1)",
        Look("percentunit", [(0, "orange"), (0.98, "green")], decimals=0),
        6,
        empty="rules not loaded",
    )
    board.note("This dashboard needs recording rules", ABOUT_RULES, 18)


def add_totals(board: Board) -> None:
    board.row("In the time range")
    total = summed_by("")
    for title, counter, about in (
        ("held", HELD, "A shared GPU counts in equal parts, and a MIG instance by its slices."),
        ("used", USED, "The time in which a kernel ran. It includes workloads that were given no GPU."),
        ("idle", IDLE, "The time held in which the GPU is known to have done nothing."),
    ):
        board.stat(f"GPU-hours {title}", about, f"{total(counter, IN_RANGE)} {HOURS}", AMOUNT, 4)
    board.stat("Idle share", "Idle time against all time held.", idle_share(total), SHARE, 4)
    board.stat(
        "Energy",
        "The workloads' part of what the GPUs drew. GPUs without a workload are left out.",
        f"{total(ENERGY, IN_RANGE)} {KILOWATT_HOURS}",
        ENERGY_LOOK,
        4,
    )
    held, used, idle = (f"sum(sum_over_time({by_payer(each)}{{}}{IN_RANGE}))" for each in (HELD, USED, IDLE))
    board.stat(
        "Use unknown, all workloads",
        "GPU-hours that were held and are known neither as used nor as idle, such as those of MIG instances "
        "before Hopper. It ignores the namespace and the account, since sharers use each other's time. "
        "Use without an allocation makes it too low.",
        f"clamp_min({held} - ({used} or 0 * {held}) - ({idle} or 0 * {held}), 0) {HOURS}",
        AMOUNT,
        4,
    )


def columns(total: Total) -> list[Column]:
    return [
        Column("Held, GPU-hours", f"{total(HELD, IN_RANGE)} {HOURS}", AMOUNT),
        Column("Used, GPU-hours", f"{total(USED, IN_RANGE)} {HOURS}", AMOUNT),
        Column("Idle, GPU-hours", f"{total(IDLE, IN_RANGE)} {HOURS}", AMOUNT),
        Column("Idle share", idle_share(total), SHARE),
        Column("Energy", f"{total(ENERGY, IN_RANGE)} {KILOWATT_HOURS}", ENERGY_LOOK),
    ]


def add_tables(board: Board) -> None:
    on_shared = "On a shared GPU a workload can use more than it holds."
    board.table(
        "By namespace or Slurm account",
        f"The row with no name has the workloads with neither. {on_shared}",
        PAYER,
        columns(summed_by(PAYER)),
        width=24,
    )
    board.table(
        "By team",
        f"The pod's team label, or else its namespace's. All else is under {NO_TEAM}. {on_shared}",
        "team_name",
        columns(of_teams),
        width=24,
    )
    idle, held = (f"sum_over_time({by_workload(each)}{{{CHOSEN}}}{IN_RANGE})" for each in (IDLE, HELD))
    # Each column reads a series for every workload of the range, so there are few of them.
    worst = f"topk({WASTERS}, {idle} > 0)"
    board.table(
        "Worst wasters",
        f"The {WASTERS} workloads with the most idle time, on all of their nodes, ended ones included.",
        ONE_WORKLOAD,
        [
            Column("Idle, GPU-hours", f"{worst} {HOURS}", AMOUNT),
            Column("Idle share", f"{worst} / ({held} > 0)", SHARE),
        ],
        width=24,
        height=12,
    )


def ten_largest(total: Total, counter: str) -> str:
    return only(f"{total(counter, IN_STEP)} {PER_SECOND}", f"topk(10, {total(counter, WHOLE_RANGE)})")


def add_graphs(board: Board) -> None:
    board.row("Over time")
    total = summed_by("")
    after_a_gap = "What was gained during a gap in the samples shows at its end."
    board.graph(
        "GPUs held, used and idle",
        f"The mean of each step. {after_a_gap}",
        "none",
        {
            name: f"{total(counter, IN_STEP)} {PER_SECOND}"
            for name, counter in (("held", HELD), ("used", USED), ("idle", IDLE))
        },
        min_step=WINDOW,
    )
    board.graph(
        "GPUs held by team",
        f"The ten teams that held the most in the time range. {after_a_gap}",
        "none",
        {"{{team_name}}": ten_largest(of_teams, HELD)},
        min_step=WINDOW,
    )
    board.graph(
        "Idle GPUs by namespace or Slurm account",
        f"The ten with the most idle time in the time range. {after_a_gap}",
        "none",
        {A_PAYER: ten_largest(summed_by(PAYER), IDLE)},
        min_step=WINDOW,
    )


def add_allocation(board: Board) -> None:
    board.row("Allocated against free, whatever the namespace or account")
    meanings = (
        "A shared GPU is allocated once it has one holder. Broken is what would be free but for a critical "
        "problem of the GPU or its node. It is unknown where the agent reads neither the kubelet "
        "nor Slurm's job mapping, or does not know a holder's share or the node's health."
    )
    board.graph(
        "Allocated and free GPUs",
        meanings,
        "none",
        {"{{state}}": f"sum by (state) (avg_over_time({GPUS_BY_STATE}{{}}{IN_STEP}))"},
        width=12,
        stacked=True,
        min_step=WINDOW,
    )
    board.table(
        "GPUs by model",
        f"At the end of the time range. This table needs no rules. {meanings}",
        "cluster, hw_model",
        [Column(state.capitalize(), each, AMOUNT) for state, each in recording.gpus_in_each_state().items()],
    )
