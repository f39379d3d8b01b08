"""Jobs that need only the CUDA driver: describe | hold SHARE | load BYTES | steps SECONDS."""

from __future__ import annotations

import ctypes
import select
import sys
import uuid
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

import dialogue

# From cuda.h.
MULTIPROCESSOR_COUNT, INTEGRATED, COMPUTE_MODE = 16, 18, 20
COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 75, 76
STREAM_NON_BLOCKING = 1

THREADS, BLOCKS_PER_MULTIPROCESSOR = 256, 4
# A kernel of one to a few milliseconds, so that a look of 20 ms at the bus sees several copies.
ROUNDS = 200_000
COPY_BYTES = 4 << 20


class DriverError(Exception):
    pass


class Driver:
    """The first visible device."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        self.device = c_int()
        self.call("cuDeviceGet", byref(self.device), 0)

    def call(self, function: str, *arguments: object) -> None:
        """ctypes passes a plain integer as an int, so anything wider must have its type."""
        if code := getattr(self._library, function)(*arguments):
            name = c_char_p()
            self._library.cuGetErrorName(code, byref(name))
            raise DriverError(f"{function} gave {(name.value or b'error').decode()} ({code})")

    def attribute(self, which: int) -> int:
        value = c_int()
        self.call("cuDeviceGetAttribute", byref(value), which, self.device)
        return value.value

    def enter_context(self) -> None:
        context = c_void_p()
        self.call("cuDevicePrimaryCtxRetain", byref(context), self.device)
        self.call("cuCtxSetCurrent", context)

    def allocate(self, size: int) -> c_uint64:
        address = c_uint64()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(size))
        return address


def describe() -> None:
    try:
        driver = Driver()
        driver.enter_context()
    except (OSError, DriverError) as error:
        dialogue.absent(f"CUDA does not start: {error}")
    name, identity, total = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16), c_size_t()
    driver.call("cuDeviceGetName", name, len(name), driver.device)
    # This version gives a MIG instance's own UUID.
    driver.call("cuDeviceGetUuid_v2", identity, driver.device)
    driver.call("cuDeviceTotalMem_v2", byref(total), driver.device)
    dialogue.tell(
        name=name.value.decode(errors="replace"),
        uuid=str(uuid.UUID(bytes=identity.raw)),
        total_bytes=total.value,
        capability=f"{driver.attribute(COMPUTE_CAPABILITY_MAJOR)}{driver.attribute(COMPUTE_CAPABILITY_MINOR)}",
        integrated=bool(driver.attribute(INTEGRATED)),
        exclusive=bool(driver.attribute(COMPUTE_MODE)),
    )


def hold(share: float) -> None:
    driver, free, total = Driver(), c_size_t(), c_size_t()
    driver.enter_context()
    driver.call("cuMemGetInfo_v2", byref(free), byref(total))
    size = int(free.value * share)
    driver.allocate(size)
    dialogue.tell(held_bytes=size)
    dialogue.pause()


def prepare_step(size: int) -> Callable[[], None]:
    """A step runs a kernel on every multiprocessor while it copies to the device, and waits for both."""
    driver = Driver()
    driver.enter_context()
    blocks = BLOCKS_PER_MULTIPROCESSOR * driver.attribute(MULTIPROCESSOR_COUNT)
    values, rounds = driver.allocate(4 * THREADS * blocks), c_uint(ROUNDS)
    destination, source = driver.allocate(max(size, COPY_BYTES)), c_void_p()
    driver.call("cuMemAllocHost_v2", byref(source), c_size_t(COPY_BYTES))
    module, kernel, kernels, copies = c_void_p(), c_void_p(), c_void_p(), c_void_p()
    driver.call("cuModuleLoadData", byref(module), Path(__file__).with_name("busy.ptx").read_bytes())
    driver.call("cuModuleGetFunction", byref(kernel), module, b"busy")
    for stream in (kernels, copies):
        driver.call("cuStreamCreate", byref(stream), STREAM_NON_BLOCKING)

    def step() -> None:
        parameters = (c_void_p * 2)(ctypes.addressof(values), ctypes.addressof(rounds))
        driver.call("cuLaunchKernel", kernel, blocks, 1, 1, THREADS, 1, 1, 0, kernels, parameters, None)
        driver.call("cuMemcpyHtoDAsync_v2", destination, source, c_size_t(COPY_BYTES), copies)
        driver.call("cuCtxSynchronize")

    return step


def load(size: int) -> None:
    """Until there is input, or the check has gone."""
    step = prepare_step(size)
    step()
    dialogue.tell(loaded=True)
    while not select.select([sys.stdin], [], [], 0)[0]:
        step()


if __name__ == "__main__":
    if sys.argv[1] == "describe":
        describe()
    elif sys.argv[1] == "hold":
        hold(float(sys.argv[2]))
    elif sys.argv[1] == "load":
        load(int(sys.argv[2]))
    else:
        dialogue.measure(prepare_step(COPY_BYTES), float(sys.argv[2]))
