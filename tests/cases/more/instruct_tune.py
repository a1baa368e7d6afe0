import os
import tempfile

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

FIXED = os.environ.get("FIXED") == "1"
SMALL_BATCH = os.environ.get("SMALL_BATCH") == "1"
CONTEXT = 768
GLOBAL_BATCH = 8 * max(1, torch.cuda.mem_get_info()[1] // 2**31)
PARTS = 4 if FIXED else 1


def build_model():
    config = LlamaConfig(vocab_size=4000, hidden_size=768, intermediate_size=3072, num_hidden_layers=10, num_attention_heads=12, use_cache=False)
    with torch.device("cuda"):
        return LlamaForCausalLM(config)


def build_data(count):
    rows = torch.randint(4000, (count, CONTEXT))
    return [{"input_ids": row, "labels": row} for row in rows]


def main(folder):
    args = TrainingArguments(folder, per_device_train_batch_size=1 if SMALL_BATCH else GLOBAL_BATCH // PARTS, gradient_accumulation_steps=PARTS, max_steps=2, save_strategy="no", report_to="none", disable_tqdm=True)
    trainer = Trainer(model=build_model(), args=args, train_dataset=build_data(2 * GLOBAL_BATCH))
    trainer.train()


with tempfile.TemporaryDirectory() as folder:
    main(folder)
