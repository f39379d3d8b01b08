"""What the chart renders for a fleet: the GPU Operator, AMD nodes, and a shared monitoring stack."""

import subprocess

import pytest
import yaml
from chart import CHART, VALUE_SETS, Pod, of_kind, pod_spec, render
from support import tool

FLEET = ("-f", VALUE_SETS["fleet-values"])
OPERATOR = ("-f", VALUE_SETS["gpu-operator"])
TOOLKIT_READY = {"path": "/run/nvidia/validations/toolkit-ready", "type": "File"}


def toolkit_volumes(spec):
    return {volume["name"] for volume in spec["volumes"] if volume.get("hostPath") == TOOLKIT_READY}


def alerts(spec):
    return {rule["alert"]: rule for group in spec["groups"] for rule in group["rules"]}


@pytest.mark.parametrize("component", [None, "legacy"])
def test_only_an_init_container_mounts_the_toolkits_file(setup, component):
    spec = pod_spec(render(*FLEET), component)
    [volume] = toolkit_volumes(spec)
    [agent] = spec["containers"]
    wait, own = spec["initContainers"]
    assert volume not in {mount["name"] for mount in agent["volumeMounts"]}
    assert [(mount["name"], mount["readOnly"]) for mount in wait["volumeMounts"]] == [(volume, True)]
    assert wait["image"] == agent["image"] and "command" not in wait
    assert setup.run(*wait["args"]).returncode == 0
    assert own["name"] == "prepare"


@pytest.mark.parametrize(
    "options",
    [(), (*OPERATOR, "--set=gpuOperator.waitForToolkit=false"), (*OPERATOR, "-f", VALUE_SETS["restricted"])],
    ids=["no operator", "turned off", "restricted"],
)
def test_a_pod_that_does_not_wait_has_no_part_of_the_wait(options):
    spec = pod_spec(render(*options))
    assert not toolkit_volumes(spec) and "initContainers" not in spec


def test_each_vendors_nodes_get_only_that_vendors_runtime_and_privileges():
    objects = render(*FLEET)
    found = {}
    for component in (None, "legacy", "amd"):
        spec = pod_spec(objects, component)
        [container] = spec["containers"]
        env = {variable["name"]: variable.get("value") for variable in container["env"]}
        added = container["securityContext"]["capabilities"]["add"]
        waits = bool(toolkit_volumes(spec))
        found[component] = (spec.get("runtimeClassName"), env["NVIDIA_VISIBLE_DEVICES"], added, waits)
    nvidia = ("nvidia", "all", ["SYS_ADMIN"], True)
    amd = (None, "void", ["SYS_PTRACE", "DAC_READ_SEARCH"], False)
    assert found == {None: nvidia, "legacy": nvidia, "amd": amd}


def test_the_amd_nodes_have_an_expected_count_of_their_own():
    def counts(values):
        objects = render(*FLEET, f"--set={values}")
        return [
            [variable["value"] for variable in container["env"] if "EXPECTED_COUNT" in variable["name"]]
            for component in (None, "legacy", "amd")
            for container in pod_spec(objects, component)["containers"]
        ]

    assert counts("health.expectedGpus=8") == [["8"], ["8"], []]
    assert counts("amd.expectedGpus=4") == [[], [], ["4"]]


def test_common_labels_are_on_every_object_and_pod_and_in_no_selector():
    objects = render(*FLEET)
    assert {found["metadata"]["labels"]["team"] for found in objects} == {"platform"}
    [service] = of_kind(objects, "Service")
    assert "team" not in service["spec"]["selector"]
    for daemon_set in of_kind(objects, "DaemonSet"):
        labels = daemon_set["spec"]["template"]["metadata"]["labels"]
        assert labels["team"] == "platform" and "team" not in daemon_set["spec"]["selector"]["matchLabels"]
        assert service["spec"]["selector"].items() <= labels.items()


def test_the_host_network_and_a_host_port():
    spec = pod_spec(render("--set=hostNetwork=true"))
    assert spec["hostNetwork"] and spec["dnsPolicy"] == "ClusterFirstWithHostNet"
    spec = pod_spec(render("--set=web.hostPort=9400"))
    assert "hostNetwork" not in spec
    assert spec["containers"][0]["ports"] == [{"name": "metrics", "containerPort": 19400, "hostPort": 9400}]


