"""Runs CuPy or JAX, and gives the size of its memory pool as the framework itself counts it."""

from __future__ import annotations

import sys
from typing import Any

from . import evidence
from .nvml import Meter

# "The end" of a recording is when Python shuts down, so what is to be compared must live until then.
kept: list[Any] = []


def use_cupy(meter: Meter) -> int:
    import cupy  # type: ignore[import-not-found, unused-ignore]

    cupy.cuda.runtime.deviceSynchronize()
    meter.context_is_made()
    pool = cupy.get_default_memory_pool()
    kept.append(cupy.ones((4096, 4096), dtype=cupy.float32))
    cupy.empty(2**29, dtype=cupy.uint8)
    pool.free_all_blocks()
    kept.append(kept[0] * 2 + 1)
    cupy.cuda.runtime.deviceSynchronize()
    return int(pool.total_bytes())


def use_jax(_: Meter) -> int:
    """JAX makes its context and its pool together, so the context cannot be measured apart."""
    import jax  # type: ignore[import-not-found, unused-ignore]

    # Asking by platform raises where JAX would otherwise fall back to the CPU.
    device = jax.devices("gpu")[0]
    matrix = jax.numpy.ones((2048, 2048))
    kept.append(jax.jit(lambda it: jax.numpy.tanh(it @ it))(matrix).block_until_ready())
    stats = device.memory_stats()
    return int(max(stats.get("pool_bytes", 0), stats["bytes_in_use"]))


def main() -> None:
    meter = Meter()
    pool_bytes = {"cupy": use_cupy, "jax": use_jax}[sys.argv[1]](meter)
    evidence.give(pool_bytes=pool_bytes, card=meter.read())


if __name__ == "__main__":
    main()
