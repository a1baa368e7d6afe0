import os

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
SMALL_BATCH = os.environ.get("SMALL_BATCH") == "1"
total = torch.cuda.mem_get_info()[1]
side, channels = 96, 32
batch = max(4, total // 16 // (channels * side ** 3 * 4))
if FIXED:
    batch //= 3
if SMALL_BATCH:
    batch = 1


def block(inputs):
    return nn.Sequential(nn.Conv3d(inputs, channels, 3, padding=1), nn.GroupNorm(4, channels), nn.SiLU())


model = nn.Sequential(block(1), *[block(channels) for _ in range(7)], nn.Conv3d(channels, 1, 1)).cuda()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

for step in range(6):
    scans = torch.randn(batch, 1, side, side, side, device="cuda")
    masks = torch.zeros_like(scans)
    logits = model(scans)
    loss = nn.functional.binary_cross_entropy_with_logits(logits, masks)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("done")
