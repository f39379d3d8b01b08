"""What every step is given: the options, the clock, the folders, and the means to start programs."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

from .processes import Child, Clock
from .results import Failed

JOBS = Path(__file__).resolve().parents[1] / "jobs"

# With these the agent would push to a collector, or a framework would allocate in another way.
_CLEARED = (
    "VRAMSCOPE_",
    "OTEL_",
    "XLA_PYTHON_CLIENT_",
    "XLA_CLIENT_",
    "PYTHONSAFEPATH",
    "TF_GPU_ALLOCATOR",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
)
_KEPT = ("VRAMSCOPE_NVML_LIBRARY", "VRAMSCOPE_PATH_PROCFS", "VRAMSCOPE_PATH_SYSFS")


@dataclass
class Options:
    binary: Path
    output: Path
    python: str
    gpu: int
    fill: bool
    only: list[str]
    time_limit: float
    interval: float
    pairs: int


@dataclass
class Context:
    options: Options
    # A private folder. Only what is under `captures` goes into the archive.
    folder: Path
    clock: Clock = field(default_factory=Clock)
    children: list[Child] = field(default_factory=list)
    # Sections of the report, by their headings.
    sections: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.captures = self.folder / "captures"
        self.captures.mkdir()
        self.env = {
            name: value
            for name, value in os.environ.items()
            if name in _KEPT or not name.startswith(_CLEARED)
        }
        self.env.update(TMPDIR=str(self.folder), PYTHONDONTWRITEBYTECODE="1", NO_COLOR="1", COLUMNS="120")

    def start(self, name: str, *command: object, **env: str) -> Child:
        """Its output becomes the captures NAME.stdout and NAME.stderr."""
        child = Child(command, self.captures / name, {**self.env, **env}, self.clock)
        self.children.append(child)
        return child

    def output(self, name: str, *command: object, **env: str) -> str:
        """Runs a program to its end, which must be a success."""
        child = self.start(name, *command, **env)
        if status := child.finish():
            raise Failed(f"{Path(str(command[0])).name} ended with status {status}: {child.last_words()}")
        return child.stdout()

    def keep(self, name: str, text: str) -> None:
        path = self.captures / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")

    def plain_job(self, script: str, *arguments: object) -> list[object]:
        """The command line of a job that needs only the standard library."""
        return [sys.executable, JOBS / script, *arguments]

    def framework_job(self, script: str, *arguments: object) -> list[object]:
        return [self.options.python, JOBS / script, *arguments]
