"""The GPU series that the agent should export, worked out anew from nvidia-ml-py's readings.

Where NVML has two ways to a reading, this takes the plain function rather than the field.
"""

import time

import pynvml as nv
from nvml_fleet_readings import read_fleet_readings
from support import Sample

MIB = 1 << 20
ERROR_TYPES = ["corrected", "uncorrected"]
DIRECTIONS = ["transmit", "receive"]
ARCHITECTURES = {6: "turing", 7: "ampere", 8: "ada", 9: "hopper", 10: "blackwell"}
CLOCKS = {
    "graphics": nv.NVML_CLOCK_GRAPHICS,
    "sm": nv.NVML_CLOCK_SM,
    "memory": nv.NVML_CLOCK_MEM,
    "video": nv.NVML_CLOCK_VIDEO,
}
LIMITS = {
    ("gpu", "high.critical"): "SHUTDOWN",
    ("gpu", "throttled"): "SLOWDOWN",
    ("gpu", "high.degraded"): "GPU_MAX",
    ("memory", "high.degraded"): "MEM_MAX",
}
CLOCK_REASONS = {
    "idle": nv.nvmlClocksEventReasonGpuIdle,
    "application_clocks": nv.nvmlClocksEventReasonApplicationsClocksSetting,
    "power_cap": nv.nvmlClocksEventReasonSwPowerCap,
    "hw_slowdown": nv.nvmlClocksEventReasonHwSlowdown,
    "sync_boost": nv.nvmlClocksEventReasonSyncBoost,
    "sw_thermal": nv.nvmlClocksEventReasonSwThermalSlowdown,
    "hw_thermal": nv.nvmlClocksEventReasonHwThermalSlowdown,
    "power_brake": nv.nvmlClocksEventReasonHwPowerBrakeSlowdown,
    "display_clocks": nv.nvmlClocksEventReasonDisplayClockSetting,
    "other": ~0x1FF,
}
RECOVERY_ACTIONS = {
    nv.NVML_GPU_RECOVERY_ACTION_NONE: "none",
    nv.NVML_GPU_RECOVERY_ACTION_GPU_RESET: "reset",
    nv.NVML_GPU_RECOVERY_ACTION_NODE_REBOOT: "reboot",
    nv.NVML_GPU_RECOVERY_ACTION_DRAIN_P2P: "drain_p2p",
    nv.NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET: "drain_and_reset",
    nv.NVML_GPU_RECOVERY_ACTION_RECOVER_IMEX_DOMAIN: "recover_imex_domain",
    nv.NVML_GPU_RECOVERY_ACTION_BUS_RESET: "bus_reset",
    nv.NVML_GPU_RECOVERY_ACTION_SYSTEM_REBOOT: "system_reboot",
}
SLOWDOWNS = {"sw_thermal": "SW_THERM", "hw_thermal": "HW_THERM", "power_brake": "HW_POWER_BRAKE"}
ENGINES = {
    "graphics": "GRAPHICS",
    "sm": "SM",
    "tensor": "ANY_TENSOR",
    "dram": "DRAM_BW",
    "fp64": "FP64",
    "fp32": "FP32",
    "fp16": "FP16",
    "integer": "INTEGER",
}


def supported(function, *arguments):
    try:
        return function(*arguments)
    except (nv.NVMLError_NotSupported, nv.NVMLError_FunctionNotFound):
        return None


class Device:
    """A handle, and the samples made from it."""

    def __init__(self, handle, labels, samples):
        self.handle, self.labels, self.samples = handle, labels, samples

    def get(self, function, *arguments):
        return supported(getattr(nv, f"nvmlDeviceGet{function}"), self.handle, *arguments)

    def field(self, name, scope=0, shift=0):
        [field] = self.get("FieldValues", [(getattr(nv, f"NVML_FI_DEV_{name}") + shift, scope)])
        member = {
            nv.NVML_VALUE_TYPE_UNSIGNED_INT: "uiVal",
            nv.NVML_VALUE_TYPE_UNSIGNED_LONG_LONG: "ullVal",
            nv.NVML_VALUE_TYPE_SIGNED_INT: "siVal",
        }
        return None if field.nvmlReturn else getattr(field.value, member[field.valueType])

    def add(self, name, value, scale=1, **labels):
        if value is not None:
            labels = {label: str(text) for label, text in (self.labels | labels).items()}
            self.samples.append(
                Sample(name if name.startswith("hw_") else f"vramscope_{name}", labels, value * scale)
            )


