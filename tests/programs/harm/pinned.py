"""A worker with a leftover checkpoint, which logs an out-of-memory error and exits.

It has argv[2] KiB of host memory that is registered with the GPU and "private" or "shared", or "managed".
"""

import ctypes
import mmap
import sys

import torch

sort, size = sys.argv[1], int(sys.argv[2]) << 10
checkpoint = {"weights": torch.empty(2 << 30, device="cuda")}
if sort == "managed":
    address = ctypes.c_size_t()
    print(ctypes.CDLL("libcuda.so.1").cuMemAllocManaged(ctypes.byref(address), ctypes.c_size_t(size), 1))
else:
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE if sort == "private" else mmap.MAP_SHARED)
    print(
        int(
            torch.cuda.cudart().cudaHostRegister(
                torch.frombuffer(pages, dtype=torch.uint8).data_ptr(), size, 0
            )
        )
    )
try:
    torch.empty(2 << 30, device="cuda")
except torch.OutOfMemoryError:
    print("out of memory")
sys.exit(1)
