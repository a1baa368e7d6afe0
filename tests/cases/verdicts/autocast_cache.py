"""Run a dozen models, one after another, inside one autocast block."""
import os

import torch
from torch import nn

FIXED, SMALL_BATCH = os.environ.get("FIXED") == "1", os.environ.get("SMALL_BATCH") == "1"

with torch.autocast("cuda", dtype=torch.bfloat16), torch.no_grad():
    for job in range(12):
        model = nn.Sequential(*[nn.Linear(8192, 8192, device="cuda") for _ in range(6)])
        model(torch.randn(1 if SMALL_BATCH else 8, 8192, device="cuda"))
        del model
        if FIXED:
            torch.clear_autocast_cache()
print("done")
