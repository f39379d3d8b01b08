"""The recording rules, without waiting five minutes for each evaluation."""

import re
from collections.abc import Sequence
from pathlib import Path

import yaml

from support.history import Point, with_history
from support.processes import Processes
from support.prometheus import QueryApi
from support.tools import ROOT

RECORDING_FILE = ROOT / "dashboards/recording-rules.yaml"
[GROUP] = yaml.safe_load(RECORDING_FILE.read_text())["groups"]
RECORDING_RULES = GROUP["rules"]
INTERVAL = 60 * int(GROUP["interval"].removesuffix("m"))

# What kube-state-metrics would say about the pods of `support.fleet`.
OBJECT_LABELS = [
    {"__name__": "kube_pod_labels", "namespace": "ml", "pod": "trainer", "label_team": "vision"},
    {"__name__": "kube_namespace_labels", "namespace": "serving", "label_team": "platform"},
]


def write_quickened_rules(folder: Path) -> Path:
    """With a second for each minute, and with rules that stand in for kube-state-metrics."""
    objects = [
        {
            "record": labels["__name__"],
            "expr": "vector(1)",
            "labels": {name: value for name, value in labels.items() if name != "__name__"},
        }
        for labels in OBJECT_LABELS
    ]
    text = yaml.safe_dump({"groups": [GROUP, {"name": "objects", "rules": objects}]})
    file = folder / "recording-rules.yaml"
    file.write_text(re.sub(r"\b(\d+)m\b", r"\1s", text).replace("[1h]", "[60s]"))
    return file


def with_recorded_history(
    backend: str, processes: Processes, samples: Sequence[Point], first: int, last: int
) -> QueryApi:
    """A server with `samples`, and with what it made of them for each rule from `first` to `last`."""
    evaluator = with_history(backend, processes, samples)
    recorded = [
        (found.labels | rule.get("labels", {}) | {"__name__": rule["record"]}, found.value, at)
        for at in range(first, last + 1, INTERVAL)
        for rule in RECORDING_RULES
        for found in evaluator.query(rule["expr"], at)
    ]
    return with_history(backend, processes, [*samples, *recorded])