def read_all():
    samples = []
    for index in range(nv.nvmlDeviceGetCount()):
        handle = nv.nvmlDeviceGetHandleByIndex(index)
        labels = {
            "device": index,
            "hw_id": nv.nvmlDeviceGetUUID(handle),
            "hw_model": nv.nvmlDeviceGetName(handle),
            "hw_vendor": "NVIDIA",
        }
        gpu = Device(handle, labels, samples)
        for read in (identity, memory, load, heat, power, throttling, damage, pcie, nvlink):
            read(gpu)
        read_fleet_readings(gpu)
        profile(gpu, "gpu", lambda sample, handle=handle: nv.nvmlGpmSampleGet(handle, sample))
        processes(gpu, instances(gpu))
    return samples


def identity(gpu):
    gpu.add("gpu_up", 1)
    gpu.add(
        "gpu_info",
        1,
        hw_driver_version=nv.nvmlSystemGetDriverVersion(),
        pci_bus_id=gpu.get("PciInfo").busIdLegacy.lower(),
        minor_number=gpu.get("MinorNumber"),
        architecture=ARCHITECTURES[gpu.get("Architecture")],
        memory_kind="dedicated" if gpu.get("MemoryInfo") else "unified",
    )
    licences = gpu.get("GridLicensableFeatures")
    if licences.isGridLicenseSupported:
        gpu.add("gpu_licensed", licences.gridLicensableFeatures[0].featureState)


def memory(gpu):
    if info := gpu.get("MemoryInfo", nv.nvmlMemory_v2):
        gpu.add("hw_gpu_memory_usage_bytes", info.used)
        gpu.add("hw_gpu_memory_limit_bytes", info.total)
        gpu.add("gpu_memory_free_bytes", info.free)
        gpu.add("gpu_memory_reserved_bytes", info.reserved)
        gpu.add("gpu_memory_peak_bytes", info.used)
    if bar1 := gpu.get("BAR1MemoryInfo"):
        gpu.add("gpu_bar1_usage_bytes", bar1.bar1Used)
        gpu.add("gpu_bar1_limit_bytes", bar1.bar1Total)


def load(gpu):
    if rates := gpu.get("UtilizationRates"):
        gpu.add("hw_gpu_utilization_ratio", rates.gpu, 0.01, hw_gpu_task="general")
        gpu.add("hw_gpu_utilization_ratio", gpu.get("EncoderUtilization")[0], 0.01, hw_gpu_task="encoder")
        gpu.add("hw_gpu_utilization_ratio", gpu.get("DecoderUtilization")[0], 0.01, hw_gpu_task="decoder")
        gpu.add("gpu_memory_busy_ratio", rates.memory, 0.01)
    for name, clock in CLOCKS.items():
        gpu.add("gpu_clock_hertz", gpu.get("ClockInfo", clock), 1e6, clock=name)
        gpu.add("gpu_clock_limit_hertz", gpu.get("MaxClockInfo", clock), 1e6, clock=name)
    gpu.add("gpu_performance_state", gpu.get("PerformanceState"))


def heat(gpu):
    core = gpu.get("TemperatureV", nv.NVML_TEMPERATURE_GPU) or gpu.get("Temperature", nv.NVML_TEMPERATURE_GPU)
    gpu.add("hw_temperature_celsius", core, hw_sensor_location="gpu")
    gpu.add("hw_temperature_celsius", gpu.field("MEMORY_TEMP"), hw_sensor_location="memory")
    gpu.add("gpu_temperature_margin_celsius", gpu.get("MarginTemperature"))
    for (sensor, kind), name in LIMITS.items():
        labels = {"hw_sensor_location": sensor, "hw_limit_type": kind}
        threshold = gpu.get("TemperatureThreshold", getattr(nv, f"NVML_TEMPERATURE_THRESHOLD_{name}"))
        gpu.add("hw_temperature_limit_celsius", threshold, **labels)
        gpu.add("gpu_temperature_margin_limit_celsius", gpu.field(f"TEMPERATURE_{name}_TLIMIT"), **labels)
    for fan in range(gpu.get("NumFans")):
        gpu.add("hw_fan_speed_ratio", gpu.get("FanSpeed_v2", fan), 0.01, fan=fan)


def power(gpu):
    gpu.add("hw_power_watts", gpu.get("PowerUsage"), 1e-3, hw_type="gpu")
    gpu.add("hw_energy_joules_total", gpu.get("TotalEnergyConsumption"), 1e-3, hw_type="gpu")
    gpu.add("gpu_power_limit_watts", gpu.get("EnforcedPowerLimit"), 1e-3)


