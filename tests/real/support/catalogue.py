"""Checks PromQL against docs/metrics.md, which `cargo test` keeps equal to the catalogue."""

import re
from collections.abc import Iterator
from functools import cache

from promql_parser import AggregateExpr, BinaryExpr, Call, Expr, VectorSelector, parse

from support.recording import RECORDING_RULES
from support.tools import ROOT

TARGET_LABELS = {"cluster", "job", "instance"}
# Those of kube-state-metrics as the Prometheus Operator scrapes it.
OBJECT_LABELS = TARGET_LABELS | {"namespace", "pod", "uid", "container", "endpoint", "service", "node"}
OTHER_FAMILIES = {
    "up": TARGET_LABELS,
    "kube_pod_labels": OBJECT_LABELS | {"label_team"},
    "kube_namespace_labels": OBJECT_LABELS | {"label_team"},
}
NAMES_WITHIN_A_CLUSTER = {"instance", "hw_id", "namespace", "k8s_namespace_name", "slurm_job_id"}


@cache
def labels_by_metric() -> dict[str, set[str]]:
    lines = (ROOT / "docs/metrics.md").read_text().splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:]] for line in lines if line.startswith("|")]
    groups = {row[0].strip("*"): row[1] for row in rows if row[0].startswith("*")}

    def labels(cell: str) -> set[str]:
        spelled_out = re.sub(r"\*(\w+)\*", lambda group: groups[group[1]], cell)
        return set(re.findall(r"`(\w+)`", spelled_out)) | TARGET_LABELS

    families = {row[0].strip("`"): labels(row[3]) for row in rows if row[0].startswith("`")}
    return families | OTHER_FAMILIES


def nodes(tree: Expr) -> Iterator[Expr]:
    yield tree
    operands = (getattr(tree, name, None) for name in ("expr", "lhs", "rhs", "vector_selector"))
    for child in (*operands, *getattr(tree, "args", ())):
        if child is not None:
            yield from nodes(child)


def selectors(tree: Expr) -> list[VectorSelector]:
    return [node for node in nodes(tree) if isinstance(node, VectorSelector)]


def calls(tree: Expr, *functions: str) -> list[Call]:
    return [node for node in nodes(tree) if isinstance(node, Call) and node.func.name in functions]


def matchers(selector: VectorSelector) -> set[tuple[str, str]]:
    return {(matcher.name, matcher.value) for matcher in selector.matchers.matchers}


def available_labels(tree: Expr) -> set[str]:
    """The labels of the families under `tree`, and those that it makes."""
    found = {call.args[1].val for call in calls(tree, "label_replace")}
    for selector in selectors(tree):
        for name in (selector.name or dict(matchers(selector))["__name__"]).split("|"):
            found |= labels_of(name)
    return found


@cache
def labels_of(name: str) -> set[str]:
    for rule in RECORDING_RULES:
        if rule["record"] == name:
            return available_labels(parse(rule["expr"])) | set(rule.get("labels", ()))
    assert name in labels_by_metric(), f"{name} is not in the catalogue"
    return labels_by_metric()[name]


def named_labels(node: Expr) -> set[str]:
    if isinstance(node, VectorSelector):
        return {name for name, _ in matchers(node)} - {"__name__"}
    if isinstance(node, AggregateExpr) and node.modifier:
        return set(node.modifier.labels)
    if isinstance(node, BinaryExpr) and node.modifier and node.modifier.matching:
        return {*node.modifier.matching.labels, *(node.modifier.group_labels or ())}
    return set()


def check_clusters_stay_apart(tree: Expr) -> None:
    """A node, a namespace or a job's number is unique only within its cluster."""
    for node in nodes(tree):
        labels = named_labels(node)
        if isinstance(node, AggregateExpr) and " without " in str(node).partition("(")[0]:
            assert "cluster" not in labels, str(node)
        elif not isinstance(node, VectorSelector) and labels & NAMES_WITHIN_A_CLUSTER:
            assert "cluster" in labels, str(node)


def check_names(tree: Expr) -> None:
    """Each matcher, grouping and join names only labels that the families under it have."""
    for node in nodes(tree):
        unknown = named_labels(node) - available_labels(node)
        assert not unknown, f"{unknown} not in {node}"
