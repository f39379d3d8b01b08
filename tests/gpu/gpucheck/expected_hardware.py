"""The series of the board, the fabric, SRAM and repairs, worked out from nvidia-smi alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar
from xml.etree.ElementTree import Element

from .smi import UNPRINTED, Add, Number, Span, Text, Unavailable, Unstated, exactly, number, text, unreadable

Meaning = TypeVar("Meaning")

_FABRIC_STATES = {"Not Started": "not_started", "In Progress": "in_progress", "Completed": "registered"}
_FABRIC_HEALTH = {"Healthy": "healthy", "Unhealthy": "unhealthy", "Limited Capacity": "limited_capacity"}
_HOLDS = {"True": exactly(1), "False": exactly(0)}
_FABRIC_CONDITIONS = {
    "degraded_bandwidth": ("bandwidth", {"Degraded": exactly(1), "Full": exactly(0)}),
    "route_recovery": ("route_recovery_in_progress", _HOLDS),
    "route_unhealthy": ("route_unhealthy", _HOLDS),
    "access_timeout_recovery": ("access_timeout_recovery", _HOLDS),
    "no_partition": ("partition_assigned", {"False": exactly(1), "True": exactly(0)}),
}
_SRAM_PERIODS = {
    "vramscope_gpu_sram_errors_total": "volatile",
    "vramscope_gpu_sram_lifetime_errors_total": "aggregate",
}
_SRAM_ERRORS = {
    "corrected": "sram_correctable",
    "uncorrected_parity": "sram_uncorrectable_parity",
    "uncorrected_sec_ded": "sram_uncorrectable_secded",
}


def add_hardware(add: Add, gpu: Element, earlier: Sequence[Element]) -> None:
    """`earlier` are the GPUs that nvidia-smi lists before this one."""
    for part in (_board, _fabric, _fabric_health, _sram, _repairs):
        part(add, gpu)
    serial = text(gpu, "serial")
    is_counted = isinstance(serial, str) and any(
        text(other, "serial") == serial and isinstance(_module_power(other), Span) for other in earlier
    )
    power = Unavailable("an earlier GPU has the same module") if is_counted else _module_power(gpu)
    add("vramscope_gpu_module_power_watts", power)


def _meaning(words: Text, meanings: Mapping[str, Meaning]) -> Meaning | Unavailable | Unstated:
    return meanings.get(words, unreadable(words)) if isinstance(words, str) else words


def _board(add: Add, gpu: Element) -> None:
    labels = {
        "hw_serial_number": text(gpu, "serial"),
        "hw_firmware_version": text(gpu, "vbios_version"),
        "chassis_serial_number": text(gpu, "platformInfo/chassis_serial_number"),
        "chassis_slot": text(gpu, "platformInfo/slot_number"),
        "tray": text(gpu, "platformInfo/tray_index"),
        "module_id": text(gpu, "platformInfo/module_id"),
    }
    if gpu.findtext("platformInfo/chassis_serial_number") == "":
        labels["chassis_serial_number"] = Unavailable("empty")
    if not isinstance(text(gpu, "platformInfo/host_id"), str):
        labels["module_id"] = Unstated("nvidia-smi has it even where NVML has no platform information")
    for label, value in labels.items():
        add("vramscope_gpu_board_info", value, label=label)
    is_known = any(isinstance(value, str) for value in labels.values())
    add("vramscope_gpu_board_info", exactly(1) if is_known else labels["hw_firmware_version"])


def _module_power(gpu: Element) -> Number:
    return number(gpu, "module_power_readings/average_power_draw", "module_power_readings/power_draw")


def _add_state(add: Add, family: str, state: Text, good: str) -> None:
    add(family, exactly(state == good) if isinstance(state, str) else state)
    add(family, state, label="state")


def _fabric(add: Add, gpu: Element) -> None:
    state: Text = _meaning(text(gpu, "fabric/state"), _FABRIC_STATES)
    if state == "registered" and (status := text(gpu, "fabric/status")) != "Success":
        state = status if isinstance(status, Unstated) else "failed"
    _add_state(add, "vramscope_gpu_fabric_registered", state, "registered")

    cluster, clique = text(gpu, "fabric/clusterUuid"), text(gpu, "fabric/cliqueId")
    if isinstance(cluster, str):
        cluster = cluster.lower() if cluster.strip("0-") else Unavailable("all zeros")
    info: Number = exactly(1)
    if state != "registered":
        info = cluster = clique = Unavailable(state) if isinstance(state, str) else state
    add("vramscope_gpu_fabric_info", info)
    add("vramscope_gpu_fabric_info", cluster, label="cluster_uuid")
    add("vramscope_gpu_fabric_info", clique, label="clique_id")


def _fabric_health(add: Add, gpu: Element) -> None:
    summary: Text = _meaning(text(gpu, "fabric/health/summary"), _FABRIC_HEALTH)
    _add_state(add, "vramscope_gpu_fabric_healthy", summary, "healthy")
    family = "vramscope_gpu_fabric_condition"
    for reason, (tag, meanings) in _FABRIC_CONDITIONS.items():
        add(family, _meaning(text(gpu, f"fabric/health/{tag}"), meanings), reason=reason)
    # It names the mistake, in words that can look like an error of the call.
    mistake = gpu.findtext("fabric/health/incorrect_configuration", "").strip()
    others: dict[str, Number] = {"": UNPRINTED, "N/A": Unavailable("N/A"), "None": exactly(0)}
    add(family, others.get(mistake, exactly(1)), reason="incorrect_configuration")


def _sram(add: Add, gpu: Element) -> None:
    for family, period in _SRAM_PERIODS.items():
        counts = {kind: number(gpu, f"ecc_errors/{period}/{tag}") for kind, tag in _SRAM_ERRORS.items()}
        # Without the others, the corrected count is from an older call, which the agent does not make.
        if not isinstance(counts["uncorrected_parity"], Span):
            counts["corrected"] = counts["uncorrected_parity"]
        for kind, count in counts.items():
            add(family, count, error_type=kind)
    add("vramscope_gpu_sram_threshold_exceeded", number(gpu, "ecc_errors/aggregate/sram_threshold_exceeded"))


def _repairs(add: Add, gpu: Element) -> None:
    for part in ("channel", "tpc"):
        add("vramscope_gpu_repair_pending", number(gpu, f"ecc_errors/{part}_repair_pending"), part=part)
    add("vramscope_gpu_memory_unrepairable", number(gpu, "ecc_errors/unrepairable_memory"))
