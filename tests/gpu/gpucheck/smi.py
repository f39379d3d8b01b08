"""Reads the output of `nvidia-smi -q -x` and `nvidia-smi -L`, in nvidia-smi's own terms."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Union
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

# Whether a KB is 1000 or 1024 bytes is not documented. The tolerance is wider than the difference.
_UNITS = {"": 1, "x": 1, "C": 1, "W": 1, "%": 0.01, "us": 1e-6, "MHz": 1e6, "MiB": 1 << 20, "KB/s": 1024}
_WORDS = {"Yes": 1, "No": 0, "Enabled": 1, "Disabled": 0, "Active": 1, "Not Active": 0}
# In place of a value, nvidia-smi prints NVML's words for the call's error.
_NO_VALUE = re.compile(
    r"N/A|.*(not supported|deprecated|error|unknown|lost|requires res|not found|blocked|insufficient"
    r"|invalid|timeout|mismatch|corrupted|no data|not (in )?ready|in use by|not loaded|initialized"
    r"|request issue).*",
    re.IGNORECASE,
)


class Span(NamedTuple):
    low: float
    high: float


@dataclass(frozen=True)
class Unavailable:
    """nvidia-smi says that there is no value, in these words."""

    words: str


@dataclass(frozen=True)
class Unstated:
    """nvidia-smi says nothing either way, for this reason."""

    reason: str


Number = Union[Span, Unavailable, Unstated]
Text = Union[str, Unavailable, Unstated]
# Takes a family, what is expected of one of its series, and that series' labels.
Add = Callable[..., None]
UNPRINTED = Unstated("this version of nvidia-smi does not print it for this GPU")
UNREADABLE = "which this check cannot read"


@dataclass
class Listed:
    """A GPU in `nvidia-smi -L`, with the profile and the UUID of each MIG device by its index."""

    index: str
    instances: dict[str, tuple[str, str]] = field(default_factory=dict)


class Process(NamedTuple):
    pid: str
    # The ids of the GPU instance and the compute instance.
    instance: tuple[str, str] | None
    kind: str
    memory: Number


def document(output: str) -> Element:
    found = re.search(r"<nvidia_smi_log>.*</nvidia_smi_log>", output, re.DOTALL)
    if not found:
        raise ValueError(f"nvidia-smi printed no XML: {output.strip()[:300]}")
    # These are command lines, which need not be valid XML, and nothing is compared with them.
    return ElementTree.fromstring(re.sub(r"(?s)<process_name>.*?</process_name>", "", found[0]))


def listing(output: str) -> dict[str, Listed]:
    """By UUID."""
    gpus: dict[str, Listed] = {}
    for line in output.splitlines():
        if gpu := re.match(r"GPU (\d+): .*\(UUID: (\S+)\)", line):
            current = gpus[gpu[2]] = Listed(gpu[1])
        elif gpus and (instance := re.match(r"\s+MIG (\S+)\s+Device\s+(\d+): \(UUID: (\S+)\)", line)):
            current.instances[instance[2]] = (instance[1], instance[3])
    return gpus


def text(element: Element, *paths: str) -> Text:
    """The first of the paths that is printed. A section that reads N/A stands for all that it would hold."""
    for path in paths:
        found = element
        for tag in path.split("/"):
            child = found.find(tag)
            if child is None:
                break
            found = child
        words = (found.text or "").strip()
        if _NO_VALUE.fullmatch(words):
            return Unavailable(words)
        if child is not None and words:
            return words
    return UNPRINTED


def number(element: Element, *paths: str) -> Number:
    """In base units. Words that are neither a value nor a known refusal are not taken for either."""
    words = text(element, *paths)
    if not isinstance(words, str):
        return words
    if words in _WORDS:
        return exactly(_WORDS[words])
    parts = re.fullmatch(r"P?(-?\d+(?:\.\d+)?) ?(\S*)", words)
    if not parts or parts[2] not in _UNITS:
        return unreadable(words)
    return exactly(float(parts[1]) * _UNITS[parts[2]])


def unreadable(words: str) -> Unstated:
    return Unstated(f"nvidia-smi printed {words!r}, {UNREADABLE}")


def exactly(value: float) -> Span:
    return Span(value, value)


def processes(gpu: Element) -> list[Process] | Unavailable | Unstated:
    """Each process once."""
    section = gpu.find("processes")
    if section is None:
        return UNPRINTED
    if isinstance(refusal := text(gpu, "processes"), Unavailable):
        return refusal
    found = {}
    for entry in section.findall("process_info"):
        pid, kind = entry.findtext("pid", ""), entry.findtext("type", "")
        outer, inner = text(entry, "gpu_instance_id"), text(entry, "compute_instance_id")
        instance = (outer, inner) if isinstance(outer, str) and isinstance(inner, str) else None
        found[pid, instance] = Process(pid, instance, kind, number(entry, "used_memory"))
    return list(found.values())
