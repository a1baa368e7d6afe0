"""Trains a small transformer, then runs out of memory, and prints what PyTorch counted."""

import json

import torch
from torch import nn

layer = nn.TransformerEncoderLayer(256, 4, batch_first=True)
model = nn.TransformerEncoder(layer, 2).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for length in [64, 256, 128]:
    model(torch.randn(32, length, 256, device="cuda")).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()

free, total = torch.cuda.mem_get_info()
report = {"card_used": total - free, "reserved": torch.cuda.memory_reserved()}
if torch.cuda.get_allocator_backend() == "native":
    segments = torch.cuda.memory._snapshot()["segments"]
    report["snapshot_bytes"] = sum(segment["total_size"] for segment in segments)
    report["expandable"] = all(segment["is_expandable"] for segment in segments)
try:
    torch.empty(total, dtype=torch.uint8, device="cuda")
except torch.cuda.OutOfMemoryError as error:
    report["error"] = str(error)
print(json.dumps(report))
