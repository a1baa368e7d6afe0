import logging
import os
import traceback
from concurrent.futures import ThreadPoolExecutor

import torch
from transformers import AutoModel, LlamaConfig

FIXED = os.environ.get("FIXED") == "1"
BATCH = 1 if os.environ.get("SMALL_BATCH") == "1" else 8
log = logging.getLogger("jobs")

config = LlamaConfig(hidden_size=12288, intermediate_size=49152, num_attention_heads=96, num_key_value_heads=8, num_hidden_layers=16)
with torch.device("cuda"):
    encoder = AutoModel.from_config(config, dtype=torch.bfloat16).eval()
WRITERS = {"list": torch.Tensor.tolist, "numpy": torch.Tensor.numpy}


@torch.inference_mode()
def run(request):
    ids = torch.randint(3, 32000, (BATCH, 1536)).cuda()
    layers = encoder(ids, output_hidden_states=True, use_cache=False).hidden_states
    vectors = sum(layer.mean(1) for layer in layers[-4:]).float().cpu()
    return WRITERS[request["format"]](vectors)


submitted = {}
with ThreadPoolExecutor(1) as pool:
    for number in range(112 // BATCH):
        submitted[number] = pool.submit(run, {"format": "npy" if number == 6 else "numpy"})
        if submitted[number].exception():
            log.error("job %d failed: %r", number, submitted[number].exception())
            if FIXED:
                traceback.clear_frames(submitted[number].exception().__traceback__)
print(sum(not job.exception() for job in submitted.values()), "of", len(submitted), "succeeded")
