"""The minimal preset, against the real rules and the real Fleet and Usage dashboards."""

import re

import pytest
import yaml
from promql_parser import parse
from support import ROOT
from support.catalogue import selectors
from support.fleet import FailingReceiver, Ingest, patiently, start_fleet, write_pci_gpus
from support.grafana import annotations, filled, panels, variables
from support.recording import RECORDING_RULES
from support.standin import Scenario
from support.workloads import Pod, gpu_uuid, kubelet, write, write_host

GROUPS = yaml.safe_load((ROOT / "dashboards/alerts.yaml").read_text())["groups"]
RULES = {rule["alert"]: rule["expr"] for group in GROUPS for rule in group["rules"]}
LEFT_OUT = "_energy_joules"
QUERIES = [
    *(
        filled(board, target["expr"])
        for board in ("fleet", "usage")
        for panel in panels(board)
        for target in panel["targets"]
        if LEFT_OUT not in target["expr"]
    ),
    *(filled("fleet", each["expr"], __interval="1h") for each in annotations("fleet").values()),
    *(
        filled("fleet", re.fullmatch(r"label_values\((.*), \w+\)", variable["query"])[1])
        for variable in variables("fleet").values()
    ),
]


@pytest.fixture(scope="module")
def fleets(standin):
    with (
        start_fleet(standin, records_usage=True) as full,
        start_fleet(standin, preset="minimal", records_usage=True) as minimal,
    ):
        yield full, minimal


def answer(fleet, expression):
    """The label sets, without what differs between two fleets or is folded away."""
    roles = {getattr(fleet, role): role for role in ("troubled", "healthy", "driverless", "blind", "dead")}
    found = set()
    for sample in fleet.prometheus.query(expression):
        labels = sample.labels | {"instance": roles.get(sample.labels.get("instance"))}
        # GPU 6 has a process of unknown size, which makes the folded sum unknown.
        if labels.pop("process_pid", None) and labels["device"] == "6":
            continue
        if "client_address" in labels:
            labels.pop("source", None)
        found.add(frozenset(labels.items()))
    return found


@patiently
def test_every_selector_finds_what_it_finds_without_the_preset(fleets):
    full, minimal = fleets
    expressions = [*RULES.values(), *QUERIES]
    expressions += [rule["expr"] for rule in RECORDING_RULES if LEFT_OUT not in rule["expr"]]
    for selector in {str(each) for expression in expressions for each in selectors(parse(expression))}:
        selector = re.sub(r" offset \w+| @ end\(\)", "", selector)
        # The fleet has no problem of a whole node.
        selector = selector.replace(',hw_id=""', "")
        expected = answer(full, selector)
        assert expected, f"the fleet has nothing for {selector}"
        assert answer(minimal, selector) == expected, selector


@patiently
def test_every_alert_is_triggered_and_every_panel_has_data(fleets):
    _, minimal = fleets
    alerts = minimal.prometheus.api("alerts")["alerts"]
    assert {alert["labels"]["alertname"] for alert in alerts} == RULES.keys()
    for alert in alerts:
        assert alert["labels"]["instance"] != minimal.healthy
        assert not re.search(r"<no value>|  ", alert["annotations"]["description"]), alert
    for query in QUERIES:
        assert minimal.prometheus.query(query), query


def test_a_node_of_eight_gpus_with_a_pod_on_each_has_at_most_40_series_a_gpu(setup):
    setup.gpus(Scenario.named("eight-h100"))
    write_host(setup.folder)
    write_pci_gpus(setup, 8)
    write(setup.folder / "kmsg", "")
    pods = [Pod("ml", f"train-{n}", [gpu_uuid(n)], {41200 + n: "python3"}) for n in range(8)]
    ingest = Ingest(setup)
    with FailingReceiver() as receiver, kubelet(setup.folder, pods):
        setup.env |= receiver.settings()
        agent = setup.start("--metrics.preset=minimal")
        for n, pod in enumerate(pods):
            owner = {"k8s_namespace_name": "ml", "k8s_pod_name": pod.name, "k8s_container_name": "main"}
            for pid in range(4):
                ingest.push_pool({}, source=f"pytorch-rank{n}-pid{pid}", gpu=gpu_uuid(n), **owner)
        late = [
            "vramscope_gpu_allocation_info",
            "vramscope_workload_gpu_idle_seconds_total",
            "vramscope_gpu_row_remap_failed",
            "vramscope_pool_ooms_total",
        ]
        scrape = agent.scrape_until(
            "the slow readings",
            lambda now: (
                all(len(now.select(name)) == 8 for name in late)
                and now.value("vramscope_source_up", source="cgroups")
            ),
        )
        receiver.shutdown()
    assert len(scrape) <= 8 * 40, len(scrape)
