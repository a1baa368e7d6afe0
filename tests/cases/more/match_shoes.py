import lightning as L
import torch
from torch import nn

OUT = 4096
ROWS = torch.cuda.mem_get_info()[1] // (48 * 4 * OUT)


class Matcher(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.tower = nn.Sequential(nn.Linear(16, 256), nn.Mish(), nn.Linear(256, OUT))
        self.gallery = []

    def training_step(self, batch):
        loss = self.tower(batch).var()
        self.log("loss", loss, on_epoch=True, batch_size=ROWS)
        return loss

    def validation_step(self, batch):
        self.gallery.append(self.tower(batch))

    def on_validation_epoch_end(self):
        self.log("spread", torch.stack([part.std() for part in self.gallery]).mean())
        self.gallery.clear()

    def configure_optimizers(self):
        return torch.optim.NAdam(self.parameters())


def loader(batches):
    return torch.utils.data.DataLoader([torch.randn(ROWS, 16)] * batches, batch_size=None)


trainer = L.Trainer(accelerator="gpu", devices=1, max_epochs=3, logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
trainer.fit(Matcher(), loader(14), loader(30))
