"""Asks the CUDA driver for a device's UUID and size, for frameworks that do not expose them."""

from __future__ import annotations

import os
from dataclasses import dataclass

from ._guard import Guard


@dataclass
class Identity:
    uuid: str | None = None
    total: int | None = None


def gpu_uuid(digits: str, model: str) -> str | None:
    """The UUID in NVML's format. None for a MIG instance, whose UUID in CUDA may not be its GPU's."""
    digits = digits.removeprefix("GPU-").replace("-", "").lower()
    if len(digits) != 32 or not int(digits, 16) or "MIG" in model:
        return None
    return "-".join(["GPU", digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]])


def identify(ordinal: int) -> Identity:
    """Uses the driver only if it is loaded. These calls neither initialise it nor create a context."""
    with Guard("ask the CUDA driver about a device"):
        import ctypes

        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
        device, total = ctypes.c_int(), ctypes.c_size_t()
        uuid, model = ctypes.create_string_buffer(16), ctypes.create_string_buffer(256)
        if not (
            driver.cuDeviceGet(ctypes.byref(device), ordinal)
            or driver.cuDeviceGetUuid(uuid, device)
            or driver.cuDeviceGetName(model, len(model), device)
            or driver.cuDeviceTotalMem_v2(ctypes.byref(total), device)
        ):
            return Identity(gpu_uuid(uuid.raw.hex(), model.value.decode()), total.value or None)
    return Identity()
