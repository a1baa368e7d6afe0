import os
import tempfile

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments

FIXED = os.environ.get("FIXED") == "1"
BATCH = 1 if os.environ.get("SMALL_BATCH") == "1" else 2
MAX_LENGTH = 1024

config = LlamaConfig(vocab_size=49152, hidden_size=12288, intermediate_size=49152, num_attention_heads=96, num_key_value_heads=8, num_hidden_layers=16, max_position_embeddings=8192, use_cache=False)
with torch.device("cuda"):
    model = get_peft_model(AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16), LoraConfig(r=16, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM"))


def encode(question, answer):
    ids = torch.cat([torch.randint(3, 49152, (question,))[:MAX_LENGTH], torch.randint(3, 49152, (answer,))])
    return {"input_ids": ids[:MAX_LENGTH] if FIXED else ids}


def collate(rows):
    ids = torch.nn.utils.rnn.pad_sequence([row["input_ids"] for row in rows], batch_first=True)
    return {"input_ids": ids, "labels": ids.masked_fill(ids == 0, -100)}


dialogues = [encode(100 + n * 97 % 400, 7400 if n == 20 else 80 + n * 61 % 420) for n in range(26)]
with tempfile.TemporaryDirectory() as out:
    args = TrainingArguments(out, per_device_train_batch_size=BATCH, num_train_epochs=1, gradient_checkpointing=True, train_sampling_strategy="sequential", save_strategy="no", report_to="none", disable_tqdm=True, logging_steps=2)
    trainer = Trainer(model, args, train_dataset=dialogues, data_collator=collate)
    trainer.train()
