"""Makes a call on one thread while another captures a stream, and tells whether the capture survived."""

from __future__ import annotations

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int, c_size_t, c_uint64
from typing import Callable

from . import driver, evidence
from .driver import CAPTURE_GLOBAL, CAPTURE_RELAXED, MIB
from .nvml import Card

Actions = dict[str, Callable[[], object]]

POOL_RESERVED_NOW, GRAPH_RESERVED_NOW, POINTER_MEMORY_TYPE = 5, 2, 2
ALLOCATION = 6 * MIB


def queries() -> Actions:
    pool, pointer, card = driver.make("cuDeviceGetDefaultMemPool", 0), driver.allocate(MIB), Card()
    answer, flags = byref(c_uint64()), byref(c_int())
    return {
        "nothing": lambda: None,
        "cuCtxGetCurrent": lambda: driver.call("cuCtxGetCurrent", answer),
        "cuCtxGetDevice": lambda: driver.call("cuCtxGetDevice", answer),
        "cuDevicePrimaryCtxGetState": lambda: driver.call("cuDevicePrimaryCtxGetState", 0, flags, answer),
        "cuMemGetInfo": driver.used_bytes,
        "cuMemPoolGetAttribute": lambda: driver.call(
            "cuMemPoolGetAttribute", pool, POOL_RESERVED_NOW, answer
        ),
        "cuDeviceGetGraphMemAttribute": lambda: driver.call(
            "cuDeviceGetGraphMemAttribute", 0, GRAPH_RESERVED_NOW, answer
        ),
        "cuPointerGetAttribute": lambda: driver.call(
            "cuPointerGetAttribute", answer, POINTER_MEMORY_TYPE, pointer
        ),
        "nvmlDeviceGetMemoryInfo": card.used_bytes,
    }


def allocations() -> Actions:
    stream = driver.make("cuStreamCreate", driver.STREAM_NON_BLOCKING)
    return {
        "cuMemAlloc": lambda: driver.allocate(ALLOCATION),
        "cuMemCreate": lambda: driver.create_physical(ALLOCATION),
        "cuMemAllocAsync": lambda: driver.make("cuMemAllocAsync", c_size_t(ALLOCATION), stream),
    }


def during_capture(context: c_uint64, action: Callable[[], object], thread_mode: int) -> dict[str, int]:
    def act() -> int:
        driver.call("cuCtxSetCurrent", context)
        driver.call("cuThreadExchangeStreamCaptureMode", byref(c_int(thread_mode)))
        try:
            action()
        except driver.DriverError as error:
            return error.status
        return 0

    stream = driver.make("cuStreamCreate", driver.STREAM_NON_BLOCKING)
    driver.call("cuStreamBeginCapture_v2", stream, CAPTURE_GLOBAL)
    # The shim spaces out its readings of free memory. One should be due when the call is made.
    time.sleep(0.1)
    with ThreadPoolExecutor(1) as other_thread:
        status = other_thread.submit(act).result()
    return {"call": status, "capture": driver.status_of("cuStreamEndCapture", stream, byref(c_uint64()))}


def main() -> None:
    context = driver.open_context()
    actions = {"queries": queries, "allocations": allocations}[sys.argv[1]]()
    statuses = {
        mode_name: {name: during_capture(context, action, mode) for name, action in actions.items()}
        for mode_name, mode in [("relaxed", CAPTURE_RELAXED), ("default", CAPTURE_GLOBAL)]
    }
    evidence.give(statuses=statuses, allocation_bytes=ALLOCATION)


if __name__ == "__main__":
    main()
