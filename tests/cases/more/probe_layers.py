import os
from collections import defaultdict

import lightning as L
import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
WIDE = 5120
ROWS = torch.cuda.mem_get_info()[1] // (90 * 4 * WIDE)


class Tabular(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.expand, self.head = nn.Linear(12, WIDE), nn.Linear(WIDE, 1)

    def training_step(self, batch, index):
        wide = self.expand(batch)
        return self.head(wide.tanh()).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adagrad(self.parameters())


class LayerStats(L.Callback):
    def __init__(self):
        self.seen = defaultdict(list)

    def on_fit_start(self, trainer, module):
        for name, layer in module.named_children():
            layer.register_forward_hook(lambda _m, _i, out, name=name: self.seen[name].append(out.detach().std() if FIXED else out.detach()))

    def on_fit_end(self, trainer, module):
        print({name: torch.stack([t if FIXED else t.std() for t in outs]).mean().item() for name, outs in self.seen.items()})


loader = torch.utils.data.DataLoader([torch.randn(ROWS, 12)] * 35, batch_size=None)
trainer = L.Trainer(accelerator="gpu", devices=1, max_epochs=4, callbacks=[LayerStats()], logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
trainer.fit(Tabular(), loader)
