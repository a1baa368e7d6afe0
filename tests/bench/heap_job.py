"""A job with a large heap, which catches one out-of-memory error. Each line of input starts a step."""

from __future__ import annotations

import sys
import time

import torch  # type: ignore[import-not-found, unused-ignore]

PIECE = 64 << 10

unit, count = sys.argv[1], int(sys.argv[2])
dataset: list[object]
if unit == "bytes":
    dataset = [bytes([number % 256]) * PIECE for number in range(count // PIECE)]
else:
    # Each example makes three Python objects.
    dataset = [{"input_ids": [7] * 4, "labels": [7] * 4} for _ in range(count // 3)]
model = torch.nn.Sequential(*[torch.nn.Linear(1024, 1024, device="cuda") for _ in range(100)])
losses = [model(torch.empty(64, 1024, device="cuda")).mean() for _ in range(10)]
print(flush=True)

input()
began = time.perf_counter()
try:
    torch.empty(1 << 40, device="cuda")
except torch.OutOfMemoryError:
    print(time.perf_counter() - began, flush=True)
input()
