"""Times each NVML call that the agent makes, on every GPU: nvml_calls.py LIBRARY SECONDS."""

from __future__ import annotations

import ctypes
import struct
import sys
import time
from collections import defaultdict
from ctypes import Array, byref, c_char, c_uint, c_ulonglong, c_void_p

import dialogue
import nvml_fields

# From nvml.h.
INVALID_ARGUMENT, NOT_SUPPORTED, FUNCTION_NOT_FOUND = 2, 3, 13
XID_EVENTS = 8
GPM_METRICS = (1, 2, 3, 4, 5, 10, 11, 12, 13, 20, 21, 60, 61)
GPM_SPAN_SECONDS = 0.11

MOST_ROUNDS = 20
LIST_ENTRIES = 1024
# Larger than any structure, and than any list of that many entries.
BUFFER_BYTES = 1 << 16

# These take a device and write one value or structure.
GETTERS = """
    Architecture BAR1MemoryInfo CurrPcieLinkGeneration CurrPcieLinkWidth CurrentClocksEventReasons
    CurrentClocksThrottleReasons EnforcedPowerLimit GridLicensableFeatures_v4 MaxPcieLinkGeneration
    MaxPcieLinkWidth MemoryInfo MinorNumber PciInfo_v3 PcieReplayCounter PerformanceState PowerUsage
    TotalEnergyConsumption UtilizationRates GpuFabricInfo UnrepairableMemoryFlag_v1
""".split()
# These take a device and one of so many choices.
CHOICES = {
    "ClockInfo": 4,
    "MaxClockInfo": 4,
    "PcieThroughput": 2,
    "Temperature": 1,
    "TemperatureThreshold": 4,
}
# These take a structure that starts with its size and version. The agent tries them in this order.
VERSIONED = {
    "MemoryInfo_v2": [40 | 2 << 24],
    "TemperatureV": [12 | 1 << 24],
    "MarginTemperature": [8 | 1 << 24],
    "GpuFabricInfoV": [40 | 3 << 24, 36 | 2 << 24],
    "SramEccErrorStatus": [104 | 1 << 24],
    "RepairStatus": [12 | 1 << 24],
    "PlatformInfo": [44 | 2 << 24, 44 | 1 << 24],
}
PROCESSES_UTILIZATION_VERSION = 24 | 1 << 24
PROCESS_LISTS = [
    f"{kind}RunningProcesses_v{version}"
    for kind in ("Compute", "Graphics", "MPSCompute")
    for version in (2, 3)
]


def buffer(start: bytes = b"") -> Array[c_char]:
    return ctypes.create_string_buffer(start, BUFFER_BYTES)


class Timer:
    def __init__(self, library: str) -> None:
        self._library = ctypes.CDLL(library)
        self.seconds: defaultdict[str, list[float]] = defaultdict(list)
        self.codes: defaultdict[str, list[int]] = defaultdict(list)

    def call(self, function: str, *arguments: object, note: str = "", may_refuse: bool = False) -> bool:
        """With `may_refuse`, an invalid argument is the driver's way to say that it has no such thing."""
        name = f"{function} {note}".strip()
        dialogue.tell(calling=name)
        pointer = getattr(self._library, function, None)
        began = time.perf_counter()
        code = pointer(*arguments) if pointer else FUNCTION_NOT_FOUND
        self.seconds[name].append(time.perf_counter() - began)
        self.codes[name].append(NOT_SUPPORTED if may_refuse and code == INVALID_ARGUMENT else code)
        return code == 0

    def number(self, function: str, *arguments: object, note: str = "") -> int:
        """0 if the call fails."""
        value = c_uint()
        return value.value if self.call(function, *arguments, byref(value), note=note) else 0

    def handle(self, function: str, *arguments: object) -> c_void_p | None:
        value = c_void_p()
        return value if self.call(function, *arguments, byref(value)) else None

    def field(self, device: c_void_p, name: str, driver_version: str) -> int:
        """Gives the value's low 32 bits, or 0 if it has none."""
        request = nvml_fields.request(name, driver_version)
        if request is None:
            return 0
        entry = buffer(struct.pack("II", *request))
        answered = self.call("nvmlDeviceGetFieldValues", device, 1, entry, note=name, may_refuse=True)
        code, value = struct.unpack_from("II", entry, 28)
        if answered and code:
            self.codes[f"nvmlDeviceGetFieldValues {name}"][-1] = (
                NOT_SUPPORTED if code == INVALID_ARGUMENT else code
            )
        return int(value) if answered and not code else 0


def read_shared(timer: Timer, device: c_void_p, note: str = "") -> None:
    """What the agent asks of both a GPU and a MIG instance."""
    for name in ("Name", "UUID"):
        timer.call(f"nvmlDeviceGet{name}", device, buffer(), 96, note=note)
    for name in PROCESS_LISTS:
        timer.call(f"nvmlDeviceGet{name}", device, byref(c_uint(LIST_ENTRIES)), buffer(), note=note)


