"""The chart's pod with the kernel log, restricted, for AMD's processes, and under the GPU Operator."""

from collections.abc import Iterator
from contextlib import contextmanager

import pytest
from guest import Guest
from kubelet import PRESETS, Object, Pod, chart_pod, kill_for_memory, start_training
from node import wait

pytestmark = pytest.mark.usefixtures("kubelet")

TOOLKIT_READY = "/run/nvidia/validations/toolkit-ready"


@contextmanager
def agent_pod(guest: Guest, name: str, template: Object) -> Iterator[Pod]:
    pod = Pod(guest, "vramscope", name, template)
    try:
        yield pod
    finally:
        print(guest.attempt(pod.log_command())[1])
        pod.remove()


def test_the_kernel_log_names_each_victim_and_one_event_has_the_verdict(guest):
    with agent_pod(guest, "kernel-log", chart_pod("--set=features.kernelLog=true")) as agents_pod:
        agent = agents_pod.as_agent()
        agent.await_series("vramscope_source_up", source="kmsg")
        pod, training = start_training(guest, "logged", watched=True)
        pid = kill_for_memory(agent, pod, training, watched=True)
        pod.remove()
        [end] = agent.await_events({"k8s.pod.name": pod.name, "vramscope.verdict": "host_oom"})
        assert end["attributes"]["vramscope.job.certain"]
        assert end["attributes"]["vramscope.job.victim.pid"] == pid
        kills = [event for event in agent.events({"k8s.pod.name": pod.name}) if event != end]
        assert sorted(kill["attributes"]["process.executable.name"] for kill in kills) == [
            "python3",
            "vramscope",
        ]


def test_restricted_runs_without_root_and_says_what_it_cannot_see(guest):
    with agent_pod(guest, "restricted", chart_pod("-f", PRESETS / "restricted.yaml")) as pod:
        agent = pod.as_agent()
        assert guest.run("ps -o uid= -p $(pgrep -of 'vramscope serv[e]')").strip() == "65532"
        up = wait(
            "the cgroups' state", lambda: agent.scrape().select("vramscope_source_up", source="cgroups")
        )
        assert up[0].value == 0
        assert "features.workloadMemory" in agent.doctor()


@pytest.mark.parametrize("is_confined", [False, True], ids=["as the chart has it", "under AppArmor"])
def test_amd_processes_are_searched_unless_apparmor_refuses_and_then_doctor_says_so(guest, is_confined):
    card = "/opt/test/amd/class/drm/card0/device"
    guest.write(f"{card}/uevent", "DRIVER=amdgpu\nPCI_ID=1002:740F\nPCI_SLOT_NAME=0000:03:00.0\n")
    guest.write(f"{card}/mem_info_vram_total", f"{64 << 30}\n")
    guest.write(f"{card}/mem_info_vram_used", f"{1 << 30}\n")
    guest.run("dmesg --clear")
    options = ["--set=features.amdProcesses=true,hostNetwork=true"]
    options += ["--set=securityContext.appArmorProfile.type=RuntimeDefault"] * is_confined
    with agent_pod(
        guest, f"amd-{is_confined:d}", chart_pod(*options, VRAMSCOPE_PATH_SYSFS="/opt/test/amd")
    ) as pod:
        agent = pod.as_agent()
        report = agent.doctor()
        assert "CAP_SYS_PTRACE" not in report
        assert ("AppArmor" in report) == is_confined
        assert ('apparmor="DENIED"' in guest.run("dmesg")) == is_confined
        if not is_confined:
            wait("a count", lambda: agent.scrape().select("vramscope_gpu_processes", hw_vendor="AMD"))


def test_under_the_gpu_operator_the_agent_waits_for_the_toolkit(guest):
    guest.run(f"mkdir -p $(dirname {TOOLKIT_READY})")
    template = chart_pod("-f", PRESETS / "gpu-operator.yaml")
    with agent_pod(guest, "operator", template) as pod:
        wait(
            "the kubelet to miss the file",
            lambda: "toolkit-ready" in guest.run("journalctl -u kubelet -n 50"),
        )
        assert not guest.attempt("pgrep -f 'vramscope serv[e]'")[1]
        guest.run(f"touch {TOOLKIT_READY}")
        pod.as_agent()
