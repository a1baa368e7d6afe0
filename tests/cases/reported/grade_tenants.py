import os

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig

FIXED = os.environ.get("FIXED") == "1"
BATCH = 1 if os.environ.get("SMALL_BATCH") == "1" else 4

config = LlamaConfig(hidden_size=12288, intermediate_size=49152, num_attention_heads=96, num_key_value_heads=8, num_hidden_layers=17)
with torch.device("cuda"):
    base = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def recipe():
    return LoraConfig(r=128, target_modules=["q_proj", "v_proj", "down_proj"], task_type="CAUSAL_LM", inference_mode=True)


@torch.no_grad()
def perplexity(model):
    ids = torch.randint(3, 32000, (4, 1024)).cuda()
    return torch.stack([model(input_ids=rows, labels=rows, use_cache=False).loss for rows in ids.split(BATCH)]).mean().exp().item()


with torch.device("cuda"):
    model = get_peft_model(base, recipe(), adapter_name="house").eval()
results = {"house": perplexity(model)}
for tenant in [f"tenant{n}" for n in range(12)]:
    with torch.device("cuda"):
        model.add_adapter(tenant, recipe())
    model.set_adapter(tenant, inference_mode=True)
    results[tenant] = perplexity(model)
    print("graded", tenant)
    if FIXED:
        model.set_adapter("house", inference_mode=True)
        model.delete_adapter(tenant)
