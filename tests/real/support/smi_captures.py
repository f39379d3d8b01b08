"""The samples' nvidia-smi captures, and stand-in scenarios of the machines that they show.

This shares no code with tests/gpu, and converts no units but microseconds: a number goes into the
scenario with nvidia-smi's own unit, and reaches the agent in NVML's.
"""

import os
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, fromstring

import pytest

from support.smi_text import to_xml

UNSUPPORTED = "NOT_SUPPORTED"
ARCHITECTURES = {
    "Pascal": 4,
    "Turing": 6,
    "Ampere": 7,
    "Ada Lovelace": 8,
    "Hopper": 9,
    "Blackwell": 10,
    "Rubin": 13,
}
# Here and in the fabric's tables, the captures have only the words of a healthy GPU. The rest are guesses.
ACTIONS = {"None": 0, "Reset": 1, "Reboot": 2, "Drain P2P": 3, "Drain and Reset": 4}
ACTIONS |= {"Recover IMEX Domain": 5, "Bus Reset": 6, "System Reboot": 7}
FABRIC_STATES = {"N/A": 0, "Not Started": 1, "In Progress": 2, "Completed": 3}
FABRIC_SUMMARIES = {"N/A": 0, "Healthy": 1, "Unhealthy": 2, "Limited Capacity": 3}
# Where each part lies in the health mask, and the words for its values from 0.
FABRIC_MASK = {
    "bandwidth": (0, ["N/A", "Degraded", "Full"]),
    "route_recovery_in_progress": (2, ["N/A", "True", "False"]),
    "route_unhealthy": (4, ["N/A", "True", "False"]),
    "access_timeout_recovery": (6, ["N/A", "True", "False"]),
    "incorrect_configuration": (
        8,
        ["N/A", "None", "SysGuid", "Chassis", "Partition", "Insufficient NVLinks"],
    ),
    "partition_assigned": (12, ["N/A", "True", "False"]),
}
FLAGS = {"Yes": "1", "No": "0", "Enabled": "1", "Disabled": "0"}
# In the order of their bits.
REASONS = (
    "gpu_idle applications_clocks_setting sw_power_cap hw_slowdown sync_boost sw_thermal_slowdown "
    "hw_thermal_slowdown hw_power_brake_slowdown display_clocks_setting board_limit reliability"
).split()
MEMORY = {f"memory_{part}": f"fb_memory_usage/{part}" for part in ("total", "reserved", "used", "free")}
# The scenario's keys. Of several paths, the first that has a value counts.
KEYS = {
    **MEMORY,
    "minor": "minor_number",
    "mig": ".//current_mig",
    "bar1_total": "bar1_memory_usage/total",
    "bar1_used": "bar1_memory_usage/used",
    "utilization": ".//gpu_util",
    "memory_utilization": ".//memory_util",
    "encoder": ".//encoder_util",
    "decoder": ".//decoder_util",
    "temperature": ".//gpu_temp",
    "memory_temperature": ".//memory_temp",
    "shutdown_temperature": ".//gpu_temp_max_threshold",
    "slowdown_temperature": ".//gpu_temp_slow_threshold",
    "max_temperature": ".//gpu_temp_max_gpu_threshold",
    "max_memory_temperature": ".//gpu_temp_max_mem_threshold",
    "temperature_margin": ".//gpu_temp_tlimit",
    "shutdown_margin": ".//gpu_temp_max_tlimit_threshold",
    "slowdown_margin": ".//gpu_temp_slow_tlimit_threshold",
    "max_margin": ".//gpu_temp_max_gpu_tlimit_threshold",
    "max_memory_margin": ".//gpu_temp_max_mem_tlimit_threshold",
    "power": "gpu_power_readings/average_power_draw gpu_power_readings/instant_power_draw "
    "gpu_power_readings/power_draw power_readings/power_draw",
    "power_limit": "gpu_power_readings/current_power_limit .//enforced_power_limit",
    "module_power": "module_power_readings/average_power_draw module_power_readings/power_draw",
    "graphics_clock": "clocks/graphics_clock",
    "sm_clock": "clocks/sm_clock",
    "memory_clock": "clocks/mem_clock",
    "video_clock": "clocks/video_clock",
    "max_graphics_clock": "max_clocks/graphics_clock",
    "max_sm_clock": "max_clocks/sm_clock",
    "max_memory_clock": "max_clocks/mem_clock",
    "max_video_clock": "max_clocks/video_clock",
    "pstate": "performance_state",
    "power_violation": ".//clocks_event_reasons_counters_sw_power_cap",
    "sync_boost_violation": ".//clocks_event_reasons_counters_sync_boost",
    "sw_thermal_violation": ".//clocks_event_reasons_counters_sw_therm_slowdown",
    "hw_thermal_violation": ".//clocks_event_reasons_counters_hw_therm_slowdown",
    "power_brake_violation": ".//clocks_event_reasons_counters_hw_power_brake",
    "fan_speed": "fan_speed",
    "pcie_generation": ".//current_link_gen",
    "max_pcie_generation": ".//max_link_gen",
    "pcie_width": ".//current_link_width",
    "max_pcie_width": ".//max_link_width",
    "pcie_replays": ".//replay_counter",
    "pcie_tx": ".//tx_util",
    "pcie_rx": ".//rx_util",
    "ecc": ".//current_ecc",
    "remapped_correctable": ".//remapped_row_corr",
    "remapped_uncorrectable": ".//remapped_row_unc",
    "remap_pending": ".//remapped_row_pending",
    "remap_failed": ".//remapped_row_failure",
    "retired_single_bit": ".//multiple_single_bit_retirement/retired_count",
    "retired_double_bit": ".//double_bit_retirement/retired_count",
    "retired_pending": ".//pending_retirement .//pending_blacklist",
    "sram_corrected": ".//volatile/sram_correctable",
    "sram_parity": ".//volatile/sram_uncorrectable_parity",
    "sram_secded": ".//volatile/sram_uncorrectable_secded",
    "sram_corrected_lifetime": ".//aggregate/sram_correctable",
    "sram_parity_lifetime": ".//aggregate/sram_uncorrectable_parity",
    "sram_secded_lifetime": ".//aggregate/sram_uncorrectable_secded",
    "sram_threshold_exceeded": ".//sram_threshold_exceeded",
    "channel_repair_pending": ".//channel_repair_pending",
    "tpc_repair_pending": ".//tpc_repair_pending",
    "unrepairable_memory": ".//unrepairable_memory",
}
SPELLINGS = {
    r"([\d.]+) (MiB|W)": r"\1\2",
    r"P?(-?\d+)(?:x| C| %| MHz|)": r"\1",
    r"(\d+) us": r"\g<1>000",
    r"(\d+) KB/s": r"0+\1KiB/s",
}


