import os

import lightning as L
import torch
from transformers import BertConfig, BertForTokenClassification

FIXED = os.environ.get("FIXED") == "1"
BATCH = 1 if os.environ.get("SMALL_BATCH") == "1" else 16
SETTINGS = {"seed": 7, "lr": 3e-5, "gpu_share": 1.0 if FIXED else 0.4}


def prepare_runtime():
    L.seed_everything(SETTINGS["seed"], verbose=False)
    torch.set_float32_matmul_precision("high")
    torch.cuda.set_per_process_memory_fraction(SETTINGS["gpu_share"])


class Tagger(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.bert = BertForTokenClassification(BertConfig(hidden_size=1024, intermediate_size=4096, num_attention_heads=16, num_hidden_layers=16, num_labels=9))

    def training_step(self, ids, batch_idx):
        return self.bert(ids, labels=ids % 9).loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=SETTINGS["lr"])


prepare_runtime()
with torch.device("cuda"):
    tagger = Tagger()
trainer = L.Trainer(max_epochs=1, accelerator="gpu", devices=1, logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
trainer.fit(tagger, torch.utils.data.DataLoader(torch.randint(1000, 30000, (64, 512)), batch_size=BATCH))
print("done")
