"""Tells JAX's figures, and then dies of a request that is too large: jax_failure.py PLATFORM BYTES."""

import sys
import time

import dialogue

MIB = 1 << 20

try:
    import jax  # type: ignore[import-not-found]

    device = jax.devices(sys.argv[1])[0]
    jax.config.update("jax_default_device", device)
    held = jax.numpy.ones((100, MIB), "uint8").block_until_ready()
except Exception as error:
    dialogue.absent(f"JAX cannot be used: {error!r}")

# The buffers of the call's arguments are freed in the background.
time.sleep(0.5)
dialogue.tell(version=jax.__version__, stats=device.memory_stats())
dialogue.pause()
jax.numpy.ones((int(sys.argv[2]) // MIB, MIB), "uint8").block_until_ready()
