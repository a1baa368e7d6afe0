"""Catches argv[1] out-of-memory errors, each for more than the whole card."""

import sys

import torch

model = torch.nn.Linear(4096, 4096, device="cuda")
caught = 0
for _ in range(int(sys.argv[1])):
    batch = torch.empty(1 << 20, device="cuda")
    try:
        torch.empty(20 << 30, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        caught += 1
print(caught)
