"""A stand-in for the part of JAX that the jobs of tests/gpu use."""

import ctypes
import importlib
import math
import os
import sys
import types

from ._src import xla_bridge

__version__ = "0+standin"
config = types.SimpleNamespace(update=lambda name, value: None)
# As in the real package, more is imported once the bridge is complete, and `threading` before that.
errors = importlib.import_module("jax.errors")

_driver = ctypes.CDLL("libcuda.so.1")
_stats = dict.fromkeys(("num_allocs", "bytes_in_use", "peak_bytes_in_use", "largest_free_block_bytes"), 0)
_stats["bytes_limit"] = (int(os.environ["CUDA_STANDIN_MIB"]) << 20) * 3 // 4
_device = types.SimpleNamespace(id=0, local_hardware_id=0, memory_stats=lambda: dict(_stats))


def devices(platform):
    if os.environ.get("CUDA_STANDIN_FAULT") == "backend" and "vramscope" in sys.modules:
        raise RuntimeError("Unable to initialize backend 'cuda'")
    backend = types.SimpleNamespace(local_devices=lambda: [_device])
    xla_bridge._backends["cuda"] = xla_bridge._default_backend = backend
    return [_device]


def _ones(shape, dtype):
    size = math.prod(shape)
    used = _stats["bytes_in_use"] + size
    if used > _stats["bytes_limit"]:
        raise errors.JaxRuntimeError(
            f"RESOURCE_EXHAUSTED: Out of memory while trying to allocate {size} bytes."
        )
    pool = 1 << used.bit_length()
    _stats.update(
        num_allocs=_stats["num_allocs"] + 1, bytes_in_use=used, peak_bytes_in_use=used, pool_bytes=pool
    )
    return types.SimpleNamespace(block_until_ready=lambda: None)


numpy = types.SimpleNamespace(ones=_ones)
