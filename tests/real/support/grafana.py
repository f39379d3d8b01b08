"""The dashboards, and their queries as Grafana would send them."""

import json
import re
from typing import Any

from support.tools import ROOT

BOARDS = {path.stem: json.loads(path.read_text()) for path in sorted((ROOT / "dashboards").glob("*.json"))}

# What a Prometheus data source has unless it is told otherwise.
DEFAULT_SCRAPE_INTERVAL = "15s"


def variables(board: str) -> dict[str, Any]:
    return {each["name"]: each for each in BOARDS[board]["templating"]["list"] if each["type"] == "query"}


def filled(board: str, expression: str, **chosen: str) -> str:
    """With All, or else every value, for each variable that is not chosen."""
    values = {name: variable.get("allValue", ".+") for name, variable in variables(board).items()}
    boxes = (each for each in BOARDS[board]["templating"]["list"] if each["type"] == "textbox")
    values |= {box["name"]: box["current"]["value"] for box in boxes}
    values |= {"__rate_interval": "1m", "__interval": "15s", "__range": "3h"} | chosen
    values["__interval_ms"] = str(1000 * seconds(values["__interval"]))
    values["__range_s"] = str(seconds(values["__range"]))
    return re.sub(r"\$([a-z_]\w*)", lambda variable: values[variable[1]], expression)


def panels(board: str) -> list[dict[str, Any]]:
    """Those that have queries."""
    return [panel for panel in BOARDS[board]["panels"] if panel["type"] not in ("row", "text")]


def annotations(board: str) -> dict[str, Any]:
    return {each["name"]: each for each in BOARDS[board]["annotations"].get("list", [])}


def query(board: str, title: str, column: int = 0, **chosen: str) -> str:
    [panel] = (each for each in panels(board) if each["title"] == title)
    return filled(board, panel["targets"][column]["expr"], **chosen)


def seconds(duration: str) -> int:
    return int(duration[:-1]) * {"s": 1, "m": 60, "h": 3600}[duration[-1]]


def step(panel: dict[str, Any]) -> str:
    """Grafana's `$__interval` at its shortest."""
    return panel.get("interval") or DEFAULT_SCRAPE_INTERVAL


def rate_interval(panel: dict[str, Any], target: dict[str, Any]) -> str:
    """Grafana's `$__rate_interval` at its shortest, which is for a short time range on a wide screen."""
    scrape = seconds(target.get("interval") or DEFAULT_SCRAPE_INTERVAL)
    return f"{max(seconds(step(panel)) + scrape, 4 * scrape)}s"
