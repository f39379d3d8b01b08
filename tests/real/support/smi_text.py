"""Turns the text of `nvidia-smi -q` into the XML of `nvidia-smi -q -x`, for captures that have no XML."""

import re
from xml.etree.ElementTree import Element, SubElement, tostring

# Where the tag is not the label in lower case with underscores. A key may start with its parent's tag.
TAGS = {
    "GPU UUID": "uuid",
    "GPU PDI": "pdi",
    "Serial Number": "serial",
    "Platform Info": "platformInfo",
    "CliqueId": "cliqueId",
    "ClusterUUID": "clusterUuid",
    "mig_mode/Current": "current_mig",
    "ecc_mode/Current": "current_ecc",
    "Shared FB Memory Usage": "fb_memory_usage",
    "pci/Domain": "pci_domain",
    "pci/Bus": "pci_bus",
    "pci/Device": "pci_device",
    "Bus Id": "pci_bus_id",
    "GPU Link Info": "pci_gpu_link_info",
    "PCIe Generation": "pcie_gen",
    "pcie_gen/Max": "max_link_gen",
    "pcie_gen/Current": "current_link_gen",
    "Link Width": "link_widths",
    "link_widths/Max": "max_link_width",
    "link_widths/Current": "current_link_width",
    "Replays Since Reset": "replay_counter",
    "Tx Throughput": "tx_util",
    "Rx Throughput": "rx_util",
    "clocks_event_reasons/Idle": "gpu_idle",
    "Display Clock Setting": "display_clocks_setting",
    "SW Power Capping": "sw_power_cap",
    "clocks_event_reasons_counters/SW Thermal Slowdown": "sw_therm_slowdown",
    "clocks_event_reasons_counters/HW Thermal Slowdown": "hw_therm_slowdown",
    "HW Power Braking": "hw_power_brake",
    "utilization/GPU": "gpu_util",
    "utilization/Memory": "memory_util",
    "utilization/Encoder": "encoder_util",
    "utilization/Decoder": "decoder_util",
    "SRAM Uncorrectable SEC-DED": "sram_uncorrectable_secded",
    "Single Bit ECC": "multiple_single_bit_retirement",
    "Double Bit ECC": "double_bit_retirement",
    "Pending Page Blacklist": "pending_blacklist",
    "Correctable Error": "remapped_row_corr",
    "Uncorrectable Error": "remapped_row_unc",
    "remapped_rows/Pending": "remapped_row_pending",
    "Remapping Failure Occurred": "remapped_row_failure",
    "GPU Current Temp": "gpu_temp",
    "GPU T.Limit Temp": "gpu_temp_tlimit",
    "Memory Current Temp": "memory_temp",
    "GPU Shutdown Temp": "gpu_temp_max_threshold",
    "GPU Slowdown Temp": "gpu_temp_slow_threshold",
    "GPU Max Operating Temp": "gpu_temp_max_gpu_threshold",
    "Memory Max Operating Temp": "gpu_temp_max_mem_threshold",
    "GPU Shutdown T.Limit Temp": "gpu_temp_max_tlimit_threshold",
    "GPU Slowdown T.Limit Temp": "gpu_temp_slow_tlimit_threshold",
    "GPU Max Operating T.Limit Temp": "gpu_temp_max_gpu_tlimit_threshold",
    "Memory Max Operating T.Limit Temp": "gpu_temp_max_mem_tlimit_threshold",
    "Instantaneous Power Draw": "instant_power_draw",
    "Graphics": "graphics_clock",
    "SM": "sm_clock",
    "Memory": "mem_clock",
    "Video": "video_clock",
    "Process ID": "pid",
    "Name": "process_name",
    "Used GPU Memory": "used_memory",
}
PREFIXES = {
    "clocks_event_reasons": "clocks_event_reason_",
    "clocks_event_reasons_counters": "clocks_event_reasons_counters_",
}


def to_xml(text: str) -> str:
    root = Element("nvidia_smi_log")
    # The sections that are open, each with its indentation. What is indented under a value is its sibling.
    sections = [(-1, root)]
    for line in text.splitlines():
        if not line.strip() or line.startswith("="):
            continue
        depth = len(line) - len(line.lstrip())
        label, has_value, value = line.strip().partition(" :")
        label = label.strip()
        while sections[-1][0] >= depth:
            sections.pop()
        parent = sections[-1][1]
        if parent is root and not has_value:
            sections.append((depth, SubElement(root, "gpu", id=label.split()[1])))
            continue
        tag = TAGS.get(f"{parent.tag}/{label}") or TAGS.get(label) or re.sub(r"\W+", "_", label.lower())
        if tag == "mig_device":
            devices = parent.find("mig_devices")
            parent = SubElement(parent, "mig_devices") if devices is None else devices
        elif parent.tag == "processes":
            parent = SubElement(parent, "process_info") if tag == "gpu_instance_id" else parent[-1]
        element = SubElement(parent, PREFIXES.get(parent.tag, "") + tag)
        if has_value:
            element.text = value.strip()
        else:
            sections.append((depth, element))
    return tostring(root, encoding="unicode")
