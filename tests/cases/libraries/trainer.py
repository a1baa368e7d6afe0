"""Hugging Face's Trainer on the shape of Qwen2.5 0.5B, Llama 3.2 1B or Llama 3 8B."""
import argparse
import os

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, Qwen2Config, Trainer, TrainingArguments

SMALL_BATCH = os.environ.get("SMALL_BATCH") == "1"
CONFIGS = {
    "0.5b": Qwen2Config(vocab_size=151936, hidden_size=896, intermediate_size=4864, num_hidden_layers=24,
                        num_attention_heads=14, num_key_value_heads=2, tie_word_embeddings=True),
    "1b": LlamaConfig(vocab_size=128256, hidden_size=2048, intermediate_size=8192, num_hidden_layers=16,
                      num_attention_heads=32, num_key_value_heads=8, tie_word_embeddings=True),
    "8b": LlamaConfig(vocab_size=128256, hidden_size=4096, intermediate_size=14336, num_hidden_layers=32,
                      num_attention_heads=32, num_key_value_heads=8),
}
parser = argparse.ArgumentParser()
parser.add_argument("--model", choices=CONFIGS, default="0.5b")
parser.add_argument("--bs", type=int, default=1)
parser.add_argument("--seq", type=int, default=512)
parser.add_argument("--dtype", default="float32")
parser.add_argument("--lora", action="store_true")
parser.add_argument("--checkpointing", action="store_true")
parser.add_argument("--eval", type=int, default=0, help="how many texts to evaluate on")
parser.add_argument("--argmax", action="store_true", help="keep only each position's best token for the metrics")
options = parser.parse_args()
batch_size = 1 if SMALL_BATCH else options.bs

with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(CONFIGS[options.model], dtype=getattr(torch, options.dtype), attn_implementation="sdpa")
    model.config.use_cache = False
    if options.lora:
        from peft import LoraConfig, get_peft_model

        model = get_peft_model(model, LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM"))


def texts(count):
    return [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(1000, (count, options.seq))]


arguments = TrainingArguments(output_dir="out", per_device_train_batch_size=batch_size, per_device_eval_batch_size=batch_size,
                              max_steps=2, bf16=True, gradient_checkpointing=options.checkpointing,
                              report_to=[], save_strategy="no", disable_tqdm=True)
trainer = Trainer(model=model, args=arguments, train_dataset=texts(32), eval_dataset=texts(options.eval) or None,
                  compute_metrics=(lambda result: {"texts": len(result.label_ids)}) if options.eval else None,
                  preprocess_logits_for_metrics=(lambda logits, labels: logits.argmax(-1)) if options.argmax else None)
trainer.train()
if options.eval:
    trainer.evaluate()
