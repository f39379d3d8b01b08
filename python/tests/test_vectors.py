"""The test vectors that the Rust library's tests read too."""

import json
from pathlib import Path
from typing import Any

import pytest
from vramscope import _records
from vramscope._model import Layout, Reading

VECTORS = json.loads((Path(__file__).parents[2] / "tests/fixtures/allocator-vectors.json").read_text())


@pytest.mark.parametrize("case", VECTORS["pressure"])
def test_pressure(case: dict[str, Any]) -> None:
    reading = Reading(0, case["used"], reach=case["total"])
    record = _records.pressure(reading, (_records.Rate(), _records.Rate()), None)
    assert record is not None
    assert record["pressure_level"] == case["level"]
    assert record["available_memory_ratio"] == pytest.approx(case["available"])


@pytest.mark.parametrize("case", VECTORS["fragmentation"])
def test_fragmentation(case: dict[str, Any]) -> None:
    layout = Layout(0, case["total"], case["used"], case["requested"], case["largest_free"])
    record = _records.fragmentation(layout)
    assert record["external_fragmentation"] == pytest.approx(case["external"])
    assert record["internal_fragmentation"] == pytest.approx(case["internal"])


def test_rate() -> None:
    rate = _records.Rate()
    for case in VECTORS["rate"]:
        assert rate.update(case["total"], case["second"]) == pytest.approx(case["from_totals"]), case


def test_swap() -> None:
    meter = _records.SwapMeter()
    for case in VECTORS["swap"]:
        assert meter.update(case["used"]) == case["change"], case
