"""The alert rules. Each has a section in docs/alerts.md and cases in alerts.test.yaml."""

import re
from dataclasses import dataclass
from typing import Literal

import yaml

from . import promql
from .promql import GPU, NODE, OWNER

# The chart's monitors add the label `node`. Other scrapes may not.
THE_NODE = "{{ or $labels.node $labels.instance }}"
ON_NODE = f"on {THE_NODE}"
THE_GPU = "GPU {{ with $labels.device }}{{ . }} {{ end }}({{ $labels.hw_id }}) " + ON_NODE
# Where no label names a workload, its user or address is the next best.
THE_WORKLOAD = (
    "{{ if $labels.k8s_pod_name }}Pod {{ $labels.k8s_namespace_name }}/{{ $labels.k8s_pod_name }}"
    "{{ else if $labels.slurm_job_id }}Slurm job {{ $labels.slurm_job_id }}"
    '{{ else if $labels.container_id }}Container {{ printf "%.12s" $labels.container_id }}'
    "{{ else }}A process{{ with $labels.user_id }} of user {{ . }}{{ end }}"
    "{{ with $labels.client_address }} at {{ . }}{{ end }}{{ end }}"
)
COUNT = '{{ printf "%.0f" $value }}'
SHARE = "{{ $value | humanizePercentage }}"
DURATION = "{{ $value | humanizeDuration }}"

# The hardware Xids after which a GPU can go on.
MINOR_XIDS = "63|92|121"


def keeping_node(expression: str) -> str:
    """Adds `node` wherever it would be dropped: in aggregations and in arithmetic joins.

    `and`, `or` and `unless` keep every label, and match without it: `up` may lack what its series have.
    """
    return re.sub(rf"(\bby|[-+*/] on) \({NODE}\b", r"\g<0>, node", expression)


@dataclass
class Alert:
    name: str
    severity: Literal["critical", "warning", "info"]
    lasting: str
    expression: str
    summary: str
    description: str

    def rule(self) -> dict[str, object]:
        name = f"Vramscope{self.name}"
        return {
            "alert": name,
            "expr": keeping_node(promql.scoped(self.expression, "")),
            "for": self.lasting,
            "labels": {"severity": self.severity},
            "annotations": {
                "summary": self.summary,
                "description": self.description,
                "runbook": f"docs/alerts.md#{name.lower()}",
            },
        }


def recent(timestamp: str) -> str:
    """Needs no earlier sample, as increase() would, and holds when the node dies of the same cause."""
    return f"time() - max_over_time({timestamp}[15m]) < 900"


def hardware_xid(operator: str) -> str:
    return recent(f'vramscope_gpu_xid_last_seen_seconds{{class="hardware", xid{operator}"{MINOR_XIDS}"}}')


EXPLAINED_OOM = (
    f"max_over_time(vramscope_oom_failures_total[15m]) and {recent('vramscope_oom_last_timestamp_seconds')}"
)
# Some producers only count. Their series has risen, or is new and above 0. It is not new just because
# the agent's pod is, or because the scrape has begun to name the node.
COUNTED_OOM = (
    "max_over_time(vramscope_pool_ooms_total[15m]) > 0 and (increase(vramscope_pool_ooms_total[15m]) > 0"
    " or (last_over_time(vramscope_pool_ooms_total[15m])"
    " unless ignoring (node, pod) last_over_time(vramscope_pool_ooms_total[1h] offset 15m)))"
)
POOL_OOM = (
    f"({EXPLAINED_OOM}) or (sum by ({OWNER}) ({COUNTED_OOM})"
    f" unless on ({OWNER}) last_over_time(vramscope_oom_last_timestamp_seconds[15m]))"
)

GPUS = [
    Alert(
        "GpuLost",
        "critical",
        "1m",
        "vramscope_gpu_up == 0",
        "A GPU is lost or does not answer.",
        f"{THE_GPU} has not answered for over a minute: vramscope_gpu_up is {COUNT}.",
    ),
    Alert(
        "GpuWithoutDriver",
        "critical",
        "15m",
        f"{promql.WITHOUT_DRIVER} > 0",
        "A GPU has no working driver.",
        f"The driver {ON_NODE} does not list {COUNT} of the NVIDIA GPUs on the PCI bus.",
    ),
    Alert(
        "GpuHardwareXid",
        "critical",
        "0s",
        hardware_xid("!~"),
        "A GPU reported a hardware fault.",
        f"{THE_GPU} reported Xid {{{{ $labels.xid }}}} {DURATION} ago.",
    ),
    Alert(
        "GpuMinorHardwareXid",
        "warning",
        "0s",
        hardware_xid("=~"),
        "A GPU reported a hardware fault that it can work with.",
        f"{THE_GPU} reported Xid {{{{ $labels.xid }}}} {DURATION} ago.",
    ),
    Alert(
        "GpuUncorrectableEcc",
        "critical",
        "0s",
        f'max by ({GPU}) (hw_errors_total{{hw_type="gpu", error_type="uncorrected"}}) > 0',
        "A GPU's memory had an uncorrectable error.",
        f"Uncorrectable ECC errors since the driver was loaded: {COUNT}, in {THE_GPU}.",
    ),
    Alert(
        "GpuRemapFailed",
        "critical",
        "0s",
        "vramscope_gpu_row_remap_failed == 1",
        "A GPU could not replace a faulty memory row.",
        f"{THE_GPU} still uses faulty memory: vramscope_gpu_row_remap_failed is {COUNT}.",
    ),
    Alert(
        "GpuRemapPending",
        "warning",
        "5m",
        "vramscope_gpu_row_remap_pending == 1 or vramscope_gpu_page_retirement_pending == 1",
        "A GPU needs a reset to replace faulty memory.",
        f"{THE_GPU} has a row or page that waits to be replaced: its pending flag is {COUNT}.",
    ),
    Alert(
        "GpuThermalThrottling",
        "warning",
        "10m",
        f'max by ({GPU}) (rate(vramscope_gpu_throttled_seconds_total{{reason="thermal"}}[5m])'
        ' or avg_over_time(vramscope_gpu_clock_event_active{reason=~"sw_thermal|hw_thermal"}[5m])) > 0.2',
        "Heat keeps slowing a GPU down.",
        f"{THE_GPU} was slowed by heat for {SHARE} of the last 5 minutes.",
    ),
    Alert(
        "GpuHeldButIdle",
        "info",
        "1h",
        promql.held_but_idle("5m"),
        "A GPU is held but does no work.",
        f"{THE_WORKLOAD} has held {THE_GPU}"
        "{{ with $labels.mig_gpu_instance }}, MIG instance {{ . }},{{ end }}"
        f" for over an hour without using it. Its recent peak load is {SHARE}.",
    ),
]

