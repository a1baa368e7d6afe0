"""One forward pass over a long text, with no loop and no torch.cat."""
import os

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
# The batch is 1 already, so SMALL_BATCH has nothing to change.
length = 12_288 if FIXED else 24_576
with torch.device("cuda"):
    layers = [nn.Linear(2048, 2048) for _ in range(8)]
    net = nn.Sequential(nn.Embedding(1000, 2048), *layers, nn.Linear(2048, 128_000, bias=False)).bfloat16()
with torch.no_grad():
    logits = net(torch.randint(1000, (1, length), device="cuda"))
    logits = logits.float()
