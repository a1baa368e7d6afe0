import copy

import lightning as L
import torch
from transformers import ViTConfig, ViTForImageClassification


class Averaging(L.Callback):
    shadow = None

    @torch.no_grad()
    def on_train_batch_end(self, trainer, module, *args):
        if trainer.global_step == 6:
            self.shadow = copy.deepcopy(module.vit).requires_grad_(False)
        elif self.shadow is not None:
            torch._foreach_lerp_(list(self.shadow.parameters()), list(module.vit.parameters()), 0.001)

    def on_validation_start(self, trainer, module):
        self.backup = {name: value.clone() for name, value in module.vit.state_dict().items()}
        module.vit.load_state_dict(self.shadow.state_dict())

    def on_validation_end(self, trainer, module):
        module.vit.load_state_dict(self.backup)


class Inspector(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.vit = ViTForImageClassification(ViTConfig(hidden_size=2048, intermediate_size=8192, num_attention_heads=16, num_hidden_layers=8, num_labels=12))
        self.maps = []

    def training_step(self, batch, batch_idx):
        return self.vit(batch[0] / 255, labels=batch[1]).loss

    def validation_step(self, batch, batch_idx):
        self.maps.append(self.vit.vit(batch[0] / 255).last_hidden_state)

    def on_validation_epoch_end(self):
        self.log("spread", torch.stack([tokens.std() for tokens in self.maps]).mean())
        self.maps.clear()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), fused=True)


parts = torch.utils.data.TensorDataset(torch.zeros(1, 3, 224, 224, dtype=torch.uint8).expand(240, -1, -1, -1), torch.arange(240) % 12)
with torch.device("cuda"):
    model = Inspector()
trainer = L.Trainer(max_epochs=3, callbacks=[Averaging()], num_sanity_val_steps=0, accelerator="gpu", devices=1, logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
trainer.fit(model, torch.utils.data.DataLoader(parts, batch_size=24), torch.utils.data.DataLoader(parts, batch_size=24))
print("done")
