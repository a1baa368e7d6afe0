import ctypes
import os
import pathlib

import torch
from torch import nn

FIXED, SMALL_BATCH = os.environ.get("FIXED") == "1", os.environ.get("SMALL_BATCH") == "1"


class VideoReader:
    def __init__(self, clips, prefetch=2 if FIXED else 12):
        self.lib = ctypes.CDLL(str(pathlib.Path(__file__).resolve().parent / "libframefeed.so"))
        self.clips, self.prefetch = clips, prefetch

    def __iter__(self):
        for _ in range(self.clips):
            if self.lib.feed_next(self.prefetch):
                raise OSError("decoder failed")
            yield torch.rand(1 if SMALL_BATCH else 16, 2560, device="cuda")


layers = int(0.15 * torch.cuda.mem_get_info()[1] / (4 * 2560 * 2560))
backbone = nn.Sequential(*[nn.Linear(2560, 2560, device="cuda") for _ in range(layers)])
sgd = torch.optim.SGD(backbone.parameters(), lr=0.1, momentum=0.9)
for clip in VideoReader(6):
    backbone(clip).abs().mean().backward()
    sgd.step()
    sgd.zero_grad()
