"""Holds scrapes against the nvidia-smi captures that were taken before, between and after them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import NamedTuple, Union

from .expected import PROCESS_TOTALS, Expected, Key
from .exposition import Series
from .families import COMPARED, Rule, why_not_compared
from .smi import Span, Unavailable, Unstated

Value = Union[float, str]

# These say whose a series is. A label that is new tells series apart, and so shows up as a difference.
_DESCRIPTIVE_LABELS = {
    *("hw_id", "device", "hw_model", "hw_vendor", "hw_type", "source", "mig_id", "mig_profile"),
    *("k8s_namespace_name", "k8s_pod_name", "k8s_container_name", "container_id", "slurm_job_id"),
    "process_executable_name",
}
_HIDDEN = Unstated("outside the host's PID namespace, nvidia-smi leaves out processes that the driver lists")
_PROCESS_MEMORY = "vramscope_process_gpu_memory_bytes"


class Status(Enum):
    AGREES = "agrees"
    ABSENT = "absent from both"
    NOT_COMPARED = "not compared"
    DIFFERS = "differs"
    MISSING = "missing from the agent"
    UNFOUNDED = "only the agent has it"
    UNLISTED = "neither compared nor listed"

    @property
    def is_fault(self) -> bool:
        return self not in (Status.AGREES, Status.ABSENT, Status.NOT_COMPARED)


class Finding(NamedTuple):
    key: Key
    status: Status
    ours: str
    # What nvidia-smi showed, or why nothing was compared.
    theirs: str


def compare(
    scrapes: Sequence[Sequence[Series]], captures: Sequence[Mapping[Key, Expected]], host_pids: bool
) -> list[Finding]:
    """A finding for every GPU series on either side."""
    exported = [_gpu_values(scrape) for scrape in scrapes]
    ours = {key for values in exported for key in values}
    theirs = {key for capture in captures for key in capture}
    hidden = set() if host_pids else {key for key in ours - theirs if key.family == _PROCESS_MEMORY}
    hiding = {key.gpu for key in hidden}
    findings = []
    for key in sorted(ours | theirs, key=lambda key: (key.gpu, key.family, key.labels)):
        values = [scrape.get(key) for scrape in exported]
        rule = COMPARED.get(key.family)
        wanted = _merge([capture.get(key) for capture in captures])
        if reason := why_not_compared(key.family, dict(key.labels)):
            wanted = Unstated(reason)
        elif (
            key in hidden or key.gpu in hiding and key.family in (*PROCESS_TOTALS, "vramscope_mig_processes")
        ):
            wanted = _HIDDEN
        elif key.family == _PROCESS_MEMORY and wanted is None and None in values:
            wanted = Unstated("the process came or went between two captures")
        elif rule is None:
            findings.append(Finding(key, Status.UNLISTED, _show(values), "add it to families.py"))
            continue
        if key not in ours and rule and rule.alternative and key._replace(family=rule.alternative) in ours:
            continue
        if not isinstance(wanted, Unstated):
            assert rule is not None
            findings.append(_judge(key, rule, values, wanted))
        elif key in ours:
            findings.append(Finding(key, Status.NOT_COMPARED, _show(values), wanted.reason))
    return findings


def _gpu_values(scrape: Sequence[Series]) -> dict[Key, Value]:
    values: dict[Key, Value] = {}
    for family, labels, value in scrape:
        if labels.get("hw_vendor") != "NVIDIA" and not (labels.get("source") == "nvml" and "hw_id" in labels):
            continue
        rule, gpu = COMPARED.get(family, Rule()), labels.get("hw_id", "")
        dropped = {*_DESCRIPTIVE_LABELS, *rule.texts, *rule.ignored}
        own = {name: text for name, text in labels.items() if name not in dropped}
        key = Key.of(family, gpu, **own)
        values[key] = "more than one series" if key in values else value
        for name in rule.texts:
            if name in labels:
                values[Key.of(family, gpu, label=name, **own)] = labels[name]
    return values


def _merge(seen: Sequence[Expected | None]) -> Expected | None:
    """What all of the captures allow."""
    spans = [one for one in seen if isinstance(one, Span)]
    if len(spans) == len(seen):
        return Span(min(span.low for span in spans), max(span.high for span in spans))
    if all(one == seen[0] for one in seen) or all(isinstance(one, Unavailable) for one in seen):
        return seen[0]
    return Unstated("it appeared, went or changed between the captures")


def _judge(
    key: Key, rule: Rule, values: list[Value | None], wanted: Span | str | Unavailable | None
) -> Finding:
    def status(value: Value | None) -> Status:
        if wanted is None or isinstance(wanted, Unavailable):
            return Status.ABSENT if value is None else Status.UNFOUNDED
        if value is None:
            return Status.MISSING
        if isinstance(wanted, str) or isinstance(value, str):
            return Status.AGREES if value == wanted else Status.DIFFERS
        low = wanted.low - rule.absolute - rule.relative * abs(wanted.low)
        high = wanted.high + rule.absolute + rule.relative * abs(wanted.high)
        return Status.AGREES if low <= value <= high else Status.DIFFERS

    statuses = [status(value) for value in values]
    faults = [one for one in statuses if one.is_fault]
    # A reading may move out of the range for a moment, but it may neither vanish nor come from nowhere.
    if rule.moves and set(faults) == {Status.DIFFERS} and 2 * len(faults) < len(statuses):
        faults = []
    outcome = faults[0] if faults else next(one for one in statuses if not one.is_fault)
    if isinstance(wanted, Span):
        theirs = _show(wanted)
    else:
        theirs = wanted.words if isinstance(wanted, Unavailable) else wanted or "not listed"
    return Finding(key, outcome, _show(values), theirs)


def _show(values: Sequence[Value | None]) -> str:
    numbers = sorted({value for value in values if isinstance(value, (int, float))})
    shown = (
        [" to ".join(dict.fromkeys(f"{one:.12g}" for one in (numbers[0], numbers[-1])))] if numbers else []
    )
    shown += sorted({value for value in values if isinstance(value, str)})
    return ", ".join(shown + ["absent"] * (None in values))
