"""Survives an error, and then rewrites 512 MiB of host state, as an offloaded optimizer does.

The state is a "tensor" or a "bytearray", by argv[1].
"""

import ctypes
import sys

import torch

SIZE = 512 << 20

state = torch.ones(SIZE, dtype=torch.uint8) if sys.argv[1] == "tensor" else bytearray(b"\1") * SIZE
address = state.data_ptr() if sys.argv[1] == "tensor" else (ctypes.c_char * SIZE).from_buffer(state)
weights = torch.empty(1 << 20, device="cuda")
try:
    torch.empty(10 << 30, device="cuda")
except torch.OutOfMemoryError:
    print("caught", flush=True)
sys.stdin.readline()
print(int(state[SIZE // 2]))
ctypes.memset(address, 2, SIZE)
print(int(state[SIZE // 2]), flush=True)
sys.stdin.readline()
