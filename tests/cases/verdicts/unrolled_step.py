"""Backpropagation through 300 steps of time, all of which belong to one training step."""
import os

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
SMALL_BATCH = os.environ.get("SMALL_BATCH") == "1"
batch_size = 1 if SMALL_BATCH else 128 if FIXED else 1024
with torch.device("cuda"):
    cell = nn.Sequential(nn.Linear(2048, 8192), nn.GELU(), nn.Linear(8192, 2048))
optimizer = torch.optim.Adam(cell.parameters())


def training_step(state):
    total = 0
    for _ in range(300):
        state = state + cell(state)
        total = total + state.mean()
    return total


for step in range(2):
    training_step(torch.randn(batch_size, 2048, device="cuda")).backward()
    optimizer.step()
print("done")
