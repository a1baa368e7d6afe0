"""Generate from long prompts with the one model that the program has."""
import os

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

FIXED = os.environ.get("FIXED") == "1"
SMALL_BATCH = os.environ.get("SMALL_BATCH") == "1"
batch_size = 1 if SMALL_BATCH else 2 if FIXED else 16
config = LlamaConfig(vocab_size=8000, hidden_size=1024, intermediate_size=4096, num_hidden_layers=8, num_attention_heads=8)
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
# Simulated kernels do not run, so the flag that says whether all sequences have ended is meaningless.
unfinished = iter([True] * 4 + [False])
model._has_unfinished_sequences = lambda *args, **kwargs: next(unfinished)
model.generate(torch.ones(batch_size, 1024, dtype=torch.long).cuda(), max_new_tokens=4)
