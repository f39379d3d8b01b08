"""The readings that Hopper and Blackwell add to those of nvml_readings.py, whose `Device` each takes."""

import ctypes
import uuid

import pynvml as nv

NO_PLACE = 255
PLATFORM_MEMBERS = {
    nv.c_nvmlPlatformInfo_v2_t: ("chassisSerialNumber", "slotNumber", "trayIndex", "moduleId"),
    nv.c_nvmlPlatformInfo_v1_t: ("rackGuid", "chassisPhysicalSlotNumber", "computeSlotIndex", "moduleId"),
}
FABRIC_STATES = {
    nv.NVML_GPU_FABRIC_STATE_NOT_STARTED: "not_started",
    nv.NVML_GPU_FABRIC_STATE_IN_PROGRESS: "in_progress",
    nv.NVML_GPU_FABRIC_STATE_COMPLETED: "registered",
}
# Each condition's name in the health mask, and that of its value when all is well.
FABRIC_CONDITIONS = {
    "degraded_bandwidth": ("DEGRADED_BW", "FALSE"),
    "route_recovery": ("ROUTE_RECOVERY", "FALSE"),
    "route_unhealthy": ("ROUTE_UNHEALTHY", "FALSE"),
    "access_timeout_recovery": ("ACCESS_TIMEOUT_RECOVERY", "FALSE"),
    "incorrect_configuration": ("INCORRECT_CONFIGURATION", "NONE"),
    "no_partition": ("PARTITION_ASSIGNED", "TRUE"),
}
SRAM_ERRORS = {"corrected": "Cor", "uncorrected_parity": "UncParity", "uncorrected_sec_ded": "UncSecDed"}
PCIE_ERRORS = {"correctable": "CORRECTABLE_ERRORS", "non_fatal": "NON_FATAL_ERROR", "fatal": "FATAL_ERROR"}


def read_fleet_readings(gpu):
    for read in (board, module_power, fabric, sram, repairs, pcie_errors, link_quality, chip_to_chip):
        read(gpu)


def filled(gpu, function, structure):
    """None if this GPU or driver does not fill such a structure."""
    answer = structure()
    try:
        return None if gpu.get(function, ctypes.byref(answer)) is None else answer
    except nv.NVMLError_ArgumentVersionMismatch:
        return None


def board(gpu):
    labels = {"hw_serial_number": gpu.get("Serial"), "hw_firmware_version": gpu.get("VbiosVersion")}
    for structure, (chassis, *numbers) in PLATFORM_MEMBERS.items():
        if info := filled(gpu, "PlatformInfo", structure):
            labels["chassis_serial_number"] = getattr(info, chassis)
            # The bindings decode these bytes as text, which fails for 255.
            for label, member in zip(("chassis_slot", "tray", "module_id"), numbers, strict=True):
                labels[label] = bytes(info)[getattr(structure, member).offset]
            break
    known = {name: value for name, value in labels.items() if value not in (None, "", NO_PLACE)}
    gpu.add("gpu_board_info", 1, **known)


def module_power(gpu):
    earlier = [sample.labels for sample in gpu.samples if sample.name == "vramscope_gpu_board_info"][:-1]
    serial = gpu.get("Serial")
    if serial is None or serial not in [labels.get("hw_serial_number") for labels in earlier]:
        gpu.add("gpu_module_power_watts", gpu.field("POWER_AVERAGE", nv.NVML_POWER_SCOPE_MODULE), 1e-3)


def fabric(gpu):
    info = (
        filled(gpu, "GpuFabricInfoV", nv.c_nvmlGpuFabricInfo_v3_t)
        or filled(gpu, "GpuFabricInfoV", nv.c_nvmlGpuFabricInfo_v2_t)
        or filled(gpu, "GpuFabricInfo", nv.c_nvmlGpuFabricInfo_t)
    )
    if not info or info.state == nv.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED:
        return
    state = FABRIC_STATES[info.state]
    if state == "registered" and info.status != nv.NVML_SUCCESS:
        state = "failed"
    gpu.add("gpu_fabric_registered", state == "registered", state=state)
    if state == "registered":
        cluster = uuid.UUID(bytes=bytes(info.clusterUuid))
        labels = {"cluster_uuid": cluster} if cluster.int else {}
        gpu.add("gpu_fabric_info", 1, clique_id=info.cliqueId, **labels)
    for health in ("healthy", "unhealthy", "limited_capacity"):
        if getattr(info, "healthSummary", None) == fabric_constant(f"SUMMARY_{health.upper()}"):
            gpu.add("gpu_fabric_healthy", health == "healthy", state=health)
    for reason, (name, well) in FABRIC_CONDITIONS.items():
        shifted = getattr(info, "healthMask", 0) >> fabric_constant(f"MASK_SHIFT_{name}")
        value = shifted & fabric_constant(f"MASK_WIDTH_{name}")
        if value != fabric_constant(f"MASK_{name}_NOT_SUPPORTED"):
            gpu.add("gpu_fabric_condition", value != fabric_constant(f"MASK_{name}_{well}"), reason=reason)


def fabric_constant(name):
    return getattr(nv, f"NVML_GPU_FABRIC_HEALTH_{name}")


def sram(gpu):
    if status := filled(gpu, "SramEccErrorStatus", nv.c_nvmlEccSramErrorStatus_v1_t):
        for kind, member in SRAM_ERRORS.items():
            gpu.add("gpu_sram_errors_total", getattr(status, f"volatile{member}"), error_type=kind)
            gpu.add("gpu_sram_lifetime_errors_total", getattr(status, f"aggregate{member}"), error_type=kind)
        gpu.add("gpu_sram_threshold_exceeded", status.bThresholdExceeded)


def repairs(gpu):
    if pending := gpu.get("RepairStatus"):
        for part, flag in zip(("channel", "tpc"), pending, strict=True):
            gpu.add("gpu_repair_pending", flag, part=part)
    # The bindings' wrapper puts a version before the flag, which nvml.h does not have.
    flag = ctypes.c_uint()
    if nv.nvmlLib.nvmlDeviceGetUnrepairableMemoryFlag_v1(gpu.handle, ctypes.byref(flag)) == nv.NVML_SUCCESS:
        gpu.add("gpu_memory_unrepairable", flag.value)


def pcie_errors(gpu):
    for kind, name in PCIE_ERRORS.items():
        gpu.add("gpu_pcie_errors_total", gpu.field(f"PCIE_COUNT_{name}"), error_type=kind)


def link_quality(gpu):
    for link in range(gpu.field("NVLINK_LINK_COUNT") or 0):
        for outcome, name in [("succeeded", "SUCCESSFUL"), ("failed", "FAILED")]:
            count = gpu.field(f"NVLINK_COUNT_LINK_RECOVERY_{name}_EVENTS", link)
            gpu.add("gpu_nvlink_recoveries_total", count, link=link, outcome=outcome)
        for kind in ("effective", "symbol"):
            if (code := gpu.field(f"NVLINK_COUNT_{kind.upper()}_BER", link)) is not None:
                # The layout is that of nvml.h. DCGM takes 15e-255 for no errors.
                rate = 0 if code == 0xFFF else (code >> 8 & 0xF) * 10.0 ** -(code & 0xFF)
                gpu.add("gpu_nvlink_bit_error_ratio", rate, link=link, error_type=kind)


def chip_to_chip(gpu):
    for link in range(gpu.field("C2C_LINK_COUNT") or 0):
        gpu.add("gpu_c2c_up", gpu.field("C2C_LINK_GET_STATUS", link), link=link)
