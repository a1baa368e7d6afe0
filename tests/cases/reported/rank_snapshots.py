import os

import torch
from torch import nn
from transformers import AutoModel, LlamaConfig

FIXED = os.environ.get("FIXED") == "1"
BATCH = 1 if os.environ.get("SMALL_BATCH") == "1" else 4


class Probe(nn.Module):
    def __init__(self, config, layer):
        super().__init__()
        self.backbone = AutoModel.from_config(config, dtype=torch.bfloat16)
        self.head = nn.Linear(config.hidden_size, 2, dtype=torch.bfloat16)
        self.handle = self.backbone.layers[layer].register_forward_hook(self.tap)

    def tap(self, module, inputs, output):
        self.pooled = output.mean(1)

    def forward(self, ids):
        self.backbone(ids, use_cache=False)
        return self.head(self.pooled)


@torch.no_grad()
def score(layer):
    with torch.device("cuda"):
        probe = Probe(LlamaConfig(hidden_size=6144, intermediate_size=24576, num_attention_heads=48, num_hidden_layers=4), layer).eval()
    margins = [probe(torch.randint(3, 32000, (BATCH, 512)).cuda()).float().std().item() for _ in range(20 // BATCH)]
    if FIXED:
        probe.handle.remove()
    return sum(margins) / len(margins)


scores = {}
for snapshot in range(1000, 13000, 1000):
    scores[snapshot] = score(layer=2)
    torch.cuda.empty_cache()
    print("scored", snapshot)
