"""Servers that start with samples from the past."""

import json
from collections.abc import Iterable

from support.http import request
from support.processes import Processes
from support.prometheus import Prometheus, QueryApi, VictoriaMetrics

BACKENDS = ("Prometheus", "VictoriaMetrics")

# Labels with `__name__`, a value and its time in seconds. Each series' samples must be in order.
Point = tuple[dict[str, str], float, float]


def text_line(labels: dict[str, str], value: float, timestamp: float) -> str:
    pairs = (
        f"{name}={json.dumps(text, ensure_ascii=False)}"
        for name, text in labels.items()
        if name != "__name__"
    )
    return f"{labels['__name__']}{{{','.join(pairs)}}} {value} {timestamp}\n"


def with_history(backend: str, processes: Processes, samples: Iterable[Point]) -> QueryApi:
    """None of the samples may be older than a day."""
    lines = [text_line(*sample) for sample in samples]
    if backend == "Prometheus":
        return Prometheus(processes, [], history="".join(lines) + "# EOF\n")
    server = VictoriaMetrics(processes)
    assert request(server.port, "/api/v1/import/prometheus", "".join(lines).encode()).status == 204
    server.await_query(f'sum(count_over_time({{__name__!=""}}[1d]) keep_metric_names) == {len(lines)}')
    return server