class Capture(NamedTuple):
    """The output of `nvidia-smi -q -x` and of `nvidia-smi -L`."""

    xml: str
    listing: str


def samples() -> Path:
    """Skips the test if none are named. A folder that is named but lacks them makes it fail."""
    folder = os.environ.get("VRAMSCOPE_SAMPLES")
    if not folder:
        pytest.skip("it needs third-party captures, and VRAMSCOPE_SAMPLES does not name their folder")
    return Path(folder)


@cache
def captures() -> dict[str, Capture]:
    """By the file's name. A file of several commands gives two, such as h100-mig-idle and h100-mig-load."""
    found = {}
    for file in sorted((samples() / "nvidia-smi").iterdir()):
        text = file.read_text()
        if file.suffix == ".xml":
            found[file.stem] = Capture(text, listing_for(text))
            continue
        sections = re.findall(r"(?ms)^# (\w+) :: [^\n]*\n# \$ nvidia-smi (-q|-L)\n#+\n(.*?)^#{80}", text)
        [listing] = [output for _, flag, output in sections if flag == "-L"]
        for phase, flag, output in sections:
            if flag == "-q":
                name = file.name.split("__")[1].removeprefix("nvidia-")
                found[f"{name}-{phase}"] = Capture(to_xml(output), listing)
    return found


def listing_for(xml: str) -> str:
    """The XML has no profiles or UUIDs of MIG instances, so these are made up."""
    lines = []
    for index, gpu in enumerate(fromstring(xml).iter("gpu")):
        lines.append(f"GPU {index}: {gpu.findtext('product_name')} (UUID: {gpu.findtext('uuid')})")
        for slot, _ in enumerate(gpu.iter("mig_device")):
            lines.append(
                f"  MIG 1g.20gb     Device  {slot}: (UUID: MIG-{slot:08}-0000-0000-0000-{index:012})"
            )
    return "\n".join(lines) + "\n"


def scenario(capture: Capture) -> str:
    """What nvidia-smi does not show, such as NVLink, stays as the stand-in's H100 has it."""
    root = fromstring(capture.xml)
    lines = [f"driver version={root.findtext('driver_version')}"]
    instances = iter(re.findall(r"MIG (\S+) +Device +\d+: \(UUID: (\S+)\)", capture.listing))
    for index, gpu in enumerate(root.findall("gpu")):
        lines.append(f"gpu {index} {_settings(gpu, KEYS)} {' '.join(_derived(gpu))}")
        lines.append(f"gpu {index} {' '.join(_board(gpu) + _fabric(gpu))}")
        slots = {}
        for slot, device in enumerate(gpu.iter("mig_device")):
            (profile, uuid), (outer, inner) = next(instances), _ids(device)
            slots[outer, inner] = slot
            identity = f"profile={profile} uuid={uuid} gi={outer} ci={inner}"
            lines.append(f"mig {index} {slot} {identity} {_settings(device, MEMORY)}")
        for process in gpu.findall("processes/process_info"):
            kinds = {"C": "compute", "G": "graphics", "M": "mps"}
            lists = ",".join(kinds[kind] for kind in process.findtext("type", "").split("+"))
            memory = _value(process, "used_memory").replace(UNSUPPORTED, "-1")
            place = f"mig={slots[_ids(process)]}" if slots else ""
            lines.append(f"process {index} {process.findtext('pid')} memory={memory} lists={lists} {place}")
    return "\n".join(lines) + "\n"


