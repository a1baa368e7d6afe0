"""TRL's SFTTrainer with LoRA, on Llama 3.2 1B's shape. Its defaults turn on checkpointing and mixed precision."""
import os

import torch
from datasets import Dataset
from peft import LoraConfig
from tokenizers import Tokenizer, models
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast
from trl import SFTConfig, SFTTrainer

FIXED = os.environ.get("FIXED") == "1"
SMALL_BATCH = os.environ.get("SMALL_BATCH") == "1"
config = LlamaConfig(vocab_size=128256, hidden_size=2048, intermediate_size=8192, num_hidden_layers=16,
                     num_attention_heads=32, num_key_value_heads=8, tie_word_embeddings=True)
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
words = Tokenizer(models.WordLevel({"<pad>": 0, "<eos>": 1, "<unk>": 2}, "<unk>"))
tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<eos>")
texts = Dataset.from_dict({"input_ids": [[5] * 2048] * 16})
arguments = SFTConfig(output_dir="out", max_steps=2, max_length=2048, report_to=[], save_strategy="no", disable_tqdm=True,
                      per_device_train_batch_size=1 if SMALL_BATCH else 2 if FIXED else 8)
trainer = SFTTrainer(model=model, args=arguments, train_dataset=texts, processing_class=tokenizer,
                     peft_config=LoraConfig(r=16, target_modules="all-linear"))
trainer.train()
