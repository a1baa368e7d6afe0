import os
import tempfile

import torch
import torch.nn.functional as F
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments
from transformers.models.llama.modeling_llama import LlamaMLP

FIXED = os.environ.get("FIXED") == "1"
BATCH = 1 if os.environ.get("SMALL_BATCH") == "1" else 2

balance_terms = []


class Mixture(nn.Module):
    def __init__(self, config, experts=6):
        super().__init__()
        self.router = nn.Linear(config.hidden_size, experts, bias=False)
        self.experts = nn.ModuleList(LlamaMLP(config) for _ in range(experts))

    def forward(self, hidden):
        if self.training:
            usage = F.linear(hidden.float(), self.router.weight.float()).softmax(-1).mean((0, 1))
            balance_terms.append(usage.square().sum())
        weights = self.router(hidden).softmax(-1)
        return sum(weights[..., i, None] * expert(hidden) for i, expert in enumerate(self.experts))


class MixtureTrainer(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        loss = model(**inputs).loss
        if FIXED:
            loss = loss + 0.01 * sum(balance_terms)
            balance_terms.clear()
        return loss


config = LlamaConfig(num_hidden_layers=10, use_cache=False)
with torch.device("meta"):
    model = LlamaForCausalLM(config)
    for layer in model.model.layers:
        layer.mlp = Mixture(config)
model = model.bfloat16().to_empty(device="cuda")

ids = torch.randint(3, 32000, (1024,))
with tempfile.TemporaryDirectory() as out:
    args = TrainingArguments(out, per_device_train_batch_size=BATCH, max_steps=60 // BATCH, save_strategy="no", report_to="none", disable_tqdm=True, logging_steps=5)
    MixtureTrainer(model, args, train_dataset=[{"input_ids": ids, "labels": ids}] * 100).train()
