"""One training step of a compiled model, whose tensors are allocated by generated code."""
import os

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
SMALL_BATCH = os.environ.get("SMALL_BATCH") == "1"
rows = 1 if SMALL_BATCH else 32768 if FIXED else 65536
with torch.device("cuda"):
    model = torch.compile(nn.Sequential(nn.Linear(4096, 16384), nn.GELU(), nn.Linear(16384, 4096)))
inputs = torch.randn(rows, 4096, device="cuda")
loss = model(inputs).sum()
loss.backward()
print("done")
