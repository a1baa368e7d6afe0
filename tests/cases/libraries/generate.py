"""Generate with 8 layers of Llama 2 7B's shape. The arguments are the batch size, the prompt's length and the new tokens."""
import itertools
import os
import sys

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

SMALL_BATCH = os.environ.get("SMALL_BATCH") == "1"
batch_size, prompt_length, new_tokens = map(int, sys.argv[1:])
if SMALL_BATCH:
    batch_size = 1
config = LlamaConfig(vocab_size=32000, hidden_size=4096, intermediate_size=11008, num_hidden_layers=8,
                     num_attention_heads=32, max_position_embeddings=65536, eos_token_id=None, pad_token_id=0)
with torch.device("meta"):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation="sdpa").eval()
model.to_empty(device="cuda")

# Simulated kernels do not run, so the flag that says whether all sequences have ended is meaningless.
steps = itertools.count()
model._has_unfinished_sequences = lambda *args, **kwargs: next(steps) < new_tokens

prompts = torch.randint(1, 1000, (batch_size, prompt_length)).cuda()
mask = torch.ones(batch_size, prompt_length, dtype=torch.long).cuda()
print(model.generate(prompts, attention_mask=mask, max_new_tokens=new_tokens, do_sample=False).shape)
