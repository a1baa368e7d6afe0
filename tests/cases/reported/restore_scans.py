import os

import lightning as L
import torch
from torch import nn
from torchmetrics.functional.image import structural_similarity_index_measure as ssim

FIXED = os.environ.get("FIXED") == "1"
BATCH = 1 if os.environ.get("SMALL_BATCH") == "1" else 8


class Restorer(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(3, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, 3, 3, padding=1))
        self.quality = []

    def training_step(self, batch, batch_idx):
        clean = batch.float() / 255
        restored = self.net(clean + 0.1 * torch.randn_like(clean))
        loss = nn.functional.l1_loss(restored, clean)
        self.quality.append(ssim(restored.detach() if FIXED else restored, clean, data_range=1.0))
        self.log("loss", loss)
        return loss

    def on_train_epoch_end(self):
        self.log("ssim", torch.stack(self.quality).mean())
        self.quality.clear()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=2e-4)


pages = torch.zeros(1, 3, 640, 640, dtype=torch.uint8).expand(480, -1, -1, -1)
trainer = L.Trainer(max_epochs=1, accelerator="gpu", devices=1, logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
trainer.fit(Restorer(), torch.utils.data.DataLoader(pages, batch_size=BATCH))
print("done")