def _ids(element: Element) -> tuple[str | None, str | None]:
    return element.findtext("gpu_instance_id"), element.findtext("compute_instance_id")


def _settings(element: Element, keys: dict[str, str]) -> str:
    return " ".join(f"{key}={_value(element, paths)}" for key, paths in keys.items())


def _value(element: Element, paths: str) -> str:
    texts = (element.findtext(path) for path in paths.split())
    text = next((text.strip() for text in texts if text and text != "N/A"), "N/A")
    for pattern, spelling in SPELLINGS.items():
        if found := re.fullmatch(pattern, text):
            return found.expand(spelling)
    return {**FLAGS, "N/A": UNSUPPORTED, "Insufficient Permissions": "NO_PERMISSION"}[text]


def _board(gpu: Element) -> list[str]:
    texts = {"serial": "serial", "vbios": "vbios_version", "chassis_serial": ".//chassis_serial_number"}
    settings = [
        f'{key}="{gpu.findtext(path, "N/A").replace("N/A", UNSUPPORTED)}"' for key, path in texts.items()
    ]
    for key, tag in {"chassis_slot": "slot_number", "tray": "tray_index", "module_id": "module_id"}.items():
        settings.append(f"{key}={gpu.findtext(f'platformInfo/{tag}', 'N/A').replace('N/A', '255')}")
    return [*settings, "host_id=1 peer_type=1"]


def _fabric(gpu: Element) -> list[str]:
    def words(path: str) -> str:
        return gpu.findtext(f"fabric/{path}", "N/A")

    if words("state") == "N/A":
        return ["fabric_state=0"]
    mask = sum(values.index(words(f"health/{tag}")) << shift for tag, (shift, values) in FABRIC_MASK.items())
    return [
        f"fabric_state={FABRIC_STATES[words('state')]}",
        f"fabric_status={0 if words('status') == 'Success' else 'UNKNOWN'}",
        f"fabric_clique={words('cliqueId')}",
        f"fabric_cluster={words('clusterUuid')}",
        f"fabric_health={mask}",
        f"fabric_summary={FABRIC_SUMMARIES[words('health/summary')]}",
    ]


def _derived(gpu: Element) -> list[str]:
    architecture = ARCHITECTURES.get(gpu.findtext("product_architecture", ""), UNSUPPORTED)
    reasons = {
        re.sub(r"clocks_\w+?_reason_", "", one.tag): one.text for one in gpu.iter() if "_reason_" in one.tag
    }
    bits = sum(1 << REASONS.index(reason) for reason, state in reasons.items() if state == "Active")
    settings = [
        f'name="{gpu.findtext("product_name")}"',
        f"uuid={gpu.findtext('uuid')}",
        f"pci={gpu.findtext('.//pci_domain')}:{gpu.findtext('.//pci_bus')}:{gpu.findtext('.//pci_device')}",
        f"architecture={architecture}",
        f"gpm={int(architecture in (9, 10, 13))}",
        f"fans={0 if gpu.findtext('fan_speed') == 'N/A' else 2}",
        f"clock_reasons={bits if reasons.get('gpu_idle', 'N/A') != 'N/A' else UNSUPPORTED}",
        f"recovery_action={ACTIONS.get(gpu.findtext('gpu_recovery_action', ''), UNSUPPORTED)}",
    ]
    # A driver before 510 has no such figure, and the stand-in's older call adds it to what is used.
    settings += ["memory_reserved=0"] * (gpu.find(MEMORY["memory_reserved"]) is None)
    for period, suffix in (("volatile", ""), ("aggregate", "_lifetime")):
        for key, mark, old in (
            ("corrected", "_correctable", "single"),
            ("uncorrected", "_uncorrectable", "double"),
        ):
            parts = [one for one in gpu.findall(f"ecc_errors/{period}/*") if mark in one.tag]
            parts += gpu.findall(f"ecc_errors/{period}/{old}_bit/total")
            counts = [int(one.text) for one in parts if one.text and one.text.isdigit()]
            settings.append(f"ecc_{key}{suffix}={sum(counts) if counts else UNSUPPORTED}")
    return settings
