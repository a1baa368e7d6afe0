"""Keeps each validation loss with its graph, beside argv[1] tokenised examples in Python lists."""

import sys

import torch
from torch import nn

dataset = [{"input_ids": [7] * 512, "labels": [7] * 512} for _ in range(int(sys.argv[1]))]
model = nn.Sequential(*[nn.Sequential(nn.Linear(4096, 4096, device="cuda"), nn.ReLU()) for _ in range(16)])


def validate() -> list[torch.Tensor]:
    losses = []
    for _ in range(60):
        losses.append(model(torch.randn(4096, 4096, device="cuda")).mean())
    return losses


validate()
