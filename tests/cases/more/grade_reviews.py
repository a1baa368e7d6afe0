import random
import tempfile

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import RobertaConfig, RobertaForSequenceClassification, Trainer, TrainingArguments

random.seed(3)
size = max(2, torch.cuda.mem_get_info()[1] // 2**27)


def reviews(count):
    return [torch.randint(5, 9000, (random.randint(20, 60 + 40 * (n % 9)),)) for n in range(count)]


def collate(items):
    ids = pad_sequence(items, batch_first=True, padding_value=1)
    return {"input_ids": ids, "labels": torch.zeros(len(items), dtype=torch.long)}


with torch.device("cuda"):
    model = RobertaForSequenceClassification(RobertaConfig(vocab_size=9000, num_hidden_layers=3, num_labels=5))
with tempfile.TemporaryDirectory() as scratch:
    args = TrainingArguments(scratch, per_device_train_batch_size=size, per_device_eval_batch_size=size, gradient_accumulation_steps=3, num_train_epochs=3, eval_strategy="epoch", save_strategy="no", report_to="none", disable_tqdm=True, remove_unused_columns=False)
    trainer = Trainer(model, args, collate, reviews(12 * size), reviews(6 * size), compute_metrics=lambda p: {"rows": len(p.predictions)})
    trainer.train()
