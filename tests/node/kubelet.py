"""A kubelet without a control plane, and static pods made from the chart and its examples."""

import json
import subprocess
from typing import Any

import yaml
from guest import NODE, Guest
from node import DRIVER, Agent, Training, plug_in_gpus, wait
from support import ROOT, clean_environment, tool

Object = dict[str, Any]

CHART = ROOT / "helm/vramscope"
PRESETS = CHART / "presets"


def mount_from_node(spec: Object, path: str) -> None:
    name = path.strip("/").replace("/", "-")
    spec.setdefault("volumes", []).append({"name": name, "hostPath": {"path": path}})
    for container in spec["containers"]:
        container.setdefault("volumeMounts", []).append({"name": name, "mountPath": path, "readOnly": True})


def chart_pod(*options: object, **environment: str) -> Object:
    """The template of the chart's first DaemonSet, with the stand-in driver."""
    variables = [{"name": name, "value": value} for name, value in (DRIVER | environment).items()]
    command = [
        *(tool("node-kubernetes/bin/helm"), "template", "vramscope", CHART, "--namespace=vramscope"),
        *("--kube-version=1.34.0", "--set=image.repository=localhost/vramscope,image.tag=test"),
        # Emulation takes many times the CPU, and the kubelet would leave the agent too little.
        "--set=resources.requests.cpu=500m",
        *(f"--set-json=extraEnv={json.dumps(variables)}", *map(str, options)),
    ]
    text = subprocess.check_output(command, env=clean_environment() | {"KUBECONFIG": "/dev/null"}, text=True)
    daemon_set = next(found for found in yaml.safe_load_all(text) if found and found["kind"] == "DaemonSet")
    template = daemon_set["spec"]["template"]
    # A static pod can refer to no object of the API server, and no scheduler labels this node.
    for key in ("serviceAccountName", "runtimeClassName", "nodeSelector", "affinity"):
        template["spec"].pop(key, None)
    mount_from_node(template["spec"], "/opt/test")
    return template


def training_pod(training: Training, watched: bool, restart: str) -> Object:
    """The example Job's pod, with a limit on its memory."""
    template = yaml.safe_load((ROOT / "helm/examples/training-job.yaml").read_text())["spec"]["template"]
    spec = template["spec"]
    [container] = spec["containers"]
    launcher = container["command"][:-2] if watched else []
    container.update(image="localhost/train:test", command=launcher + training.command)
    container["env"] = [{"name": "PYTHONPATH", "value": "/opt/test/frameworks"}]
    container["resources"]["limits"]["memory"] = "100Mi"
    spec.update(restartPolicy=restart, terminationGracePeriodSeconds=1)
    mount_from_node(spec, "/usr")
    mount_from_node(spec, "/opt/test")
    return template


class Pod:
    def __init__(self, guest: Guest, namespace: str, name: str, template: Object) -> None:
        self.guest = guest
        # The kubelet adds the node's name to a static pod's.
        self.name = f"{name}-{NODE}"
        self._manifest = f"/etc/kubernetes/manifests/{name}.json"
        self._is_on_host_network = template["spec"].get("hostNetwork")
        metadata = template.get("metadata", {}) | {"namespace": namespace, "name": name}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
        guest.write(self._manifest, json.dumps(pod))
        self._uid = wait(f"the kubelet to take {self.name}", self._listed)["metadata"]["uid"]

    def _listed(self) -> Object:
        pods = json.loads(self.guest.run("curl -sSf localhost:10255/pods"))["items"] or []
        return next((pod for pod in pods if pod["metadata"]["name"] == self.name), {})

    def status(self) -> Object:
        """Empty once the kubelet no longer has the pod."""
        return self._listed().get("status", {})

    def container(self) -> Object:
        [status] = wait(f"{self.name} to have a container", lambda: self.status().get("containerStatuses"))
        return status

    def log_command(self) -> str:
        return f"cat /var/log/pods/*_{self._uid}/*/*.log"

    def has_cgroup(self) -> bool:
        return bool(
            self.guest.run(f"find /sys/fs/cgroup/kubepods.slice -maxdepth 2 -name '*pod{self._uid}.slice'")
        )

    def as_agent(self) -> Agent:
        wait(f"{self.name} to be ready", lambda: self.container()["ready"])
        container = self.container()["containerID"].removeprefix("containerd://")
        beside = f"ctr -n k8s.io tasks exec --exec-id doctor {container}"
        # Without a control plane, a pod on the host's network is given no address.
        address = "localhost" if self._is_on_host_network else self.status()["podIP"]
        agent = Agent(self.guest, address, self.log_command(), beside)
        agent.await_series("vramscope_gpu_up")
        return agent

    def remove(self) -> None:
        self.guest.run(f"rm -f {self._manifest}")
        wait(f"{self.name} to go", lambda: not self.status() and not self.has_cgroup())


def start_training(guest: Guest, name: str, watched: bool, restart: str = "Never") -> tuple[Pod, Training]:
    training = Training(guest, name)
    return Pod(guest, "ml", name, training_pod(training, watched, restart)), training


def kill_for_memory(agent: Agent, pod: Pod, training: Training, watched: bool) -> int:
    """Waits until the agent has traced the training to its pod, has it killed, and gives its pid."""
    pid = training.use_gpu()
    agent.await_series("vramscope_process_gpu_memory_bytes", process_pid=pid, k8s_pod_name=pod.name)
    agent.await_series("vramscope_workload_memory_limit_bytes", k8s_pod_name=pod.name)
    if watched:
        agent.await_series("vramscope_pool_active_bytes", k8s_pod_name=pod.name)
    training.leak_until_killed(pid)
    return pid


def start_kubelet(guest: Guest) -> None:
    plug_in_gpus(guest)
    guest.run(
        """install /opt/test/vramscope /usr/local/bin/
        modprobe -a overlay bridge veth br_netfilter
        mkdir -p /etc/kubernetes/manifests
        systemctl start containerd
        for image in /opt/test/images/*.tar; do ctr -n k8s.io images import $image; done
        systemctl start kubelet device-plugin
        until grep -qs nvidia.com/gpu /var/lib/kubelet/device-plugins/kubelet_internal_checkpoint; do
            sleep 1
        done"""
    )
