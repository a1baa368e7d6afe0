"""A stand-in for a long training run: allocation_loop.py steady|varying STEPS. A step is 1,000 events."""

import random
import sys

import torch

random.seed(0)
widths = [int(4 * 4000 ** random.random()) for _ in range(250)]
weights = [torch.empty(width, 256, device="cuda") for width in widths]
for _ in range(int(sys.argv[2])):
    rows = 4096 if sys.argv[1] == "steady" else random.randint(256, 4096)
    saved = [torch.empty(rows * width, dtype=torch.uint8, device="cuda") for width in widths]
    gradient = torch.empty(rows, 150_000, dtype=torch.uint8, device="cuda")
    while saved:
        gradient = torch.empty_like(saved.pop())
