"""What the tests against real components share. The fixtures are in conftest.py."""

from support.agent import Agent, Setup
from support.http import Response, request
from support.processes import TIMEOUT, Process, Processes, eventually, free_port
from support.prometheus import Prometheus, Sample, Samples, VictoriaMetrics, parse_exposition
from support.standin import Scenario, build_standin
from support.tools import FIXTURES, ROOT, TOOLS, clean_environment, tool, vramscope

__all__ = [
    "FIXTURES",
    "TIMEOUT",
    "ROOT",
    "TOOLS",
    "Agent",
    "Process",
    "Processes",
    "Prometheus",
    "Response",
    "Sample",
    "Samples",
    "Scenario",
    "Setup",
    "VictoriaMetrics",
    "build_standin",
    "clean_environment",
    "eventually",
    "free_port",
    "parse_exposition",
    "request",
    "tool",
    "vramscope",
]
