"""What the steps found, and its table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import Enum
from typing import NamedTuple


class Outcome(Enum):
    PASSED = "passed"
    FAILED = "FAILED"
    INCONCLUSIVE = "inconclusive"
    LEFT_OUT = "left out"


class Result(NamedTuple):
    check: str
    outcome: Outcome
    detail: str


class LeftOut(Exception):
    """The step cannot be done on this machine, for the reason given."""


class Inconclusive(Exception):
    """The step should have been possible, and was not, for the reason given."""


class Failed(Exception):
    """The step cannot go on, for the reason given."""


def judged(check: str, problems: Sequence[str], success: str) -> Result:
    if problems:
        more = f"; and {len(problems) - 6} more" if len(problems) > 6 else ""
        return Result(check, Outcome.FAILED, "; ".join(problems[:6]) + more)
    return Result(check, Outcome.PASSED, success)


def exit_status(results: Sequence[Result]) -> int:
    outcomes = {result.outcome for result in results}
    if Outcome.FAILED in outcomes:
        return 1
    return 3 if Outcome.INCONCLUSIVE in outcomes or Outcome.PASSED not in outcomes else 0


def summary(results: Sequence[Result]) -> str:
    counts = Counter(result.outcome for result in results)
    return ", ".join(f"{counts[outcome]} {outcome.value.lower()}" for outcome in Outcome)


def table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """In Markdown."""

    def line(cells: Sequence[object]) -> str:
        return "| " + " | ".join(" ".join(str(cell).split()).replace("|", "\\|") for cell in cells) + " |\n"

    return line(heading) + "|---" * len(heading) + "|\n" + "".join(map(line, rows))
