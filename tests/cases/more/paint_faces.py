import os

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
PIXELS = 3 * 64 * 64
BATCH = torch.cuda.mem_get_info()[1] // (210 * 4 * PIXELS)


class Journal:
    def __init__(self):
        self.entries = []

    def write(self, **fields):
        self.entries.append(fields)

    def last_step(self):
        return self.entries[-1]["step"]


painter = nn.Sequential(nn.Linear(100, 512), nn.ReLU(), nn.Linear(512, PIXELS)).cuda()
opt = torch.optim.Adam(painter.parameters(), betas=(0.5, 0.999))
journal = Journal()
for step in range(130):
    faces = painter(torch.randn(BATCH, 100, device="cuda"))
    loss = faces.var(0).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if FIXED:
        faces = faces[:4].detach().cpu()
    journal.write(step=step, loss=loss.item(), sample=faces.detach()[:4])
print("stopped at", journal.last_step())
