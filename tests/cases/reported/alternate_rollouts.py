import ctypes
import os

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

FIXED = os.environ.get("FIXED") == "1"
BATCH = 1 if os.environ.get("SMALL_BATCH") == "1" else 8
cuda = ctypes.CDLL("libcuda.so.1")


class Engine:
    """The sampler gives its KV pages back to the driver while the policy trains."""

    def __init__(self, pages):
        self.count, self.pages = pages, []

    def wake_up(self):
        for _ in range(self.count):
            page = ctypes.c_uint64()
            status = cuda.cuMemAlloc_v2(ctypes.byref(page), ctypes.c_size_t(1 << 30))
            if status:
                raise RuntimeError("CUDA error: " + ("out of memory" if status == 2 else str(status)))
            self.pages.append(page)

    def sleep(self):
        while self.pages:
            cuda.cuMemFree_v2(self.pages.pop())


with torch.device("cuda"):
    policy = AutoModelForCausalLM.from_config(LlamaConfig(num_hidden_layers=16, use_cache=False), dtype=torch.bfloat16)
optimizer = torch.optim.AdamW(policy.parameters(), lr=1e-6, fused=True)
engine = Engine(pages=36)


def update(ids):
    policy(ids, labels=ids).loss.backward()
    optimizer.step()
    optimizer.zero_grad()


for iteration in range(3):
    if FIXED:
        torch.cuda.empty_cache()
    engine.wake_up()
    rollouts = torch.randint(3, 32000, (24 // BATCH, BATCH, 1536))
    engine.sleep()
    for ids in rollouts:
        update(ids.cuda())
    print("iteration", iteration)
