"""The card as NVML sees it, independently of CUDA calls and of the ledger."""

from __future__ import annotations

import ctypes
import os
import time
from ctypes import byref, c_uint, c_uint64, c_void_p
from typing import Any

from .evidence import GPU_VARIABLE

_MOST_PROCESSES = 256


class _Memory(ctypes.Structure):
    _fields_ = [("total", c_uint64), ("free", c_uint64), ("used", c_uint64)]


class _MemoryV2(ctypes.Structure):
    _fields_ = [
        ("version", c_uint),
        ("total", c_uint64),
        ("reserved", c_uint64),
        ("free", c_uint64),
        ("used", c_uint64),
    ]


class _Process(ctypes.Structure):
    _fields_ = [("pid", c_uint), ("used", c_uint64), ("gpu_instance", c_uint), ("compute_instance", c_uint)]


class NvmlError(Exception):
    pass


class Card:
    def __init__(self, uuid: str | None = None) -> None:
        began = time.perf_counter()
        self._library = ctypes.CDLL("libnvidia-ml.so.1")
        self._call("nvmlInit_v2")
        self._handle = c_void_p()
        self._call(
            "nvmlDeviceGetHandleByUUID", (uuid or os.environ[GPU_VARIABLE]).encode(), byref(self._handle)
        )
        self.init_seconds = time.perf_counter() - began

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise NvmlError(f"{name} returned {status}")

    def driver_version(self) -> str:
        text = ctypes.create_string_buffer(80)
        self._call("nvmlSystemGetDriverVersion", text, len(text))
        return text.value.decode()

    def memory_v1(self) -> dict[str, int]:
        memory = _Memory()
        self._call("nvmlDeviceGetMemoryInfo", self._handle, byref(memory))
        return {"total": memory.total, "free": memory.free, "used": memory.used}

    def memory_v2(self) -> dict[str, int]:
        memory = _MemoryV2(version=2 << 24 | ctypes.sizeof(_MemoryV2))
        self._call("nvmlDeviceGetMemoryInfo_v2", self._handle, byref(memory))
        return {"total": memory.total, "reserved": memory.reserved, "free": memory.free, "used": memory.used}

    def used_bytes(self) -> int:
        return self.memory_v1()["used"]

    def processes(self) -> list[dict[str, int]] | str:
        """The compute processes, or why NVML would not list them, as it may not in a container."""
        count, listed = c_uint(_MOST_PROCESSES), (_Process * _MOST_PROCESSES)()
        try:
            self._call("nvmlDeviceGetComputeRunningProcesses_v3", self._handle, byref(count), listed)
        except NvmlError as error:
            return str(error)
        return [{"pid": process.pid, "used": process.used} for process in listed[: count.value]]


class Meter:
    """How much of the card a program takes. Make it before the program's first use of CUDA."""

    def __init__(self) -> None:
        self._card = Card()
        self._baseline = self._card.used_bytes()
        self._context_bytes: int | None = None

    def context_is_made(self) -> None:
        used = self._card.used_bytes()
        self._context_bytes, self._baseline = used - self._baseline, used

    def read(self) -> dict[str, int | None]:
        return {
            "context_bytes": self._context_bytes,
            "growth_bytes": self._card.used_bytes() - self._baseline,
        }