@pytest.mark.parametrize(
    ("values", "unavailable"),
    [
        ("maxUnavailable=3", 3),
        ("maxUnavailable=3,updateStrategy.type=RollingUpdate,updateStrategy.rollingUpdate.maxSurge=0", 3),
        ("maxUnavailable=3,updateStrategy.rollingUpdate.maxUnavailable=25%", "25%"),
    ],
)
def test_the_update_strategy_wins_over_max_unavailable(values, unavailable):
    [daemon_set] = of_kind(render(f"--set={values}"), "DaemonSet")
    expected = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": unavailable}}
    assert daemon_set["spec"]["updateStrategy"] == expected


def test_the_agent_reads_an_existing_counters_config_map(setup):
    setup.gpus("gpu 0")
    files = {"counters": {"dcgm-metrics.csv": "DCGM_FI_DEV_FB_TOTAL, gauge, All of it.\n"}}
    agent = Pod(setup, pod_spec(render(*FLEET)), files).start_agent()
    samples = agent.scrape_until("the field", lambda samples: samples.select("DCGM_FI_DEV_FB_TOTAL"))
    assert {name for name in samples.names() if name.startswith("DCGM")} == {"DCGM_FI_DEV_FB_TOTAL"}


@pytest.mark.parametrize("name", VALUE_SETS)
@pytest.mark.parametrize(
    ("kind", "endpoints"), [("ServiceMonitor", "endpoints"), ("PodMonitor", "podMetricsEndpoints")]
)
def test_either_monitor_adds_the_nodes_name(name, kind, endpoints):
    on, off = ("service", "pod") if kind == "ServiceMonitor" else ("pod", "service")
    chosen = f"--set={on}Monitor.enabled=true,{off}Monitor.enabled=false"
    [monitor] = of_kind(render("-f", VALUE_SETS[name], chosen), kind)
    [endpoint] = monitor["spec"][endpoints]
    source = ["__meta_kubernetes_pod_node_name"]
    named = {rule["targetLabel"] for rule in endpoint["relabelings"] if rule.get("sourceLabels") == source}
    assert named == ({"node"} if name == "dcgm-exporter" else {"node", "instance"})


def test_a_monitor_in_another_namespace_looks_in_the_releases():
    objects = render(*FLEET)
    moved = {found["kind"] for found in objects if found["metadata"]["namespace"] == "monitoring"}
    assert moved == {"ServiceMonitor", "PrometheusRule", "ConfigMap"}
    [monitor] = of_kind(objects, "ServiceMonitor")
    assert monitor["spec"]["namespaceSelector"] == {"matchNames": ["vramscope"]}
    assert monitor["spec"]["attachMetadata"] == {"node": True}
    assert repr(monitor["spec"]["sampleLimit"]) == "1000000"


def test_single_alerts_are_disabled_labelled_and_linked(tmp_path):
    [rule] = of_kind(render(*FLEET), "PrometheusRule")
    expected = alerts(yaml.safe_load((CHART / "files/alerts.yaml").read_text()))
    del expected["VramscopeGpuHeldButIdle"]
    for name, alert in expected.items():
        alert["labels"]["team"] = "platform"
        alert["annotations"]["runbook_url"] = f"https://docs.example/vramscope/alerts.md#{name.lower()}"
    oom = expected["VramscopePoolOom"]
    oom |= {"for": "2m", "labels": {"severity": "info", "team": "ml"}}
    oom["annotations"]["runbook_url"] = "https://docs.example/oom?pod={{ $labels.k8s_pod_name }}"
    *alerting, recording = rule["spec"]["groups"]
    assert alerts({"groups": alerting}) == expected
    assert [recording] == yaml.safe_load((CHART / "files/recording-rules.yaml").read_text())["groups"]

    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rule["spec"]))
    subprocess.run([tool("promtool"), "check", "rules", "--lint-fatal", tmp_path / "rules.yaml"], check=True)


def test_a_group_without_alerts_is_left_out():
    first, *others = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"]
    disabled = [f"--set=prometheusRule.alerts.{rule['alert']}.enabled=false" for rule in first["rules"]]
    [rule] = of_kind(render("--set=prometheusRule.enabled=true", *disabled), "PrometheusRule")
    assert rule["spec"]["groups"][:-1] == others
