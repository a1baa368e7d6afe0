import os

import torch
from transformers import Dinov2Config, Dinov2Model

FIXED = os.environ.get("FIXED") == "1"
BATCH = 1 if os.environ.get("SMALL_BATCH") == "1" else 32


class Extractor:
    def __init__(self):
        with torch.device("cuda"):
            self.model = Dinov2Model(Dinov2Config(hidden_size=1536, num_attention_heads=24, num_hidden_layers=3, image_size=518, patch_size=14)).eval()

    @torch.inference_mode()
    def run(self, batches):
        rows = []
        for images in batches:
            tokens = self.model(pixel_values=images).last_hidden_state
            rows.append(tokens[:, 0].clone() if FIXED else tokens[:, 0])
        return torch.cat(rows).cpu()


stimuli = (torch.rand(BATCH, 3, 518, 518, device="cuda") for _ in range(2560 // BATCH))
print(Extractor().run(stimuli).shape)
