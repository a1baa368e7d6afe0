"""Lends an allocation to a second process by IPC, to see whom the card and the ledger charge."""

from __future__ import annotations

import ctypes
import subprocess
import sys

from . import driver, evidence
from .nvml import Card

SIZE = 256 * driver.MIB
LAZY_PEER_ACCESS = 1


class IpcHandle(ctypes.Structure):
    _fields_ = [("opaque", ctypes.c_ubyte * 64)]


def lend() -> None:
    handle = IpcHandle()
    driver.call("cuIpcGetMemHandle", ctypes.byref(handle), driver.allocate(SIZE))
    command = [sys.executable, "-m", f"{__package__}.imported_memory", bytes(handle).hex()]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    evidence.give(lent_bytes=SIZE, borrower=evidence.find(printed))


def borrow(handle: IpcHandle) -> None:
    card = Card()
    used, processes = card.used_bytes(), card.processes()
    driver.make("cuIpcOpenMemHandle_v2", handle, LAZY_PEER_ACCESS)
    evidence.give(
        nvml_growth_bytes=card.used_bytes() - used,
        nvml_processes_before=processes,
        nvml_processes_after=card.processes(),
    )


if __name__ == "__main__":
    driver.open_context()
    if len(sys.argv) > 1:
        borrow(IpcHandle.from_buffer_copy(bytes.fromhex(sys.argv[1])))
    else:
        lend()
