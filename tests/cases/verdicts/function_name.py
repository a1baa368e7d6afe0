"""A model of 4 MiB with temporaries of the batch's size. The argument picks one of two functions that differ only in name."""
import os
import sys

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
SMALL_BATCH = os.environ.get("SMALL_BATCH") == "1"


def apply_rope(x):
    a = x * 2
    b = x + 1
    c = a - b
    d = a * c
    return a + b + c + d


def _apply_rope(x):
    a = x * 2
    b = x + 1
    c = a - b
    d = a * c
    return a + b + c + d


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = nn.Linear(1024, 1024)

    def forward(self, x):
        return self.proj(globals()[sys.argv[1]](x))


model = Net().cuda()
rows = 1 if SMALL_BATCH else int((0.09 if FIXED else 0.18) * torch.cuda.mem_get_info()[1] / 4096)
with torch.no_grad():
    model(torch.empty(rows, 1024, device="cuda"))
