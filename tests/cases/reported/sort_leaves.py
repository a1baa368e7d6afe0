import tempfile

import lightning as L
import torch
from lightning.pytorch.tuner import Tuner
from torch import nn


class Leaves(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.batch_size = 2
        stages = [nn.Sequential(nn.Conv2d(128, 128, 3, padding=1), nn.BatchNorm2d(128), nn.ReLU()) for _ in range(6)]
        self.net = nn.Sequential(nn.Conv2d(3, 128, 3, padding=1), *stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 38))

    def train_dataloader(self):
        photos = torch.zeros(1, 3, 224, 224, dtype=torch.uint8).expand(4096, -1, -1, -1)
        return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(photos, torch.arange(4096) % 38), batch_size=self.batch_size)

    def training_step(self, batch, batch_idx):
        return nn.functional.cross_entropy(self.net(batch[0] / 255), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)


with tempfile.TemporaryDirectory() as out:
    model = Leaves()
    trainer = L.Trainer(default_root_dir=out, max_steps=20, accelerator="gpu", devices=1, logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
    Tuner(trainer).scale_batch_size(model, mode="power")
    trainer.fit(model)
print("trained with batches of", model.batch_size)
