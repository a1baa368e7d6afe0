"""A worker with a leftover checkpoint, which logs an out-of-memory error and exits.

Each argument is SORT=MIB: "private" or "shared" host memory that is registered with the GPU, or "managed".
"""

import ctypes
import mmap
import sys

import torch

checkpoint = {"weights": torch.empty(2 << 30, device="cuda")}
driver, mappings = ctypes.CDLL("libcuda.so.1"), []
for sort, mib in (argument.split("=") for argument in sys.argv[1:]):
    size = ctypes.c_size_t(int(mib) << 20)
    if sort == "managed":
        print(driver.cuMemAllocManaged(ctypes.byref(ctypes.c_size_t()), size, 1))
    else:
        mappings.append(mmap.mmap(-1, size.value, mmap.MAP_PRIVATE if sort == "private" else mmap.MAP_SHARED))
        print(driver.cuMemHostRegister_v2(ctypes.byref(ctypes.c_char.from_buffer(mappings[-1])), size, 0))
try:
    torch.empty(2 << 30, device="cuda")
except torch.OutOfMemoryError:
    print("out of memory")
sys.exit(1)
