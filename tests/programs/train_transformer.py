"""Trains on varying lengths, writes PyTorch's own figures, and ends as argv[1] says."""

import json
import os
import random
import signal
import sys

import torch
from torch import nn


def write_figures():
    stats = torch.cuda.memory_stats()
    segments = torch.cuda.memory._snapshot()["segments"]
    with open("pytorch.json", "w") as file:
        json.dump({"stats": stats, "segments": segments}, file)


random.seed(0)
model = nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 4, batch_first=True), 3).cuda()
optimizer = torch.optim.AdamW(model.parameters())
side = torch.cuda.Stream()
losses = []
for step in range(24):
    tokens = torch.randn(32, random.randint(8, 400), 256, device="cuda")
    loss = model(tokens).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.detach())
    with torch.cuda.stream(side):
        preview = tokens[:, : step + 1].clone()
    if step == 15:
        torch.cuda.empty_cache()

if sys.argv[1] == "oom":
    try:
        model(torch.randn(2000, 500, 256, device="cuda"))
    except torch.cuda.OutOfMemoryError:
        write_figures()
        raise
write_figures()
if sys.argv[1] == "kill":
    os.kill(os.getpid(), signal.SIGKILL)