def throttling(gpu):
    reasons = gpu.get("CurrentClocksEventReasons")
    for reason, bit in CLOCK_REASONS.items():
        gpu.add("gpu_clock_event_active", bool(reasons & bit), reason=reason)
    for reason in ("power", "thermal", "sync_boost", "board_limit", "low_utilization", "reliability"):
        status = gpu.get("ViolationStatus", getattr(nv, f"NVML_PERF_POLICY_{reason.upper()}"))
        gpu.add("gpu_throttled_seconds_total", status.violationTime, 1e-9, reason=reason)
    if nv.nvmlSystemGetDriverVersion() < "575":
        return
    # The bindings number these fields as drivers do from 580.82 on.
    shift = -18 if nv.nvmlSystemGetDriverVersion() < "580.82" else 0
    for reason, name in SLOWDOWNS.items():
        nanoseconds = gpu.field(f"CLOCKS_EVENT_REASON_{name}_SLOWDOWN", shift=shift)
        gpu.add("gpu_slowdown_seconds_total", nanoseconds, 1e-9, reason=reason)


def damage(gpu):
    if mode := gpu.get("EccMode"):
        gpu.add("gpu_ecc_enabled", mode[0])
    for kind, name in enumerate(ERROR_TYPES):
        volatile = gpu.get("TotalEccErrors", kind, nv.NVML_VOLATILE_ECC)
        gpu.add("hw_errors_total", volatile, hw_type="gpu", error_type=name)
        lifetime = gpu.get("TotalEccErrors", kind, nv.NVML_AGGREGATE_ECC)
        gpu.add("gpu_ecc_lifetime_errors_total", lifetime, error_type=name)
        if (pages := gpu.get("RetiredPages", kind)) is not None:
            gpu.add("gpu_retired_pages_total", len(pages), error_type=name)
    gpu.add("gpu_page_retirement_pending", gpu.get("RetiredPagesPendingStatus"))
    if rows := gpu.get("RemappedRows"):
        corrected, uncorrected, pending, failed = rows
        gpu.add("gpu_remapped_rows_total", corrected, error_type="corrected")
        gpu.add("gpu_remapped_rows_total", uncorrected, error_type="uncorrected")
        gpu.add("gpu_row_remap_pending", pending)
        gpu.add("gpu_row_remap_failed", failed)
    action = gpu.field("GET_GPU_RECOVERY_ACTION")
    gpu.add("gpu_recovery_needed", bool(action), action=RECOVERY_ACTIONS[action])


def pcie(gpu):
    gpu.add("gpu_pcie_generation", gpu.get("CurrPcieLinkGeneration"))
    gpu.add("gpu_pcie_max_generation", gpu.get("MaxPcieLinkGeneration"))
    gpu.add("gpu_pcie_lanes", gpu.get("CurrPcieLinkWidth"))
    gpu.add("gpu_pcie_max_lanes", gpu.get("MaxPcieLinkWidth"))
    gpu.add("gpu_pcie_replays_total", gpu.get("PcieReplayCounter"))
    for direction, way in zip(DIRECTIONS, ["TX", "RX"], strict=True):
        if not nv.nvmlGpmQueryDeviceSupport(gpu.handle).isSupportedDevice:
            rate = gpu.get("PcieThroughput", getattr(nv, f"NVML_PCIE_UTIL_{way}_BYTES"))
            gpu.add(
                "gpu_pcie_sampled_throughput_bytes_per_second", rate, 1024, network_io_direction=direction
            )


def nvlink(gpu):
    links = range(gpu.field("NVLINK_LINK_COUNT") or 0)
    if not links:
        return
    for link in links:
        gpu.add("gpu_nvlink_up", gpu.get("NvLinkState", link), link=link)

    def total(field):
        counts = [gpu.field(f"NVLINK_{field}", link) for link in links]
        return None if None in counts else sum(counts)

    if gpu.get("NvLinkVersion", 0) >= nv.NVML_NVLINK_VERSION_5_0:
        errors = {"recovery": total("COUNT_LINK_RECOVERY_EVENTS"), "receive": total("COUNT_RCV_ERRORS")}
        traffic = [total(f"COUNT_{way}_BYTES") for way in ("XMIT", "RCV")]
    else:
        errors = {}
        for name in ("crc_flit", "crc_data", "replay", "recovery"):
            counter = getattr(nv, f"NVML_NVLINK_ERROR_DL_{name.upper()}")
            errors[name] = sum(gpu.get("NvLinkErrorCounter", link, counter) for link in links)
        traffic = [1024 * total(f"THROUGHPUT_DATA_{way}") for way in ("TX", "RX")]
    for name, count in errors.items():
        gpu.add("gpu_nvlink_errors_total", count, error_type=name)
    for direction, size in zip(DIRECTIONS, traffic, strict=True):
        if size is not None:
            gpu.add("gpu_nvlink_io_bytes_total", size, network_io_direction=direction)
            # The scenario's clock stands still.
            gpu.add("gpu_nvlink_data_rate_bytes_per_second", 0, network_io_direction=direction)


