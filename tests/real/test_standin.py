"""The stand-in against NVIDIA's header and NVIDIA's Python bindings, neither of which we wrote."""

import ctypes
import fcntl
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pynvml as nv
import pytest
import standin_session
from standin_session import fails_with, fields
from support import Scenario, build_standin, eventually, tool
from support.standin import SOURCES

MIB = 1 << 20
ABSENT = "NOT_SUPPORTED"

start = standin_session.start


def real_header_flags():
    return ["-DSTANDIN_REAL_HEADER", f"-I{tool('nvml/targets/*/include/nvml.h').parent}"]


def interface_facts():
    """A C expression for every constant, size and offset that the stand-in declares."""
    text = (SOURCES / "abi.h").read_text() + (SOURCES / "abi_structs.h").read_text()
    facts = re.findall(r"^#define (\w+) ", text, re.M) + re.findall(r"^ +(NVML_\w+) = ", text, re.M)
    for kind, body, name in re.findall(r"^typedef (\w+) \{(.*?)^\} (\w+);", text, re.M | re.S):
        facts += [f"sizeof({name})", f"_Alignof({name})"]
        if kind != "enum":
            for member in re.findall(r"(\w+)(?:\[\w+\])?[,;]", re.sub(r"\{.*\}", "", body)):
                facts += [f"offsetof({name}, {member})", f"sizeof((({name} *)0)->{member})"]
    return facts


def test_constants_and_layouts_are_those_of_nvml_h(tmp_path):
    facts = interface_facts()
    assert {"NVML_ERROR_GPU_IS_LOST", "nvmlMemory_v2", "offsetof(nvmlFieldValue_t, scopeId)"} < set(facts)
    prints = "".join(f'printf("{fact} = %lld\\n", (long long){fact});\n' for fact in facts)
    source = f'#include <stdio.h>\n#include "scenario.h"\nint main(void) {{\n{prints}}}\n'

    def evaluate(*flags):
        compiler = ["cc", "-xc", "-", f"-I{SOURCES}", *flags, "-o", tmp_path / "probe"]
        subprocess.run(compiler, input=source, text=True, check=True)
        return subprocess.check_output([tmp_path / "probe"], text=True).splitlines()

    assert evaluate() == evaluate(*real_header_flags())


def test_every_function_has_the_signature_of_nvml_h(tmp_path):
    flags = [*real_header_flags(), "-Werror", "-Wno-deprecated-declarations", "-Wmissing-prototypes"]
    build = subprocess.run(
        [SOURCES / "build", tmp_path / "library"],
        env={**os.environ, "CFLAGS": " ".join(flags)},
        capture_output=True,
        text=True,
    )
    assert build.returncode == 0, build.stderr


def test_memory_versions_differ_by_the_reserve(start):
    _, gpu = start("gpu 0 memory_total=100MiB memory_reserved=10MiB memory_used=30MiB")
    old, new = nv.nvmlDeviceGetMemoryInfo(gpu), nv.nvmlDeviceGetMemoryInfo(gpu, nv.nvmlMemory_v2)
    assert (old.total, old.used, old.free) == (100 * MIB, 40 * MIB, 60 * MIB)
    assert (new.total, new.reserved, new.used, new.free) == (100 * MIB, 10 * MIB, 30 * MIB, 60 * MIB)
    with fails_with(nv.NVML_ERROR_ARGUMENT_VERSION_MISMATCH):
        nv.nvmlDeviceGetMemoryInfo(gpu, 2)


def test_a_short_process_buffer_is_told_the_size_it_needs(start):
    _, gpu = start("gpu 0\nprocess 0 1-40 memory=3MiB\nprocess 0 7 memory=-1\nprocess 0 8 gone")
    count, entries = ctypes.c_uint(2), (nv.c_nvmlProcessInfo_t * 3)()
    status = nv.nvmlLib.nvmlDeviceGetComputeRunningProcesses_v3(gpu, ctypes.byref(count), entries)
    assert (status, count.value, entries[2].pid) == (nv.NVML_ERROR_INSUFFICIENT_SIZE, 39, 0)
    memory = {p.pid: p.usedGpuMemory for p in nv.nvmlDeviceGetComputeRunningProcesses(gpu)}
    assert memory == {pid: None if pid == 7 else 3 * MIB for pid in range(1, 41) if pid != 8}


