"""Reads the Prometheus text format."""

from __future__ import annotations

import re
from typing import NamedTuple

_LINE = re.compile(r"(\w+)(?:\{(.*)\})? (\S+)")
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


class Series(NamedTuple):
    family: str
    labels: dict[str, str]
    value: float


def parse(text: str) -> list[Series]:
    found = []
    for line in text.split("\n"):
        if not line or line.startswith("#"):
            continue
        parts = _LINE.fullmatch(line)
        if not parts:
            raise ValueError(f"not a line of an exposition: {line[:200]}")
        labels = {name: _unescape(value) for name, value in _LABEL.findall(parts[2] or "")}
        found.append(Series(parts[1], labels, float(parts[3])))
    return found


def _unescape(text: str) -> str:
    return re.sub(r"\\(.)", lambda escape: "\n" if escape[1] == "n" else escape[1], text)
