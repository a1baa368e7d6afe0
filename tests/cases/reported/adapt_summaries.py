import os

import torch
from accelerate import Accelerator
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig

FIXED = os.environ.get("FIXED") == "1"
BATCH = 1 if os.environ.get("SMALL_BATCH") == "1" else 4

accelerator = Accelerator()
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(LlamaConfig(num_hidden_layers=20, use_cache=False), dtype=torch.bfloat16)
    model.gradient_checkpointing_enable()
    model = get_peft_model(model, LoraConfig(r=8, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM"))
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=2e-4)
articles = torch.utils.data.DataLoader(torch.randint(3, 32000, (16, 1024)), batch_size=BATCH)
model, optimizer, articles = accelerator.prepare(model, optimizer, articles)


@torch.no_grad()
def validate():
    model.eval()
    return sum(model(input_ids=ids, labels=ids).loss.item() for ids in articles)


model.train()
for epoch in range(2):
    if FIXED:
        model.train()
    for ids in articles:
        loss = model(input_ids=ids, labels=ids).loss
        accelerator.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
    validate()
    print("epoch", epoch)
