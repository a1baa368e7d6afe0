import tempfile

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments

MICRO_BATCH, BATCH = 2, 16
config = LlamaConfig(hidden_size=12288, intermediate_size=49152, num_attention_heads=96, num_key_value_heads=8, num_hidden_layers=16, use_cache=False)
with torch.device("cuda"):
    model = get_peft_model(AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16), LoraConfig(r=64, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM"))


class LoggingTrainer(Trainer):
    losses = []

    def training_step(self, *args, **kwargs):
        self.losses.append(super().training_step(*args, **kwargs))
        return self.losses[-1]


ids = torch.randint(3, 32000, (512,))
with tempfile.TemporaryDirectory() as out:
    args = TrainingArguments(out, per_device_train_batch_size=MICRO_BATCH, gradient_accumulation_steps=BATCH // MICRO_BATCH, num_train_epochs=1, save_strategy="no", report_to="none", disable_tqdm=True)
    trainer = LoggingTrainer(model, args, train_dataset=[{"input_ids": ids, "labels": ids}] * (3 * BATCH))
    trainer.train()
print(len(trainer.losses), "micro-batches")
