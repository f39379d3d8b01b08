"""Finds out what this machine has, and which GPU the jobs use."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element

from . import smi
from .context import Context
from .families import MIB
from .results import Failed, Inconclusive, LeftOut

# The kernel gives the first PID namespace this inode on every machine.
_HOST_PID_NAMESPACE = 0xEFFFFFFC
# More than an idle GPU has in use, and less than a CUDA context takes.
_IDLE_BYTES = 200 * MIB


@dataclass
class Target:
    """The GPU or MIG instance that the jobs use."""

    # The environment in which it is CUDA's only device.
    env: dict[str, str]
    # Of the whole GPU.
    uuid: str
    index: str
    # The ids of the GPU instance and the compute instance.
    instance: tuple[str, str] | None
    total_bytes: int
    capability: str
    # Whether it shares the host's memory, and whether it admits only one process.
    integrated: bool
    exclusive: bool
    # How nvidia-smi shows that somebody else uses it.
    other_users: str | None


class Machine:
    """What the steps `nvidia-smi`, `CUDA` and `PyTorch` found. A later step that needs more is left out."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.host_pids = has_host_pids("/proc/self/ns/pid")
        self._survey: tuple[str, Element] | None = None
        self._target: Target | None = None
        self.has_torch = False

    @property
    def listing(self) -> str:
        if self._survey is None:
            raise LeftOut("nvidia-smi does not work")
        return self._survey[0]

    @property
    def target(self) -> Target:
        if self._target is None:
            raise LeftOut("CUDA cannot be used")
        return self._target

    def require_torch(self) -> None:
        if not self.has_torch:
            raise LeftOut("it needs a PyTorch that can use the GPU")

    def query(self, name: str) -> str:
        """Runs `nvidia-smi -q -x`. Its status is not 0 after a mere warning, such as a corrupt infoROM."""
        child = self._context.start(name, "nvidia-smi", "-q", "-x")
        child.finish()
        if "</nvidia_smi_log>" not in child.stdout():
            raise Failed(f"nvidia-smi printed no XML: {child.last_words()}")
        return child.stdout()

    def survey(self) -> str:
        root = smi.document(self.query("machine/nvidia-smi.xml"))
        child = self._context.start("machine/nvidia-smi-L", "nvidia-smi", "-L")
        child.finish()
        if not smi.listing(child.stdout()):
            raise Failed(f"nvidia-smi lists no GPU: {child.last_words()}")
        self._survey = (child.stdout(), root)
        models = [gpu.findtext("product_name", "") for gpu in root.findall("gpu")]
        counted = ", ".join(f"{models.count(model)} x {model}" for model in dict.fromkeys(models))
        namespace = "the host's PID namespace" if self.host_pids else "a PID namespace of its own"
        user = "root" if os.geteuid() == 0 else "not root"
        return f"{counted}; driver {smi.text(root, 'driver_version', 'kmd_version')}; {user}, in {namespace}"

    def find_target(self) -> str:
        if self._survey is None:
            raise LeftOut("nvidia-smi does not work")
        env = {"CUDA_VISIBLE_DEVICES": visible_device(self._context.env, self._context.options.gpu)}
        job = self._context.start(
            "machine/cuda", *self._context.plain_job("driver_job.py", "describe"), **env
        )
        device = job.listen("CUDA named its device")
        if "absent" in device:
            raise Inconclusive(device["absent"])
        target = self._target = locate(device, env, *self._survey)
        place = f"GPU {target.index}" + (f", GPU instance {target.instance[0]}" if target.instance else "")
        return f"the jobs use {place} ({device['name']}, {target.total_bytes // MIB} MiB)"

    def find_torch(self) -> str:
        command = self._context.framework_job("torch_probe.py")
        found = self._context.start("machine/pytorch", *command, **self.target.env).listen("PyTorch started")
        if "absent" in found:
            raise LeftOut(found["absent"])
        self.has_torch = True
        return f"PyTorch {found['version']} on Python {found['python']}"


def has_host_pids(namespace: str) -> bool:
    """A kernel that is built without PID namespaces has no such file. `run` then assumes nothing either."""
    try:
        return os.stat(namespace).st_ino == _HOST_PID_NAMESPACE
    except OSError:
        return False


def visible_device(env: dict[str, str], ordinal: int) -> str:
    """The value of CUDA_VISIBLE_DEVICES that leaves only this one of the devices that are visible now."""
    if "CUDA_VISIBLE_DEVICES" not in env:
        return str(ordinal)
    entries = [entry.strip() for entry in env["CUDA_VISIBLE_DEVICES"].split(",") if entry.strip()]
    if ordinal >= len(entries):
        raise Inconclusive(f"CUDA_VISIBLE_DEVICES has no device {ordinal}")
    return entries[ordinal]


def locate(device: dict[str, Any], env: dict[str, str], listing: str, root: Element) -> Target:
    """Matches CUDA's device with nvidia-smi's by UUID, since the two number them differently."""
    for uuid, listed in smi.listing(listing).items():
        gpu = next(gpu for gpu in root.findall("gpu") if gpu.findtext("uuid") == uuid)
        places = [(uuid, gpu)] * (not listed.instances)
        for element in gpu.findall("mig_devices/mig_device"):
            places.append((listed.instances[element.findtext("index", "")][1], element))
        for name, place in places:
            if name.lower().endswith(device["uuid"]):
                ids = (place.findtext("gpu_instance_id", ""), place.findtext("compute_instance_id", ""))
                instance = None if place is gpu else ids
                return Target(
                    env,
                    uuid,
                    listed.index,
                    instance,
                    total_bytes=device["total_bytes"],
                    capability=device["capability"],
                    integrated=device["integrated"],
                    exclusive=device["exclusive"],
                    other_users=_other_users(gpu, place, instance),
                )
    raise Failed(f"nvidia-smi -L lists no device with CUDA's UUID {device['uuid']}")


def _other_users(gpu: Element, place: Element, instance: tuple[str, str] | None) -> str | None:
    """A desktop's graphics processes do not count. A container sees only the memory of others."""
    listed = smi.processes(gpu)
    processes = [
        process
        for process in (listed if isinstance(listed, list) else [])
        if instance is None or process.instance and process.instance[0] == instance[0]
    ]
    if computing := [process.pid for process in processes if "G" not in process.kind]:
        return f"process {computing[0]} computes on the GPU"
    used, total = (smi.number(place, f"fb_memory_usage/{part}") for part in ("used", "total"))
    if not isinstance(used, smi.Span) or not isinstance(total, smi.Span):
        return "nvidia-smi does not tell how much of the GPU is in use"
    held = sum(process.memory.low for process in processes if isinstance(process.memory, smi.Span))
    if used.low - held > _IDLE_BYTES or used.low > total.low / 8:
        return f"others hold {used.low / MIB:.0f} MiB of the GPU"
    return None
