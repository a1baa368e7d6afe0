import os
import random
import tempfile

FIXED = os.environ.get("FIXED") == "1"
BATCH = 1 if os.environ.get("SMALL_BATCH") == "1" else 4
if FIXED:
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"

import torch  # noqa: E402
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments  # noqa: E402

with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=151936, hidden_size=2048, intermediate_size=8192, num_attention_heads=16, num_hidden_layers=4, use_cache=False), dtype=torch.bfloat16)


def collate(rows):
    ids = torch.nn.utils.rnn.pad_sequence([row["input_ids"] for row in rows], batch_first=True)
    return {"input_ids": ids, "labels": ids.masked_fill(ids == 0, -100)}


lengths = random.Random(3)
chats = [{"input_ids": torch.randint(3, 151936, (lengths.randint(300, 1000),))} for _ in range(160)]
with tempfile.TemporaryDirectory() as out:
    args = TrainingArguments(out, per_device_train_batch_size=BATCH, gradient_accumulation_steps=2, num_train_epochs=1, save_strategy="no", report_to="none", disable_tqdm=True, logging_steps=2)
    Trainer(model, args, train_dataset=chats, data_collator=collate).train()
