"""The stand-in's lock, latencies and overlapping calls."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pynvml as nv
import pytest
import standin_session
from standin_session import fails_with, fields
from support import eventually

start = standin_session.start


def fastest(call, *arguments):
    """Seconds for the best of many tries, which a busy host cannot spoil."""
    times = []
    for _ in range(20):
        began = time.perf_counter()
        call(*arguments)
        times.append(time.perf_counter() - began)
    return min(times)


@contextmanager
def threads(scenario):
    """Gives a function that begins a call on a thread. All faults end before the threads are joined."""
    with ThreadPoolExecutor(8) as pool:

        def begin(call, *arguments):
            before = scenario.calls("nvml")
            future = pool.submit(call, *arguments)
            eventually("the call to begin", lambda: scenario.calls("nvml") > before)
            return future

        try:
            yield begin
        finally:
            scenario.append("fault * * ok")


@pytest.mark.parametrize("milliseconds", [0.25, 10])
def test_a_delay_is_accurate(start, milliseconds):
    _, gpu = start(f"driver lock=1\ngpu 0\nfault * * delay={milliseconds}")
    assert milliseconds <= fastest(nv.nvmlDeviceGetPowerUsage, gpu) * 1000 < milliseconds + 0.3


def test_a_delay_may_be_many_minutes(start):
    _, gpu = start("gpu 0-1 power=1W\nfault 1 * delay=720000")
    assert nv.nvmlDeviceGetPowerUsage(gpu) == 1000


def test_latencies_differ_by_function_and_a_delay_replaces_them(start):
    scenario, gpu = start("driver latency=realistic\ngpu 0 model=rtx4080")
    assert 0.0045 <= fastest(nv.nvmlDeviceGetGraphicsRunningProcesses, gpu) < 0.005
    assert 0.000137 <= fastest(nv.nvmlDeviceGetFanSpeed, gpu) < 0.0005
    scenario.append("fault * *RunningProcesses* delay=1")
    assert 0.001 <= fastest(nv.nvmlDeviceGetGraphicsRunningProcesses, gpu) < 0.0015
    scenario.append("driver latency=none\nfault * * ok")
    assert fastest(nv.nvmlDeviceGetGraphicsRunningProcesses, gpu) < 0.0005


def test_under_the_lock_calls_wait_for_a_hung_one_and_run_in_order(start):
    scenario, hung = start("driver lock=1\ngpu 0-1 energy=0+1000J/s")
    other = nv.nvmlDeviceGetHandleByIndex(1)
    scenario.append("fault 0 * hang\nfault 1 * delay=5")
    with threads(scenario) as begin:
        begin(nv.nvmlDeviceGetPowerUsage, hung)
        waiting = [begin(nv.nvmlDeviceGetTotalEnergyConsumption, other) for _ in range(5)]
        time.sleep(0.1)
        assert not any(call.done() for call in waiting)
        scenario.append("fault 0 * ok")
        # This energy is a clock: 1000 mJ for each millisecond.
        answered_at = [call.result(10) // 1000 for call in waiting]
    assert all(later - earlier >= 5 for earlier, later in zip(answered_at, answered_at[1:], strict=False))


def test_ending_the_lock_frees_the_calls_that_wait(start):
    scenario, hung = start("driver lock=1\ngpu 0")
    scenario.append("fault 0 * hang")
    with threads(scenario) as begin:
        begin(nv.nvmlDeviceGetPowerUsage, hung)
        count = begin(nv.nvmlDeviceGetCount)
        scenario.append("driver lock=0")
        assert count.result(10) == 1


def test_a_wait_for_events_sleeps_without_the_lock(start):
    scenario, gpu = start("driver lock=1\ngpu 0")
    events = nv.nvmlEventSetCreate()
    nv.nvmlDeviceRegisterEvents(gpu, nv.nvmlEventTypeXidCriticalError, events)
    with threads(scenario) as begin:
        wait = begin(nv.nvmlEventSetWait, events, 10_000)
        assert nv.nvmlDeviceGetCount() == 1
        scenario.append("xid 0 79")
        assert wait.result().eventData == 79


@pytest.mark.parametrize("unsafe", [0, 1])
def test_overlapping_field_and_gpm_calls_are_counted_and_may_be_refused(start, unsafe):
    scenario, first = start(f"driver unsafe_overlap={unsafe}\ngpu 0-1 memory_temperature=50")
    second, sample = nv.nvmlDeviceGetHandleByIndex(1), nv.nvmlGpmSampleAlloc()
    scenario.append("fault 0 * hang")
    with threads(scenario) as begin:
        earlier = begin(fields, first, nv.NVML_FI_DEV_MEMORY_TEMP)
        nv.nvmlDeviceGetPowerUsage(second)
        for call, argument in (fields, nv.NVML_FI_DEV_MEMORY_TEMP), (nv.nvmlGpmSampleGet, sample):
            if unsafe:
                with fails_with(nv.NVML_ERROR_NOT_SUPPORTED):
                    call(second, argument)
            else:
                call(second, argument)
    assert earlier.result() == fields(second, nv.NVML_FI_DEV_MEMORY_TEMP) == [50]
    assert scenario.calls("overlaps") == scenario.calls("overlaps", gpu=1) == 2
