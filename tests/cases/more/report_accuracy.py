import os
import tempfile

import torch
from transformers import DistilBertConfig, DistilBertForMaskedLM, Trainer, TrainingArguments

FIXED = os.environ.get("FIXED") == "1"
TOKENS = 96
config = DistilBertConfig(n_layers=1, dim=128, n_heads=4, hidden_dim=256)
per_device = max(1, torch.cuda.mem_get_info()[1] // (45 * 4 * TOKENS * config.vocab_size))


class Paragraphs(torch.utils.data.Dataset):
    def __init__(self, count):
        self.ids = torch.randint(1000, 20000, (count, TOKENS))

    def __len__(self):
        return len(self.ids)

    def __getitem__(self, i):
        return {"input_ids": self.ids[i], "labels": self.ids[i]}


def metrics(result):
    return {"rows": len(result.label_ids)}


with tempfile.TemporaryDirectory() as out:
    args = TrainingArguments(out, per_device_train_batch_size=4, per_device_eval_batch_size=per_device, max_steps=6, save_strategy="no", report_to="none", disable_tqdm=True)
    trainer = Trainer(DistilBertForMaskedLM(config), args, train_dataset=Paragraphs(24), compute_metrics=metrics, preprocess_logits_for_metrics=(lambda logits, labels: logits.argmax(-1)) if FIXED else None)
    trainer.train()
    print(trainer.evaluate(Paragraphs(60 * per_device)))
