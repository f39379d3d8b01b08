"""The compute-sanitizer step of tests/gpu/run. Without a GPU the real tool starts, but finds nothing."""

import json
from pathlib import Path

import pytest
from support import Setup, tool
from support.gpu_check import StandinMachine, build_libcuda
from support.smi_captures import captures, samples

# isort: split
from gpucheck.sanitizer import FAULTS, Fault, marked_lines, problems

BY_NAME = {fault.name: fault for fault in FAULTS}
THREAD = "    by thread (0,0,0) in block (0,0,0)"
# Made up, in the forms that the tool's manual describes. LINE is where the source marks the fault.
LOGS = {
    "overflow": [
        "Invalid __global__ write of size 4 bytes",
        "    at write_at(int *, int)+0x50 in faults.cu:LINE",
        THREAD,
        "    Access to 0x7f0000001000 is out of bounds",
        "    and is 1 bytes after the nearest allocation at 0x7f0000000000 of size 4,096 bytes",
    ],
    # The check must notice that this one is in the wrong place, and the next of the wrong size.
    "misaligned": [
        "Invalid __global__ write of size 4 bytes",
        "    at write_between(char *, int)+0x50 in faults.cu:999",
        THREAD,
        "    Access to 0x7f0000000001 is misaligned",
    ],
    "leak": ["Leaked 16 bytes at 0x7f0000000000"],
    "api": [
        'Program hit cudaErrorInvalidValue (error 1) due to "invalid argument" on CUDA API call to cudaFree.'
    ],
    "race": [
        "Error: Race reported between Write access at share(int *)+0x40 in faults.cu:LINE",
        "    and Read access at share(int *)+0x70 in faults.cu:1 [4 hazards]",
    ],
    "uninitialized": [
        "Uninitialized __global__ memory read of size 4 bytes",
        "    at increment(int *)+0x30 in faults.cu:LINE",
        THREAD,
        "    Address 0x7f0000000000",
    ],
    "barrier": [
        "Barrier error detected. Invalid arguments.",
        "    at __syncwarp(unsigned int)+0x90 in sm_30_intrinsics.hpp:110",
        THREAD,
        "        Device Frame: synchronise(int *, unsigned int, unsigned int)+0x80 in faults.cu:LINE",
    ],
    "clean": [],
}
OVERFLOW_XML = """<record><kind>Precise</kind><what><text>Invalid __global__ write of size 4 bytes</text>
<size>4</size><error>out of bounds</error></what>
<where><func>write_at(int *, int)</func><path>faults.cu</path><line>LINE</line></where></record>"""
# It prints the log of the fault that its last argument names, and saves XML where there is some.
SANITIZER = """#!/bin/sh
for word; do [ "$previous" = --save ] && saved=$word; previous=$word; done
[ -z "$saved" ] || cp "$0-$word.xml" "$saved"
[ "$word" = --version ] || cat "$0-$word.txt"
"""
# It builds a program that does nothing.
NVCC = '#!/bin/sh\nwhile [ "$1" != -o ]; do shift; done\ncp /bin/true "$2"\n'


@pytest.fixture
def machine(setup: Setup, standin: Path) -> StandinMachine:
    capture = captures()["l40s-idle"]
    return StandinMachine(setup, standin, build_libcuda(setup.folder), capture, capture)


def test_the_step_tells_right_readings_from_wrong_ones(machine: StandinMachine) -> None:
    machine.add_program("nvcc", NVCC)
    machine.add_program("compute-sanitizer", SANITIZER)
    for name, lines in LOGS.items():
        line = next((str(number) for _, number in marked_lines(BY_NAME[name])), "")
        summary = "ERROR SUMMARY: 1 error" if lines else "ERROR SUMMARY: 0 errors"
        summary = "RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)" if name == "race" else summary
        text = "".join(f"========= {words}\n" for words in ["COMPUTE-SANITIZER", *lines, "", summary])
        (machine.programs / f"compute-sanitizer-{name}.txt").write_text(text.replace("LINE", line))
        if name in ("overflow", "clean", "race"):
            record = OVERFLOW_XML.replace("LINE", line) * (name != "clean")
            xml = f'<?xml version="1.0"?>\n<ComputeSanitizerOutput>\n{record}</ComputeSanitizerOutput>\n'
            (machine.programs / f"compute-sanitizer-{name}.xml").write_text(xml)
    assert machine.run("--only", "sanitizer") == 1

    def having(outcome: str) -> set[str]:
        return {check.split(": ")[1] for check in machine.having(outcome) if "sanitizer: " in check}

    assert having("FAILED") == {"misaligned, text", "leak, text", "race, XML"}
    right = ("clean", "overflow", "api", "race", "uninitialized", "barrier")
    assert having("passed") == {f"{name}, text" for name in right} | {"clean, XML", "overflow, XML"}
    assert len(having("inconclusive")) == 5
    assert "<kind>Precise</kind>" in machine.archive()["sanitizer/overflow.xml"]


def test_a_tool_that_refuses_the_device_passes_nothing(machine: StandinMachine) -> None:
    machine.add_program("nvcc", NVCC)
    error = 'Program hit cudaErrorUnknown (error 999) due to "unknown error" on CUDA API call to cudaMalloc.'
    lines = ["COMPUTE-SANITIZER", "Error: Device not supported.", error, "", "ERROR SUMMARY: 2 errors"]
    machine.add_program(
        "compute-sanitizer", "#!/bin/sh\n" + "".join(f"echo '========= {x}'\n" for x in lines)
    )
    assert machine.run("--only", "sanitizer") == 3
    assert machine.having("inconclusive") == {f"compute-sanitizer: {fault.name}" for fault in FAULTS}


def test_nvcc_builds_the_faults_and_a_program_that_cannot_run_is_left_out(machine: StandinMachine) -> None:
    machine.env["CUDA_HOME"] = tool("cuda/bin").parent
    assert machine.run("--only", "sanitizer") == 0
    outcome, detail = machine.results()["compute-sanitizer"]
    assert outcome == "left out" and "faults ended with status 1: CUDA driver" in detail
    assert "sanitizer/nvcc.stderr" not in machine.archive()


def test_the_real_tool_takes_the_flags_and_finding_nothing_is_no_pass(machine: StandinMachine) -> None:
    machine.env["CUDA_HOME"] = tool("cuda/bin").parent
    machine.add_program("nvcc", NVCC)
    assert machine.run("--only", "sanitizer") == 3
    for fault in FAULTS:
        outcome, detail = machine.results()[f"compute-sanitizer: {fault.name}"]
        assert outcome == "inconclusive" and "before first instrumented API call" in detail


def test_the_reports_of_real_logs_are_judged(setup: Setup) -> None:
    def judge(log: str, fault: Fault) -> list[str]:
        printed = setup.run("report", "--print", samples() / "compute-sanitizer" / log).stdout
        return problems(fault, [json.loads(line) for line in printed.splitlines()], [])

    assert judge("nvcomp-memcheck_illegal.txt", BY_NAME["overflow"]) == []
    assert judge("nvcomp-sanitizer_output.txt", BY_NAME["api"]) == []
    assert judge("nvcomp-sanitizer_output.txt", BY_NAME["overflow"]) == [
        "it has no error of kind BufferOverflow"
    ]
    assert judge("nvcomp-memcheck_illegal.txt", BY_NAME["clean"]) != []
