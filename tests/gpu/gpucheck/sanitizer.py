"""The step that has `vramscope report` read what compute-sanitizer says of known faults."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .context import JOBS, Context
from .machine import Machine
from .results import Failed, LeftOut, Outcome, Result, judged

SOURCE = JOBS / "faults.cu"


class Fault(NamedTuple):
    """A mode of faults.cu."""

    name: str
    flags: tuple[str, ...]
    # Words in the tool's text that show that it found the fault, whatever vramscope makes of it.
    words: str
    kind: str | None
    size: int | None = None


_MEMCHECK = ("--tool", "memcheck")
FAULTS = (
    Fault("clean", _MEMCHECK, "ERROR SUMMARY: 0 errors", None),
    Fault("overflow", (*_MEMCHECK, "--padding", "32"), "out of bounds", "BufferOverflow", 4),
    Fault("misaligned", _MEMCHECK, "misaligned", "MisalignedAccess", 4),
    Fault("leak", (*_MEMCHECK, "--leak-check", "full"), "Leaked ", "MemoryLeak", 4096),
    # Where the tool cannot attach to the device, every call hits some other error.
    Fault("api", _MEMCHECK, "Program hit cudaErrorInvalidValue", "CudaApiError"),
    Fault("race", ("--tool", "racecheck"), "Race reported", "DataRace"),
    Fault("uninitialized", ("--tool", "initcheck"), "Uninitialized ", "UninitializedRead", 4),
    Fault("barrier", ("--tool", "synccheck"), "Barrier error", "BarrierError"),
)


def read_logs(context: Context, machine: Machine) -> Iterator[Result]:
    target = machine.target
    nvcc, sanitizer = _tool("nvcc"), _tool("compute-sanitizer")
    context.output("sanitizer/version", sanitizer, "--version")
    program = context.folder / "faults"
    build = (nvcc, f"-arch=sm_{target.capability}", "-lineinfo", "-o", program, SOURCE)
    try:
        context.output("sanitizer/nvcc", *build)
        context.output("sanitizer/alone", program, "clean", **target.env)
    except Failed as failure:
        raise LeftOut(f"this CUDA toolkit cannot build a program that runs here: {failure}") from None
    (context.captures / "sanitizer").mkdir(exist_ok=True)
    for fault in FAULTS:
        check, name = f"compute-sanitizer: {fault.name}", f"sanitizer/{fault.name}"
        run = context.start(name, sanitizer, *fault.flags, program, fault.name, **target.env)
        run.finish()
        if fault.words not in run.stdout():
            yield Result(
                check, Outcome.INCONCLUSIVE, f"the tool did not say {fault.words!r}: {run.last_words()}"
            )
            continue
        logs = {"text": context.captures / f"{name}.stdout", "XML": context.captures / f"{name}.xml"}
        save = ("--xml", "--save", logs["XML"])
        context.start(
            f"{name}-xml", sanitizer, *fault.flags, *save, program, fault.name, **target.env
        ).finish()
        for form, log in logs.items():
            if not log.exists() or not log.stat().st_size:
                outcome = Outcome.INCONCLUSIVE if fault.kind else Outcome.LEFT_OUT
                yield Result(f"{check}, {form}", outcome, "the tool wrote no file")
                continue
            try:
                printed = context.output(
                    f"{name}-{form}-report", context.options.binary, "report", "--print", log
                )
                found = problems(
                    fault, [json.loads(line) for line in printed.splitlines()], marked_lines(fault)
                )
            except Failed as failure:
                found = [str(failure)]
            yield judged(f"{check}, {form}", found, f"read as {fault.kind or 'no error'}")


def _tool(name: str) -> str:
    """A toolkit's programs are often not on the PATH."""
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    found = shutil.which(name, path=os.pathsep.join([os.environ.get("PATH", ""), f"{toolkit}/bin"]))
    if found is None:
        raise LeftOut(f"{name} is neither on the PATH nor in {toolkit}/bin")
    return found


def marked_lines(fault: Fault) -> list[tuple[str, int]]:
    """Where the source says that a kernel makes this fault."""
    lines = enumerate(SOURCE.read_text().splitlines(), 1)
    return [(SOURCE.name, number) for number, line in lines if line.endswith(f"// fault: {fault.name}")]


def problems(fault: Fault, reports: list[dict[str, Any]], places: list[tuple[str, int]]) -> list[str]:
    """What is wrong with the reports that were made of one log."""
    if [report["tool"] for report in reports] != ["CudaMemcheck"]:
        return [f"the reports are of {[report['tool'] for report in reports]}, not one of CudaMemcheck"]
    [report] = reports
    details = report.get("details", {})
    entries = [*report["memory_errors"], *report["thread_errors"], *details.get("findings", [])]
    kinds = [entry.get("error_type") or entry["kind"] for entry in entries]
    found = ["the whole log is taken for truncated"] if details.get("truncated") else []
    if fault.kind is None:
        found += ["the clean run is taken for failed"] * bool(details.get("run_failed"))
        return found + [f"the clean run has an error of kind {kind}" for kind in kinds]
    # A fault in a kernel makes the calls after it fail too.
    found += [f"it has an error of kind {kind}" for kind in kinds if kind not in (fault.kind, "CudaApiError")]
    if fault.kind not in kinds:
        return [*found, f"it has no error of kind {fault.kind}"]
    entry = entries[kinds.index(fault.kind)]
    if fault.size is not None and entry.get("size") != fault.size:
        found.append(f"the size is {entry.get('size')}, not {fault.size}")
    stacks = entry.get("stack_traces") or [entry.get("stack_trace") or {"frames": []}]
    frames = [
        (Path(frame["file"] or "").name, frame["line"]) for stack in stacks for frame in stack["frames"]
    ]
    if places and not set(places) & set(frames):
        found.append(f"no frame is at {places[0][0]}:{places[0][1]}")
    return found
