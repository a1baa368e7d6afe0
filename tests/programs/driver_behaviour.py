"""Programs that meet the behaviour of real drivers. argv[1] names one, and the rest are its arguments.

They report their tensors to the shim through the function that PyTorch's allocator calls.
"""

import ctypes
import sys
import time

from sim_harness import MIB, Library, cu, out, placement, start

GIB = 1024 * MIB
REPORT = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
CUDA_0 = 1
counts = {"allocated": 0, "reserved": 0}


def report_block(address, change):
    counts["allocated"] += change
    numbers = [address, change, counts["allocated"], counts["reserved"]]
    ctypes.CDLL(None)[REPORT](*map(ctypes.c_int64, numbers), CUDA_0)


def tensor(size):
    address = cu.make("cuMemAlloc_v2", size)
    counts["reserved"] += size
    report_block(address, size)
    return address


def temporary(size):
    address = tensor(size)
    report_block(address, -size)
    counts["reserved"] -= size
    cu("cuMemFree_v2", address)


def back(address, size):
    handle = cu.make("cuMemCreate", size, placement(), 0)
    cu("cuMemMap", address, size, 0, handle, 0)
    cu("cuMemRelease", handle)


def pause_and_resume(ending, tensors_while_paused="1"):
    """12 GiB of weights and 1 GiB of idle cache make way for 8 GiB, as with torch_memory_saver."""
    start()
    segments = [cu.make("cuMemAddressReserve", GIB, 0, 0, 0) for _ in range(13)]
    for address in segments:
        back(address, GIB)
        counts["reserved"] += GIB
        report_block(address, GIB)
        if address == segments[0]:
            report_block(address, -GIB)
    for address in segments:
        cu("cuMemUnmap", address, GIB)
    for _ in range(int(tensors_while_paused)):
        temporary(2 * MIB)
    temporary(8 * GIB)
    if ending == "paused":
        tensor(8 * GIB)
    else:
        for address in segments:
            back(address, GIB)
        temporary(2 * MIB)
    sys.exit(cu.status("cuMemAlloc_v2", out(), 9 * GIB))


def full_card(name):
    """Fills the card, and dies as PyTorch would if the call `name` fails."""
    start()
    tensor(15 * GIB)
    status = cu.status(name, out(), 0, 0, 0)
    if status == 2:
        raise RuntimeError("CUDA error: out of memory")


def raises(message):
    start()
    tensor(15 * GIB)
    raise RuntimeError(message)


def first_call(name):
    status = Library("libcudart.so.12").status(name, out(), MIB)
    raise RuntimeError("CUDA error: out of memory" if status == 2 else "")


def waits(name):
    start()
    tensor(GIB)
    sys.exit(max(cu.status(name, 0) for _ in range(100)) != 0)


def keeps(size_mib, count):
    start()
    for _ in range(int(count)):
        cu("cuMemFree_v2", cu.make("cuMemAlloc_v2", 2 * MIB))
        cu.make("cuMemAlloc_v2", int(size_mib) * MIB)


def steps_with_library(path, buffers, every):
    start()
    for step in range(60):
        temporary(64 * MIB)
        if step % int(every) == 0 or step == 59:
            ctypes.CDLL(path).take_buffers(int(buffers))


def alone():
    start()
    tensor(11 * GIB)
    # Long enough for NVML to be sampled several times.
    time.sleep(1.5)
    sys.exit(cu.status("cuMemAlloc_v2", out(), 2 * GIB))


globals()[sys.argv[1]](*sys.argv[2:])
