"""The earlier build that idle CPU is compared with."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from bench.machine import ROOT, TOOLS

COMMIT = "c0748b0"


def binary() -> Path:
    """Builds it once, which takes minutes and needs the network."""
    if named := os.environ.get("VRAMSCOPE_BASELINE_BIN"):
        return Path(named)
    kept = TOOLS / f"vramscope-{COMMIT}"
    if not kept.exists():
        with tempfile.TemporaryDirectory() as folder:
            archive = subprocess.check_output(["git", "archive", COMMIT], cwd=ROOT)
            subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
            build = ["cargo", "build", "--release", "--locked", "--target-dir=target"]
            subprocess.run(build, cwd=folder, check=True)
            TOOLS.mkdir(parents=True, exist_ok=True)
            shutil.move(f"{folder}/target/release/vramscope", kept)
    return kept