def profile(device, prefix, take_sample):
    if not nv.nvmlGpmQueryDeviceSupport(device.handle).isSupportedDevice:
        return
    request = nv.c_nvmlGpmMetricsGet_t(nv.NVML_GPM_METRICS_GET_VERSION, 1)
    request.sample1 = take_sample(nv.nvmlGpmSampleAlloc())
    time.sleep(0.11)
    request.sample2 = take_sample(nv.nvmlGpmSampleAlloc())

    def metric(name):
        request.metrics[0].metricId = getattr(nv, f"NVML_GPM_METRIC_{name}")
        result = nv.nvmlGpmMetricsGet(request).metrics[0]
        return None if result.nvmlReturn else result.value

    for engine, name in ENGINES.items():
        device.add(f"{prefix}_activity_ratio", metric(f"{name}_UTIL"), 0.01, engine=engine)
    device.add(f"{prefix}_sm_occupancy_ratio", metric("SM_OCCUPANCY"), 0.01)
    for direction, way in zip(DIRECTIONS, ["TX", "RX"], strict=True):
        for bus, name in [("pcie", "PCIE"), ("nvlink", "NVLINK_TOTAL")]:
            rate = metric(f"{name}_{way}_PER_SEC")
            device.add(f"gpu_{bus}_throughput_bytes_per_second", rate, MIB, network_io_direction=direction)


def instances(gpu):
    """Reads the MIG instances, and gives them by their GPU instance's id."""
    if mode := gpu.get("MigMode"):
        gpu.add("gpu_mig_enabled", mode[0])
    found = {}
    for slot in range(gpu.get("MaxMigDeviceCount")):
        try:
            instance = Device(gpu.get("MigDeviceHandleByIndex", slot), {}, gpu.samples)
        except nv.NVMLError_NotFound:
            continue
        number = instance.get("GpuInstanceId")
        instance.labels = gpu.labels | {
            "mig_id": instance.get("UUID"),
            "mig_profile": instance.get("Name").split(" MIG ")[1],
            "mig_gpu_instance": number,
            "mig_compute_instance": instance.get("ComputeInstanceId"),
        }
        instance.add("mig_info", 1)
        instance.add("mig_processes", len(instance.get("ComputeRunningProcesses")))
        info = instance.get("MemoryInfo", nv.nvmlMemory_v2)
        for name, size in [
            ("usage", info.used),
            ("limit", info.total),
            ("free", info.free),
            ("reserved", info.reserved),
        ]:
            instance.add(f"mig_memory_{name}_bytes", size)
        profile(
            instance, "mig", lambda sample, number=number: nv.nvmlGpmMigSampleGet(gpu.handle, number, sample)
        )
        found[number] = instance
    return found


def processes(gpu, instances):
    lists = [gpu.get(f"{kind}RunningProcesses") for kind in ("Compute", "Graphics", "MPSCompute")]
    running = {process.pid: process for listed in lists for process in listed}
    try:
        active = gpu.get("ProcessUtilization", 0) or gpu.get("ProcessesUtilizationInfo", 0) or []
    except nv.NVMLError_NotFound:
        active = []

    for pid, process in running.items():
        place = instances.get(process.gpuInstanceId, gpu)
        place.add("process_gpu_memory_bytes", process.usedGpuMemory, process_pid=pid)
        if sample := next((s for s in active if s.pid == pid), None):
            for task, percent in [
                ("general", sample.smUtil),
                ("encoder", sample.encUtil),
                ("decoder", sample.decUtil),
            ]:
                place.add("process_gpu_utilization_ratio", percent, 0.01, process_pid=pid, hw_gpu_task=task)
            place.add("process_gpu_memory_busy_ratio", sample.memUtil, 0.01, process_pid=pid)

    gpu.add("gpu_processes", len(running))
    gpu.add("gpu_omitted_processes", 0)
    gpu.add("gpu_memory_omitted_bytes", 0)
    sizes = [process.usedGpuMemory for process in running.values()]
    if (info := gpu.get("MemoryInfo", nv.nvmlMemory_v2)) and None not in sizes:
        gpu.add("gpu_memory_unattributed_bytes", info.used - sum(sizes))
