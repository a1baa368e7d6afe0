import functools
import gc
import os

import torch
from torch import nn

FIXED, SMALL_BATCH = os.environ.get("FIXED") == "1", os.environ.get("SMALL_BATCH") == "1"
total = torch.cuda.mem_get_info()[1]


def stack(width, share):
    depth = int(total * share) // (width * width * 2)
    return nn.Sequential(*[nn.Linear(width, width, device="cuda", dtype=torch.half) for _ in range(depth)])


@torch.no_grad()
def apply(model, frames):
    return model(frames.cuda().half())[:, :32].cpu()


recognizer = stack(6144, 0.5)
transcribe = functools.partial(apply, recognizer)
transcripts = [transcribe(torch.zeros(1 if SMALL_BATCH else 48, 6144)) for _ in range(12)]
del recognizer
if FIXED:
    del transcribe
gc.collect()
torch.cuda.empty_cache()

voice = stack(8192, 0.6)
audio = [apply(voice, text.repeat(1, 256)) for text in transcripts]
print(len(audio), "lectures")
