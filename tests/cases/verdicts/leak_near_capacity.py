"""A job that is tuned to fill the card, with a plain leak. The argument is the share of the card that its table takes."""
import os
import sys

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
total = torch.cuda.mem_get_info()[1]
table = torch.empty(int(float(sys.argv[1]) * total), dtype=torch.uint8, device="cuda")
model = nn.Sequential(nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1024)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

history = []
for step in range(300):
    batch = torch.empty(2048, 1024, device="cuda")
    table[:8].zero_()
    out = model(batch)
    out.sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    history.append(out.mean().item() if FIXED else out.detach())
