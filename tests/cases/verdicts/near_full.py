"""A job that is sized to fill an 80 GB card, and a fault of under a tenth of it. The argument is `leak` or `stale`."""
import os
import sys

import torch
from torch import nn

FIXED, SMALL_BATCH = os.environ.get("FIXED") == "1", os.environ.get("SMALL_BATCH") == "1"
WIDTH = 16384
fault = sys.argv[1]
# The weights take 16 GiB, and 64 GiB with their gradients and the optimizer's state.
model = nn.Sequential(*[nn.Linear(WIDTH, WIDTH, bias=False, device="cuda") for _ in range(16)])
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
if fault == "stale":
    checkpoint = {f"layer{i}": torch.empty(WIDTH, WIDTH, device="cuda") for i in range(7)}
    model[0].weight.data.copy_(checkpoint["layer0"])
    if FIXED:
        del checkpoint

history = []
rows = 8192 if fault == "stale" else 6656
for step in range(120):
    batch = torch.randn(1 if SMALL_BATCH else rows, WIDTH, device="cuda")
    out = model(batch)
    loss = out.mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)
    if fault == "leak":
        history.append(loss.item() if FIXED else out.detach()[:2048].clone())
print("done")
