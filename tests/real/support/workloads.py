"""Pods as a kubelet and a kernel show them to the agent."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from zlib import crc32

import grpc

GIB = 1 << 30


def gpu_uuid(index: int) -> str:
    return f"GPU-{index:08}-0000-0000-0000-000000000000"


def mig_uuid(index: int, slot: int) -> str:
    return f"MIG-{index:08}-{slot:04}-0000-0000-000000000000"


def write(path: Path, text: str) -> None:
    """Replaces the file in one step, since the agent may be reading it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}")
    draft.write_text(text)
    draft.replace(path)


def stall_file(seconds: float) -> str:
    line = f"avg10={min(seconds, 30):.2f} avg60=0.00 avg300=0.00 total={seconds * 1e6:.0f}\n"
    return f"some {line}full {line}"


def write_host(folder: Path, oom_kills: int = 0, stalled_seconds: float = 0) -> None:
    write(folder / "proc/vmstat", f"pgfault 900\npgmajfault 9\npswpin 3\npswpout 5\noom_kill {oom_kills}\n")
    for resource, seconds in (("cpu", 1.2), ("memory", stalled_seconds), ("io", 0.3)):
        write(folder / f"proc/pressure/{resource}", stall_file(seconds))


def write_process(folder: Path, pid: int, name: str, cgroup: str) -> None:
    write(folder / f"proc/{pid}/comm", f"{name}\n")
    write(folder / f"proc/{pid}/cgroup", f"0::{cgroup}\n")


def slurm_cgroup(job: int) -> str:
    return f"/system.slice/slurmstepd.scope/job_{job}/step_0/user/task_0"


@dataclass
class Pod:
    """It has one container, `main`. `devices` are the kubelet's ids; `programs` has names by pid."""

    namespace: str
    name: str
    devices: Sequence[str]
    programs: Mapping[int, str] = field(default_factory=dict)

    def _ids(self) -> tuple[str, str, str]:
        """The pod's UID, and its container's id and cgroup."""
        number = crc32(self.name.encode())
        uid, container = f"{number:08x}-aaaa-bbbb-cccc-dddddddddddd", f"{number:064x}"
        return uid, container, f"/kubepods/burstable/pod{uid}/{container}"

    def count_a_kill(self, folder: Path) -> None:
        write(folder / f"sys/fs/cgroup{self._ids()[2]}/memory.events", "oom_kill 1\n")

    def write(self, folder: Path) -> None:
        uid, container, cgroup = self._ids()
        (folder / f"pods/{self.namespace}_{self.name}_{uid}/main").mkdir(parents=True)
        write(folder / f"containers/{self.name}_{self.namespace}_main-{container}.log", "")
        for name, text in {
            "memory.current": f"{30 * GIB}\n",
            "memory.max": f"{32 * GIB}\n",
            "memory.stat": f"inactive_file {6 * GIB}\n",
            "memory.events": "oom_kill 0\n",
            "memory.pressure": stall_file(1),
        }.items():
            write(folder / f"sys/fs/cgroup{cgroup}/{name}", text)
        for pid, program in self.programs.items():
            write_process(folder, pid, program, cgroup)

    def resources(self) -> bytes:
        """The pod-resources API's PodResources."""
        devices = message((1, "nvidia.com/gpu"), *((2, device) for device in self.devices))
        return message((1, self.name), (2, self.namespace), (3, message((1, "main"), (2, devices))))


def message(*fields: tuple[int, str | bytes]) -> bytes:
    """A protobuf message of length-delimited fields."""
    encoded = bytearray()
    for number, content in fields:
        content = content.encode() if isinstance(content, str) else content
        encoded.append(number << 3 | 2)
        length = len(content)
        while length >= 0x80:
            encoded.append(length & 0x7F | 0x80)
            length >>= 7
        encoded += bytes([length]) + content
    return bytes(encoded)


@contextmanager
def kubelet(folder: Path, pods: Sequence[Pod]) -> Iterator[None]:
    """Writes the pods' files, and lists them through gRPC's own server."""
    for pod in pods:
        pod.write(folder)
    reply = message(*((1, pod.resources()) for pod in pods))
    methods = {"List": grpc.unary_unary_rpc_method_handler(lambda *_: reply)}
    service = grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)
    server = grpc.server(ThreadPoolExecutor(1), [service])
    server.add_insecure_port(f"unix:{folder}/kubelet.sock")
    server.start()
    try:
        yield
    finally:
        server.stop(None).wait()
