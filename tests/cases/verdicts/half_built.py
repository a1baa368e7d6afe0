"""Build a list of shards. Each table lands in the segment that its scratch space has just left."""
import os

import torch

FIXED = os.environ.get("FIXED") == "1"
unit = torch.cuda.mem_get_info()[1] // 16384


class Shard:
    def __init__(self):
        torch.empty(620 * unit, dtype=torch.uint8, device="cuda")
        if FIXED:
            torch.cuda.empty_cache()
        self.table = torch.empty(315 * unit, dtype=torch.uint8, device="cuda")


shards = [Shard() for _ in range(40)]
