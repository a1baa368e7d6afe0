import os

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
SMALL_BATCH = os.environ.get("SMALL_BATCH") == "1"
SAMPLES, HIDDEN = 96, 256


class Field(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.ModuleList(nn.Linear(HIDDEN if n else 3, HIDDEN) for n in range(14))
        self.colour = nn.Linear(HIDDEN, 3)

    def forward(self, h):
        for layer in self.trunk:
            h = torch.sin(layer(h))
        return self.colour(h).mean(1)


def fit(field, rays, iterations):
    adam = torch.optim.Adam(field.parameters(), lr=5e-4)
    points = torch.rand(rays, SAMPLES, 3, device="cuda")
    photo = torch.rand(rays, 3, device="cuda")
    for _ in range(iterations):
        adam.zero_grad()
        if FIXED:
            for some_points, pixels in zip(points.chunk(4), photo.chunk(4)):
                (nn.functional.mse_loss(field(some_points), pixels) / 4).backward()
        else:
            nn.functional.mse_loss(field(points), photo).backward()
        adam.step()


fit(Field().cuda(), 1 if SMALL_BATCH else torch.cuda.mem_get_info()[1] // (21 * 4 * SAMPLES * HIDDEN), 8)
