"""Takes one kind of memory from the driver, and measures the card before and after.

Each scenario returns `live_bytes`, which is what it still holds, and whatever else it learned.
"""

from __future__ import annotations

import ctypes
import os
import sys
from ctypes import byref, c_size_t, c_uint64
from typing import Any

from . import driver, evidence
from .driver import MIB
from .nvml import Card

Facts = dict[str, Any]
PIECE = 64 * MIB


def plain() -> Facts:
    kept = [1024 * MIB, 33 * MIB + 1, 3 * MIB, 5 * MIB, 7 * MIB, *[1000] * 200]
    freed = driver.allocate(512 * MIB)
    for size in kept:
        driver.allocate(size)
    driver.call("cuMemFree_v2", freed)
    pitch, rows = c_size_t(), 30_000
    driver.make("cuMemAllocPitch_v2", byref(pitch), c_size_t(1000), c_size_t(rows), 4)
    return {"live_bytes": sum(kept) + pitch.value * rows}


def pool() -> Facts:
    release_threshold = 4
    default_pool = driver.make("cuDeviceGetDefaultMemPool", 0)
    driver.call("cuMemPoolSetAttribute", default_pool, release_threshold, byref(c_uint64(2**64 - 1)))
    stream = driver.make("cuStreamCreate", driver.STREAM_NON_BLOCKING)
    driver.make("cuMemAllocAsync", c_size_t(100 * MIB), stream)
    driver.call("cuMemFreeAsync", driver.make("cuMemAllocAsync", c_size_t(300 * MIB), stream), stream)
    return {"live_bytes": 100 * MIB}


def handle_reuse() -> Facts:
    """A mapping keeps released memory alive, even if its handle's value now names other memory."""
    mapped = driver.create_physical(PIECE)
    driver.map_physical(driver.reserve_addresses(PIECE), PIECE, mapped)
    driver.call("cuMemRelease", mapped)
    freed = driver.create_physical(2 * PIECE)
    driver.call("cuMemRelease", freed)
    kept = driver.create_physical(4 * PIECE)
    return {
        "live_bytes": 5 * PIECE,
        "handle_reused_while_mapped": freed.value == mapped.value,
        "handle_reused_after_free": kept.value == freed.value,
    }


def wide_unmap() -> Facts:
    start = driver.reserve_addresses(4 * PIECE)
    for index in range(4):
        handle = driver.create_physical(PIECE)
        driver.map_physical(start + index * PIECE, PIECE, handle)
        driver.call("cuMemRelease", handle)
    status = driver.status_of("cuMemUnmap", c_uint64(start), c_size_t(3 * PIECE))
    return {"live_bytes": (4 if status else 1) * PIECE, "status_of_one_unmap_over_three_mappings": status}


def main() -> None:
    scenario = {"plain": plain, "pool": pool, "handle-reuse": handle_reuse, "wide-unmap": wide_unmap}[
        sys.argv[1]
    ]
    card = Card()
    without_context = card.used_bytes()
    driver.open_context()
    # The first stream can cost memory that belongs to the context, not to the scenario.
    driver.make("cuStreamCreate", driver.STREAM_NON_BLOCKING)
    by_nvml, by_cuda = card.used_bytes(), driver.used_bytes()
    facts = scenario()
    driver.call("cuCtxSynchronize")
    processes, cuda_total = card.processes(), ctypes.c_size_t()
    driver.call("cuDeviceTotalMem_v2", byref(cuda_total), 0)
    evidence.give(
        **facts,
        nvml_growth_bytes=card.used_bytes() - by_nvml,
        cuda_growth_bytes=driver.used_bytes() - by_cuda,
        context_bytes=by_nvml - without_context,
        cuda_memory={"total": cuda_total.value, "used": driver.used_bytes()},
        nvml_v1=card.memory_v1(),
        nvml_v2=card.memory_v2(),
        nvml_init_seconds=card.init_seconds,
        nvml_processes=processes,
        nvml_lists_our_pid=isinstance(processes, list) and any(it["pid"] == os.getpid() for it in processes),
    )


if __name__ == "__main__":
    main()
