"""A small result, made last on a side stream, pins that stream's large idle segment."""
import os

import torch

FIXED = os.environ.get("FIXED") == "1"
total = torch.cuda.mem_get_info()[1]
with torch.cuda.stream(torch.cuda.Stream()):
    scratch = torch.empty(int(0.6 * total), dtype=torch.uint8, device="cuda")
    del scratch
    if FIXED:
        torch.cuda.empty_cache()
    summary = torch.empty(8 << 20, dtype=torch.uint8, device="cuda")
frames = torch.empty(int(0.5 * total), dtype=torch.uint8, device="cuda")