@pytest.mark.parametrize(
    ("version", "sizes"),
    [
        ("470.256.02", [24, None]),
        ("530.41.03", [24, 24]),
        ("535.43.02", [24, 32]),
        ("535.86.05", [24, 32]),
        ("535.98", [24, None]),
        ("535.104.05", [24, 24]),
    ],
)
@pytest.mark.parametrize("kind", ["Compute", "Graphics", "MPSCompute"])
def test_process_entries_are_as_wide_as_the_driver_version_has_them(start, version, sizes, kind):
    _, gpu = start(f"driver version={version}\ngpu 0\nprocess 0 70001-70002 lists=compute,graphics,mps")
    for suffix, size in zip(["v2", "v3"], sizes, strict=True):
        count, words = ctypes.c_uint(2), (ctypes.c_uint * 16)()
        status = nv.nvmlLib[f"nvmlDeviceGet{kind}RunningProcesses_{suffix}"](gpu, ctypes.byref(count), words)
        if size is None:
            assert status == nv.NVML_ERROR_FUNCTION_NOT_FOUND
        else:
            assert (status, words[0], words[size // 4]) == (nv.NVML_SUCCESS, 70001, 70002)


@pytest.mark.parametrize(
    ("version", "from_251", "from_269"),
    [
        ("565.77", [ABSENT] * 3, [ABSENT] * 3),
        ("570.172.08", [1, 2, 0], [ABSENT] * 3),
        ("575.51.02", [7, 8, 9], [ABSENT] * 3),
        ("580.76.05", [7, 8, 9], [ABSENT] * 3),
        ("580.82.07", [1, 2, 0], [7, 8, 9]),
    ],
)
def test_fields_are_numbered_as_the_driver_version_does(start, version, from_251, from_269):
    times = "sw_thermal_violation=7 hw_thermal_violation=8 power_brake_violation=9"
    _, gpu = start(f"driver version={version}\ngpu 0 {times}")
    assert fields(gpu, 251, 252, 253, 269, 270, 271) == from_251 + from_269


def test_pcie_byte_counters_wrap_at_32_bits_unless_told(start):
    scenario, gpu = start("gpu 0 pcie_tx=5GiB")
    assert fields(gpu, nv.NVML_FI_DEV_PCIE_COUNT_TX_BYTES) == [1 << 30]
    scenario.append("gpu 0 pcie_counter_bits=64")
    assert fields(gpu, nv.NVML_FI_DEV_PCIE_COUNT_TX_BYTES) == [5 << 30]


def test_a_call_or_a_field_may_be_deprecated(start):
    _, gpu = start("gpu 0 memory_temperature=DEPRECATED\nfault 0 nvmlDeviceGetPowerUsage DEPRECATED")
    assert fields(gpu, nv.NVML_FI_DEV_MEMORY_TEMP) == ["DEPRECATED"]
    with fails_with(nv.NVML_ERROR_DEPRECATED):
        nv.nvmlDeviceGetPowerUsage(gpu)


def test_gpm_shares_keep_their_fractions_and_may_pass_100(start):
    _, gpu = start("gpu 0 gpm_graphics=100.4 gpm_sm=101")
    request = nv.c_nvmlGpmMetricsGet_t(version=nv.NVML_GPM_METRICS_GET_VERSION, numMetrics=2)
    request.sample1 = nv.nvmlGpmSampleGet(gpu, nv.nvmlGpmSampleAlloc())
    time.sleep(0.11)
    request.sample2 = nv.nvmlGpmSampleGet(gpu, nv.nvmlGpmSampleAlloc())
    request.metrics[0].metricId = nv.NVML_GPM_METRIC_GRAPHICS_UTIL
    request.metrics[1].metricId = nv.NVML_GPM_METRIC_SM_UTIL
    nv.nvmlGpmMetricsGet(request)
    assert [metric.value for metric in request.metrics[:2]] == [100.4, 101]


def test_link_traffic_is_per_link_unless_all_are_asked_for(start):
    _, gpu = start("driver clock=10\ngpu 0 nvlinks=4 nvlink_tx=5KiB+2KiB/s")
    field = nv.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX
    values = nv.nvmlDeviceGetFieldValues(gpu, [(field, 0), (field, 0xFFFFFFFF)])
    assert [v.value.ullVal for v in values] == [25, 100]


def test_energy_grows_with_time(start):
    _, gpu = start("gpu 0")
    first = nv.nvmlDeviceGetTotalEnergyConsumption(gpu)
    eventually("more energy", lambda: nv.nvmlDeviceGetTotalEnergyConsumption(gpu) > first)


def test_the_handle_of_a_replaced_instance_is_stale_or_reused(start):
    scenario, gpu = start("gpu 0\nmig 0 1 profile=2g.20gb")
    with fails_with(nv.NVML_ERROR_NOT_FOUND):
        nv.nvmlDeviceGetMigDeviceHandleByIndex(gpu, 0)
    instance = nv.nvmlDeviceGetMigDeviceHandleByIndex(gpu, 1)
    scenario.append("mig 0 1 profile=3g.40gb")
    with fails_with(nv.NVML_ERROR_INVALID_ARGUMENT):
        nv.nvmlDeviceGetName(instance)

    scenario.append("driver reuse_mig_handles=1")
    instance = nv.nvmlDeviceGetMigDeviceHandleByIndex(gpu, 1)
    scenario.append("mig 0 1 profile=1g.10gb")
    assert nv.nvmlDeviceGetName(instance).endswith("MIG 1g.10gb")


def test_a_gpu_instance_tells_its_placement_to_the_privileged(start):
    scenario, gpu = start("gpu 0\nmig 0 0 profile=3g.40gb gi=2 placement=4")
    info = nv.nvmlGpuInstanceGetInfo(nv.nvmlDeviceGetGpuInstanceById(gpu, 2))
    assert (info.id, info.profileId, info.placement.start, info.placement.size) == (2, 9, 4, 4)
    scenario.append("driver privileged=0")
    with fails_with(nv.NVML_ERROR_NO_PERMISSION):
        nv.nvmlDeviceGetGpuInstanceById(gpu, 2)


def test_xids_arrive_once_and_only_after_registration(start):
    scenario, gpu = start("gpu 0-1\nxid 0 13")
    events = nv.nvmlEventSetCreate()
    nv.nvmlDeviceRegisterEvents(gpu, nv.nvmlEventTypeXidCriticalError, events)
    scenario.append("xid 1 31\nxid 0 79 count=2")
    assert [nv.nvmlEventSetWait(events, 1000).eventData for _ in range(2)] == [79, 79]
    scenario.append("gpu 0 temperature=70")
    with fails_with(nv.NVML_ERROR_TIMEOUT):
        nv.nvmlEventSetWait(events, 10)


def test_a_hung_gpu_holds_up_only_its_own_calls(start):
    scenario, hung = start("gpu 0-1 power=100W")
    healthy = nv.nvmlDeviceGetHandleByIndex(1)
    scenario.append("fault 0 * hang")
    with ThreadPoolExecutor() as pool:
        try:
            call = pool.submit(nv.nvmlDeviceGetPowerUsage, hung)
            eventually("the call to begin", lambda: scenario.calls("nvmlDeviceGetPowerUsage", gpu=0))
            assert nv.nvmlDeviceGetPowerUsage(healthy) == 100_000
            time.sleep(0.2)
            assert not call.done()
        finally:
            scenario.append("fault 0 * ok\ngpu 0 power=50W")
        assert call.result() == 50_000


def test_the_driver_is_held_until_the_last_shutdown(start):
    scenario, gpu = start("gpu 0")
    nv.nvmlInit()
    nv.nvmlShutdown()
    with open(f"{scenario.path}.calls") as table:
        with pytest.raises(BlockingIOError):
            fcntl.flock(table, fcntl.LOCK_EX | fcntl.LOCK_NB)
        nv.nvmlShutdown()
        fcntl.flock(table, fcntl.LOCK_EX | fcntl.LOCK_NB)
    with fails_with(nv.NVML_ERROR_UNINITIALIZED):
        nv.nvmlDeviceGetName(gpu)


def test_a_reload_needs_a_new_session_and_an_upgrade_a_new_library(start):
    scenario, gpu = start("gpu 0")
    scenario.append("driver load=1")
    with fails_with(nv.NVML_ERROR_UNKNOWN):
        nv.nvmlDeviceGetName(gpu)
    nv.nvmlShutdown()
    nv.nvmlInit()
    assert nv.nvmlDeviceGetCount() == 1

    scenario.append("driver version=595.80")
    nv.nvmlShutdown()
    with fails_with(nv.NVML_ERROR_LIB_RM_VERSION_MISMATCH):
        nv.nvmlInit()


def test_the_old_build_lacks_newer_symbols(start, tmp_path):
    _, gpu = start("gpu 0 model=t4", build_standin(tmp_path / "old", "--old"))
    assert not hasattr(nv.nvmlLib, "nvmlDeviceGetMemoryInfo_v2")
    assert nv.nvmlDeviceGetMemoryInfo(gpu).total == 15360 * MIB


def test_a_crash_is_a_segmentation_fault(standin, tmp_path):
    scenario = Scenario(tmp_path / "scenario", "fault * nvmlInit* crash")
    program = [sys.executable, "-c", f"import ctypes; ctypes.CDLL({str(standin)!r}).nvmlInit_v2()"]
    run = subprocess.run(program, env={**os.environ, "NVML_STANDIN_SCENARIO": scenario.path})
    assert run.returncode == -signal.SIGSEGV


@pytest.mark.parametrize(
    "line",
    [
        "gpu 0 temprature=3",
        "fault 0 nvmlTypo hang",
        "process 1 5",
        "gpu 16",
        "fault 0 * delay=1s",
        "driver latency=slow",
        "link 0 36 nvlink_state=0",
        "link 0 1 power=3",
        "gpu 0 nvlink_symbol_ber=16e-3",
        "gpu 0 fabric_cluster=12",
    ],
)
def test_a_bad_line_is_named_and_fails_every_call(start, line):
    scenario, gpu = start("gpu 0")
    scenario.append(line)
    with fails_with(nv.NVML_ERROR_UNKNOWN):
        nv.nvmlDeviceGetName(gpu)
    assert scenario.path.with_suffix(".error").read_text() == f"cannot read line 2: {line}\n"
