import os

import torch
from torch import nn

FIXED, SMALL_BATCH = os.environ.get("FIXED") == "1", os.environ.get("SMALL_BATCH") == "1"
total = torch.cuda.mem_get_info()[1]
width = 4096
zoo = {"small": 0.12, "base": 0.25, "large": 0.48, "xl": 0.62}


def load(name):
    depth = int(total * zoo[name]) // (width * width * 4)
    blocks = [nn.Linear(width, width, device="cuda") for _ in range(depth)]
    return nn.Sequential(*blocks).eval()


@torch.no_grad()
def measure(module):
    return sum(module(torch.randn(1 if SMALL_BATCH else 64, width, device="cuda")).std().item() for _ in range(6))


results = {}
for name in zoo:
    contender = load(name)
    results[name] = measure(contender)
    if FIXED:
        del contender
    torch.cuda.empty_cache()
print(list(results))
