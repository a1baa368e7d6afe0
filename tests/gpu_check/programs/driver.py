"""The few calls of the CUDA driver that the probes need."""

from __future__ import annotations

import ctypes
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

MIB = 2**20
CAPTURE_GLOBAL, CAPTURE_THREAD_LOCAL, CAPTURE_RELAXED = range(3)
STREAM_NON_BLOCKING = 1
_ALLOCATION_PINNED = _LOCATION_DEVICE = 1

_library = ctypes.CDLL("libcuda.so.1")


class _AllocationProperties(ctypes.Structure):
    _fields_ = [
        ("type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("location_id", c_int),
        ("win32_metadata", c_void_p),
        ("flags", c_uint64),
    ]


class DriverError(Exception):
    def __init__(self, name: str, status: int) -> None:
        super().__init__(f"{name} returned {status}")
        self.status = status


def status_of(name: str, *arguments: Any) -> int:
    """Plain ints are passed as C ints, so sizes, addresses and handles must come wrapped."""
    return int(getattr(_library, name)(*arguments))


def call(name: str, *arguments: Any) -> None:
    if status := status_of(name, *arguments):
        raise DriverError(name, status)


def make(name: str, *arguments: Any) -> c_uint64:
    """Makes a call whose first argument receives an address or a handle."""
    made = c_uint64()
    call(name, byref(made), *arguments)
    return made


def open_context() -> c_uint64:
    call("cuInit", 0)
    context = make("cuDevicePrimaryCtxRetain", 0)
    call("cuCtxSetCurrent", context)
    return context


def used_bytes() -> int:
    free, total = c_size_t(), c_size_t()
    call("cuMemGetInfo_v2", byref(free), byref(total))
    return total.value - free.value


def allocate(size: int) -> c_uint64:
    return make("cuMemAlloc_v2", c_size_t(size))


def create_physical(size: int) -> c_uint64:
    properties = _AllocationProperties(type=_ALLOCATION_PINNED, location_type=_LOCATION_DEVICE)
    return make("cuMemCreate", c_size_t(size), byref(properties), c_uint64(0))


def reserve_addresses(size: int) -> int:
    return make("cuMemAddressReserve", c_size_t(size), c_size_t(0), c_uint64(0), c_uint64(0)).value


def map_physical(address: int, size: int, handle: c_uint64) -> None:
    call("cuMemMap", c_uint64(address), c_size_t(size), c_size_t(0), handle, c_uint64(0))
