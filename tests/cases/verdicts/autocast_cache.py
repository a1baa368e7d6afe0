"""Run a dozen models, one after another, inside one autocast block."""
import os

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"

with torch.autocast("cuda", dtype=torch.bfloat16), torch.no_grad():
    for job in range(12):
        model = nn.Sequential(*[nn.Linear(8192, 8192, device="cuda") for _ in range(6)])
        model(torch.randn(8, 8192, device="cuda"))
        del model
        if FIXED:
            torch.clear_autocast_cache()
print("done")
