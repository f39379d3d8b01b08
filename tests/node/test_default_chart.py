"""The chart's pod with its default values, beside pods that the kernel kills for memory."""

import pytest
from kubelet import Pod, chart_pod, kill_for_memory, start_training
from node import KILLS, start_unit, stop_unit, wait
from scraper import scraped_every_15_seconds


@pytest.fixture(scope="module")
def agent(guest, kubelet):
    # The pod takes over the socket's folder from the unit.
    start_unit(guest)
    stop_unit(guest)
    pod = Pod(guest, "vramscope", "agent", chart_pod())
    yield pod.as_agent()
    assert pod.container()["restartCount"] == 0
    # The pods' leaks and the emulation have starved the agent at times.
    assert not pod.as_agent().events({"vramscope.gpu.state": "down"})
    pod.remove()


@pytest.fixture(scope="module")
def prometheus(processes, agent):
    with scraped_every_15_seconds(processes, agent) as prometheus:
        prometheus.await_query("vramscope_host_oom_kills_total")
        yield prometheus


def test_every_source_but_the_kernel_log_works(agent):
    for source in ("nvml", "host", "vmstat", "psi", "kubelet", "cgroups"):
        scrape = agent.await_series("vramscope_source_up", source=source)
    assert scrape.value("vramscope_source_up", source="kmsg") == 0


@pytest.mark.parametrize(
    ("name", "event_name"), [("bare", "vramscope.host.oom_kill"), ("watched", "vramscope.job.exit")]
)
def test_a_killed_pod_has_one_event_a_lasting_count_and_the_alert(guest, agent, prometheus, name, event_name):
    pod, training = start_training(guest, name, watched=name == "watched")
    labels = {"k8s_namespace_name": "ml", "k8s_pod_name": pod.name, "k8s_container_name": "train"}
    agent.await_series("vramscope_gpu_allocation_info", **labels)
    kill_for_memory(agent, pod, training, watched=name == "watched")
    wait("the pod's cgroup to go", lambda: not pod.has_cgroup())
    assert pod.container()["state"]["terminated"]["exitCode"] == 137
    pod.remove()

    of_pod = f'k8s_pod_name="{pod.name}"'
    prometheus.await_query(
        f"{KILLS}{{{of_pod}}} > 0 unless vramscope_workload_memory_usage_bytes{{{of_pod}}}"
    )
    prometheus.await_query(f'ALERTS{{alertname="VramscopeWorkloadOomKill", alertstate="firing", {of_pod}}}')
    prometheus.await_query('ALERTS{alertname="VramscopeHostOomKill", alertstate="firing"}')
    assert agent.kills(pod.name) > 0
    [event] = agent.await_events({"k8s.pod.name": pod.name})
    assert (event["event_name"], event["severity"]) == (event_name, "ERROR")
    assert event["attributes"]["vramscope.verdict"] == "host_oom"
    assert f"pod ml/{pod.name}" in event["body"] and "every process" in event["body"]
    assert event["attributes"].get("vramscope.job.certain") == (True if name == "watched" else None)
    [end] = agent.await_events({"k8s.pod.name": pod.name}, workload_ends=True)
    assert end["attributes"]["vramscope.workload.gpu.allocated_seconds"] > 0


def test_the_count_goes_on_over_a_containers_restart(guest, agent):
    pod, training = start_training(guest, "restarted", watched=False, restart="OnFailure")
    counts = [0.0]
    for kills in (1, 2):
        kill_for_memory(agent, pod, training, watched=False)
        wait("its event", lambda kills=kills: len(agent.events({"k8s.pod.name": pod.name})) == kills)
        counts.append(wait("the count to rise", lambda: (now := agent.kills(pod.name)) > counts[-1] and now))
    pod.remove()
    assert agent.kills(pod.name) >= counts[-1]


def test_a_pod_that_is_killed_as_it_starts_has_its_event(guest, agent):
    guest.write("/opt/test/orders/instant", "leak")
    pod, _ = start_training(guest, "instant", watched=False)
    [event] = agent.await_events({"k8s.pod.name": pod.name})
    assert event["attributes"]["vramscope.verdict"] == "host_oom"
    pod.remove()
    agent.await_series(KILLS, k8s_pod_name=pod.name)
