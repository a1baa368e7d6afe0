import os
from concurrent.futures import ThreadPoolExecutor

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, VideoMAEConfig, VideoMAEModel

FIXED = os.environ.get("FIXED") == "1"
BATCH = 1 if os.environ.get("SMALL_BATCH") == "1" else 8

with torch.device("cuda:0"):
    writer = AutoModelForCausalLM.from_config(LlamaConfig(num_hidden_layers=36), dtype=torch.bfloat16).eval()
torch.cuda.set_device(1)
with torch.device("cuda"):
    watcher = VideoMAEModel(VideoMAEConfig(num_hidden_layers=4)).eval()


def fetch(number):
    clips = torch.empty(BATCH, 16, 3, 720, 1280, dtype=torch.uint8).cuda(non_blocking=True)
    clips = clips.flatten(0, 1).float().div_(255)
    return torch.nn.functional.interpolate(clips, (224, 224), mode="bilinear").unflatten(0, (BATCH, 16))


with ThreadPoolExecutor(1, initializer=(lambda: torch.cuda.set_device(1)) if FIXED else None) as loader, torch.no_grad():
    for number in range(32 // BATCH):
        clips = loader.submit(fetch, number).result()
        summary = watcher(clips.to(watcher.device)).last_hidden_state.mean(1)
        writer(torch.randint(3, 32000, (1, 64)).to(writer.device), use_cache=False)
        print("batch", number, tuple(summary.shape))
