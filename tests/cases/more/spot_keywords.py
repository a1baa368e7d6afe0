import os

import lightning as L
import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
FILTERS = 512
HOPS = torch.cuda.mem_get_info()[1] // (150 * 4 * FILTERS * 40)
MANIFEST = [{"seconds": 28 + n % 13} for n in range(60)]
MANIFEST[41]["seconds"] = 40 if FIXED else 1260


class Recordings(torch.utils.data.IterableDataset):
    def __iter__(self):
        for entry in MANIFEST:
            yield torch.zeros(entry["seconds"] * HOPS, 4)


class Spotter(L.LightningModule):
    def __init__(self):
        super().__init__()
        stages = [m for n in range(6) for m in (nn.Linear(FILTERS if n else 4, FILTERS), nn.Tanh())]
        self.stack = nn.Sequential(*stages, nn.Linear(FILTERS, 12))

    def training_step(self, frames):
        posteriors = self.stack(frames)
        return posteriors.mean(0).logsumexp(0)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=2e-3)


L.Trainer(accelerator="gpu", devices=1, max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False).fit(Spotter(), torch.utils.data.DataLoader(Recordings(), batch_size=None))