MEMORY = [
    Alert(
        "HostMemoryStall",
        "warning",
        "10m",
        'rate(vramscope_host_stall_seconds_total{resource="memory", scope="some"}[5m]) > 0.1',
        "Tasks keep waiting for host memory.",
        f"Tasks {ON_NODE} waited for memory for {SHARE} of the last 5 minutes.",
    ),
    Alert(
        "HostOomKill",
        "warning",
        "0s",
        "increase(vramscope_host_oom_kills_total[15m]) > 0",
        "The kernel killed a process for memory.",
        f"OOM kills {ON_NODE} in the last 15 minutes: {COUNT}.",
    ),
    Alert(
        "WorkloadOomKill",
        "warning",
        "0s",
        recent("vramscope_workload_last_oom_kill_timestamp_seconds"),
        "A GPU workload was killed for host memory.",
        f"{THE_WORKLOAD} {ON_NODE} had an OOM kill"
        "{{ with $labels.k8s_container_name }} in its container {{ . }}{{ end }}"
        f" {DURATION} ago.",
    ),
    Alert(
        "PoolOom",
        "warning",
        "0s",
        POOL_OOM,
        "A job ran out of GPU memory.",
        f"{THE_WORKLOAD} {ON_NODE} had an allocation fail in the last 15 minutes"
        "{{ with $labels.verdict }}, with the verdict {{ . }}{{ end }}."
        f" Such failures so far: {COUNT}.",
    ),
    Alert(
        "PoolRetriesRising",
        "warning",
        "15m",
        "increase(vramscope_pool_retries_total[10m]) > 3",
        "An allocator keeps emptying its cache to find room.",
        f"{THE_WORKLOAD} {ON_NODE} retried {COUNT} allocations in 10 minutes,"
        " in {{ $labels.source }} on its device {{ $labels.device }}.",
    ),
]

AGENT = [
    Alert(
        "AgentDown",
        "warning",
        "5m",
        f"({promql.AGENT_UP}) == 0",
        "An agent cannot be scraped, so its GPUs are not watched.",
        f"Scrapes of {THE_NODE} have failed for 5 minutes: up is {COUNT}.",
    ),
    Alert(
        "SourceStale",
        "warning",
        "10m",
        promql.STALE_SOURCE_AGE,
        "A source that used to work has stopped.",
        f"The last good sample of {{{{ $labels.source }}}} {ON_NODE} is {DURATION} old.",
    ),
    Alert(
        "SpoolFilling",
        "warning",
        "5m",
        f"{promql.SPOOL_SHARE} > 0.25",
        "Undelivered events are filling the spool.",
        f"The spool {ON_NODE} is {SHARE} full. A sender can be refused from 50%.",
    ),
    Alert(
        "SpoolUnwritable",
        "warning",
        "5m",
        "vramscope_spool_writable == 0",
        "The spool cannot be written, so reports are refused.",
        f"The agent {ON_NODE} cannot keep events: vramscope_spool_writable is {COUNT}.",
    ),
    Alert(
        "EventsDropped",
        "warning",
        "0s",
        f"sum by ({NODE}, reason) (increase(vramscope_events_dropped_total[15m])) > 0",
        "Accepted events were lost.",
        f"Events dropped as {{{{ $labels.reason }}}} {ON_NODE} in the last 15 minutes: {COUNT}.",
    ),
]


def rules_file() -> str:
    groups = [
        {"name": f"vramscope-{name}", "rules": [alert.rule() for alert in alerts]}
        for name, alerts in (("gpus", GPUS), ("memory", MEMORY), ("agent", AGENT))
    ]
    heading = "# Written by dashboards/generate.py from dashboards/source/alerts.py.\n"
    return heading + yaml.safe_dump({"groups": groups}, sort_keys=False, width=100)