def read_gpu(timer: Timer, device: c_void_p, driver_version: str) -> None:
    read_shared(timer, device)
    for name in GETTERS:
        timer.call(f"nvmlDeviceGet{name}", device, buffer())
    for name, count in CHOICES.items():
        for choice in range(count):
            timer.call(f"nvmlDeviceGet{name}", device, choice, buffer(), may_refuse=True)
    for name, versions in VERSIONED.items():
        for version in versions:
            if timer.call(f"nvmlDeviceGet{name}", device, buffer(struct.pack("I", version))):
                break
    for name in ("Serial", "VbiosVersion"):
        timer.call(f"nvmlDeviceGet{name}", device, buffer(), 96)
    for name in ("EncoderUtilization", "DecoderUtilization"):
        timer.call(f"nvmlDeviceGet{name}", device, buffer(), buffer())
    for fan in range(timer.number("nvmlDeviceGetNumFans", device)):
        timer.call("nvmlDeviceGetFanSpeed_v2", device, fan, buffer())
    fields = {name: timer.field(device, name, driver_version) for name in nvml_fields.FIELDS}
    for link in range(min(fields["NVLINK_LINK_COUNT"], 64)):
        timer.call("nvmlDeviceGetNvLinkState", device, link, buffer(), may_refuse=True)
    read_process_utilization(timer, device)


def read_process_utilization(timer: Timer, device: c_void_p) -> None:
    since, entries = int((time.time() - 1) * 1e6), buffer()
    count = byref(c_uint(LIST_ENTRIES))
    timer.call("nvmlDeviceGetProcessUtilization", device, entries, count, c_ulonglong(since))
    request = struct.pack(
        "IIQP", PROCESSES_UTILIZATION_VERSION, LIST_ENTRIES, since, ctypes.addressof(entries)
    )
    timer.call("nvmlDeviceGetProcessesUtilizationInfo", device, buffer(request))


def read_instances(timer: Timer, device: c_void_p) -> set[int]:
    """Gives the ids of the GPU instances."""
    mode, ids = c_uint(), set[int]()
    if not timer.call("nvmlDeviceGetMigMode", device, byref(mode), buffer()) or not mode.value:
        return ids
    for slot in range(timer.number("nvmlDeviceGetMaxMigDeviceCount", device)):
        if instance := timer.handle("nvmlDeviceGetMigDeviceHandleByIndex", device, slot):
            read_shared(timer, instance, note="of an instance")
            memory = buffer(struct.pack("I", *VERSIONED["MemoryInfo_v2"]))
            timer.call("nvmlDeviceGetMemoryInfo_v2", instance, memory, note="of an instance")
            timer.number("nvmlDeviceGetComputeInstanceId", instance)
            ids.add(outer := timer.number("nvmlDeviceGetGpuInstanceId", instance))
            if gpu_instance := timer.handle("nvmlDeviceGetGpuInstanceById", device, outer):
                timer.call("nvmlGpuInstanceGetInfo", gpu_instance, buffer())
    return ids


def read_profiles(timer: Timer, subjects: list[tuple[c_void_p, int | None]]) -> None:
    """Each subject is a GPU, and the id of a GPU instance or None for all of it."""

    def sample(device: c_void_p, instance: int | None) -> tuple[c_void_p | None, bool]:
        taken = timer.handle("nvmlGpmSampleAlloc")
        if taken and instance is None:
            return taken, timer.call("nvmlGpmSampleGet", device, taken)
        return taken, bool(taken) and timer.call("nvmlGpmMigSampleGet", device, instance, taken)

    earlier = [sample(*subject) for subject in subjects]
    time.sleep(GPM_SPAN_SECONDS if subjects else 0)
    for subject, (first, has_first) in zip(subjects, earlier):
        second, has_second = sample(*subject)
        if first and second and has_first and has_second:
            request = struct.pack("IIPP", 1, len(GPM_METRICS), first.value, second.value)
            request += b"".join(struct.pack("IIdPPP", metric, 0, 0, 0, 0, 0) for metric in GPM_METRICS)
            timer.call("nvmlGpmMetricsGet", buffer(request))
        for taken in filter(None, (first, second)):
            timer.call("nvmlGpmSampleFree", taken)


def read_all(timer: Timer, events: c_void_p | None, is_first: bool) -> None:
    version = buffer()
    timer.call("nvmlSystemGetDriverVersion", version, 80)
    subjects: list[tuple[c_void_p, int | None]] = []
    for index in range(timer.number("nvmlDeviceGetCount_v2")):
        if device := timer.handle("nvmlDeviceGetHandleByIndex_v2", index):
            read_gpu(timer, device, version.value.decode())
            instances = read_instances(timer, device)
            support = (c_uint * 2)(1, 0)
            if timer.call("nvmlGpmQueryDeviceSupport", device, support) and support[1]:
                subjects += [(device, instance) for instance in (None, *instances)]
            if events and is_first:
                timer.call("nvmlDeviceRegisterEvents", device, c_ulonglong(XID_EVENTS), events)
    read_profiles(timer, subjects)
    if events:
        timer.call("nvmlEventSetWait_v2", events, buffer(), 0, may_refuse=True)


def main(library: str, seconds: float) -> None:
    timer = Timer(library)
    if not timer.call("nvmlInit_v2"):
        sys.exit(f"nvmlInit_v2 gave error {timer.codes['nvmlInit_v2'].pop()}")
    events, until = timer.handle("nvmlEventSetCreate"), time.monotonic() + seconds
    for number in range(MOST_ROUNDS):
        read_all(timer, events, is_first=number == 0)
        if time.monotonic() > until:
            break
    calls = [
        {"name": name, "seconds": [round(one, 7) for one in times], "codes": sorted(set(timer.codes[name]))}
        for name, times in timer.seconds.items()
    ]
    dialogue.tell(calls=calls)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
