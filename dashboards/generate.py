"""Writes the dashboards and the rules, here and in the chart. With --check, only compares."""

import argparse
import json
import sys
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from source import agent, alerts, fleet, node, recording, usage, workload

HERE = Path(__file__).resolve().parent
CHART = HERE.parent / "helm/vramscope/files"


def files() -> dict[Path, str]:
    rules = {"alerts.yaml": alerts.rules_file(), "recording-rules.yaml": recording.rules_file()}
    wanted = {folder / name: text for name, text in rules.items() for folder in (HERE, CHART)}
    for board in (fleet.board(), usage.board(), node.board(), workload.board(), agent.board()):
        text = json.dumps(board.build(), cls=JSONEncoder, indent=2) + "\n"
        for folder in (HERE, CHART / "dashboards"):
            wanted[folder / f"{board.name}.json"] = text
    return wanted


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if a file is not as it would be written")
    wanted = files()
    stale = [path for path, text in wanted.items() if not path.exists() or path.read_text() != text]
    if parser.parse_args().check:
        for path in stale:
            print(f"{path} differs from its source: run dashboards/generate.py", file=sys.stderr)
        return 1 if stale else 0
    for path in stale:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(wanted[path])
    return 0


if __name__ == "__main__":
    sys.exit(main())
