import os

import torch

FIXED = os.environ.get("FIXED") == "1"
TOTAL = torch.cuda.mem_get_info()[1]
COLUMNS = 8192
ROWS = int(0.115 * TOTAL / (4 * COLUMNS))


def calibrate(count):
    originals = [torch.randn(ROWS, COLUMNS, device="cuda") for _ in range(count)]
    return [w.amax().item() for w in originals]


class PackedBlock:
    def __init__(self, limit):
        self.limit = limit
        self.nibbles = torch.zeros(ROWS, COLUMNS // 2, dtype=torch.uint8, device="cuda")
        self.residual = torch.zeros(ROWS, COLUMNS * 7 // 8, device="cuda")

    def finalize(self):
        self.error = self.residual.norm().item()
        self.residual = None


def make_kv_cache():
    return torch.zeros(int(0.33 * TOTAL / 2), dtype=torch.bfloat16, device="cuda")


limits = calibrate(7)
if FIXED:
    torch.cuda.empty_cache()
blocks = [PackedBlock(limit) for limit in limits]
for block in blocks:
    block.finalize()
kv = make_kv_cache()
print(len(blocks), "blocks,", kv.numel(), "slots")
