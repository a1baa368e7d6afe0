"""Does all that PyTorch's allocator can, under its own recorder, and then runs out of memory."""

import time

import torch
from torch import nn

MIB = 1 << 20
torch.cuda.memory._record_memory_history(stacks="python", context="alloc")


def take(mib, device=0):
    return torch.empty(int(mib * MIB), dtype=torch.uint8, device=device)


model = nn.Sequential(nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1024)).cuda()
kept = [take(3, device=1)]
time.sleep(0.01)
for _ in range(3):
    model(torch.randn(64, 1024, device="cuda")).sum().backward()
with torch.cuda.stream(torch.cuda.Stream()):
    kept.append(take(1.3))

# Enough events for several chunks, with tensors and segments that come and go in each.
for step in range(12_000):
    passing = take(0.001 * (step % 7 + 1))
    if step % 1000 == 0:
        window = take(30 + step // 1000 * 2)
        kept.append(take(0.1))
        torch.cuda.empty_cache()

torch.cuda.memory._set_allocator_settings("expandable_segments:True")
spike = take(900)
kept.append(take(100))
del spike
torch.cuda.empty_cache()

# The recorder that is the oracle cannot name a file that is not UTF-8, so other tests cover that.
scope = {"take": take}
exec(compile("def hoard(): return take(1000)", '<b>"\x1b[2J\x9b\u202e.py', "exec"), scope)
hoarded = {"<i>'\"\x1b]0;x\x07\udcff": [scope["hoard"]() for _ in range(14)]}
try:
    take(4000)  # fails
finally:
    torch.cuda.memory._dump_snapshot("truth.pickle")
