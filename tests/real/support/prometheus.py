"""Samples, and the servers that store them: Prometheus and VictoriaMetrics."""

import subprocess
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import yaml
from prometheus_client.parser import text_string_to_metric_families

from support.http import request
from support.processes import Processes, eventually, free_port
from support.tools import tool


@dataclass
class Sample:
    name: str
    labels: dict[str, str]
    value: float


@dataclass
class Line:
    labels: dict[str, str]
    # By time.
    values: dict[float, float]


class Samples(list[Sample]):
    def select(self, name: str, /, **labels: object) -> "Samples":
        wanted = {label: str(value) for label, value in labels.items()}
        return Samples(s for s in self if s.name == name and wanted.items() <= s.labels.items())

    def value(self, name: str, /, **labels: object) -> float | None:
        """The value of the one matching series, or None if there is none."""
        found = self.select(name, **labels)
        assert len(found) <= 1, f"several series match: {found}"
        return found[0].value if found else None

    def names(self) -> set[str]:
        return {sample.name for sample in self}

    def series(self, without: Collection[str] = ()) -> dict[str, list[list[tuple[str, str]]]]:
        """Each name's label sets, in an order that can be compared."""
        found: dict[str, list[list[tuple[str, str]]]] = {}
        for sample in self:
            labels = sorted(item for item in sample.labels.items() if item[0] not in without)
            found.setdefault(sample.name, []).append(labels)
        return {name: sorted(label_sets) for name, label_sets in found.items()}


def parse_exposition(text: str) -> Samples:
    """Reads with Prometheus's own Python client, which adds `_total` to a counter that lacks it."""
    families = text_string_to_metric_families(text)
    return Samples(Sample(s.name, s.labels, s.value) for family in families for s in family.samples)


class QueryApi:
    port: int

    def api(self, route: str, **parameters: str) -> Any:
        """The `data` of an answer from /api/v1/ROUTE."""
        response = request(self.port, f"/api/v1/{route}?{urlencode(parameters)}")
        if response.status != 200:
            raise RuntimeError(f"{route} {parameters}: {response.text}")
        return response.json()["data"]

    def query(self, expression: str, at: float | None = None) -> Samples:
        """An instant query that gives a vector."""
        rows = self.api("query", query=expression, **({"time": str(at)} if at else {}))["result"]
        return Samples(
            Sample(r["metric"].pop("__name__", ""), r["metric"], float(r["value"][1])) for r in rows
        )

    def lines(self, expression: str, start: float, end: float, step: int) -> list[Line]:
        """A range query."""
        span = {"start": str(start), "end": str(end), "step": str(step)}
        return [
            Line(row["metric"], {time: float(value) for time, value in row["values"]})
            for row in self.api("query_range", query=expression, **span)["result"]
        ]

    def await_query(self, expression: str) -> Samples:
        """The first answer that is not empty."""
        return eventually(expression, lambda: self.query(expression))


class Prometheus(QueryApi):
    """Scrapes `ports` as the job `vramscope`; `job` adds to that job's configuration.

    It starts with the samples of `history`, which is in the OpenMetrics format, or with the
    blocks in the folder `data`.
    """

    def __init__(
        self,
        processes: Processes,
        ports: Sequence[int],
        rules: Sequence[Path] = (),
        history: str = "",
        data: Path | None = None,
        **job: object,
    ) -> None:
        self.port = free_port()
        data = data or processes.folder / f"prometheus-{self.port}"
        if history:
            (processes.folder / "history.txt").write_text(history)
            backfill = ["tsdb", "create-blocks-from", "openmetrics", "history.txt", data]
            subprocess.run(
                [tool("promtool"), *backfill], cwd=processes.folder, check=True, capture_output=True
            )
        targets = [{"targets": [f"127.0.0.1:{port}" for port in ports]}]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(file) for file in rules],
            "scrape_configs": [{"job_name": "vramscope", "static_configs": targets, **job}],
        }
        config_file = processes.folder / f"prometheus-{self.port}.yml"
        config_file.write_text(yaml.safe_dump(config))
        flags = [
            f"--config.file={config_file}",
            f"--storage.tsdb.path={data}",
            f"--web.listen-address=127.0.0.1:{self.port}",
        ]
        self.process = processes.start("prometheus", [tool("prometheus"), *flags])
        self.process.wait_until("Prometheus to start", lambda: request(self.port, "/-/ready").status == 200)


class VictoriaMetrics(QueryApi):
    """Takes OTLP metrics over HTTP at `otlp_endpoint`, and gives them Prometheus names."""

    def __init__(self, processes: Processes, *more_flags: str) -> None:
        self.port = free_port()
        self.otlp_endpoint = f"http://127.0.0.1:{self.port}/opentelemetry"
        flags = [
            f"-httpListenAddr=127.0.0.1:{self.port}",
            f"-storageDataPath=victoria-metrics-{self.port}",
            "-search.latencyOffset=0s",
            "-search.disableCache",
            "-opentelemetry.usePrometheusNaming",
            *more_flags,
        ]
        self.process = processes.start("victoria-metrics", [tool("victoria-metrics"), *flags])
        self.process.wait_until(
            "VictoriaMetrics to start", lambda: request(self.port, "/health").status == 200
        )

    def query(self, expression: str, at: float | None = None) -> Samples:
        request(self.port, "/internal/force_flush")
        return super().query(expression, at)
