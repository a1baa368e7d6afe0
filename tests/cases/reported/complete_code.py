from collections import OrderedDict

import torch
from fastapi import FastAPI
from fastapi.testclient import TestClient
from transformers import AutoModelForCausalLM, LlamaConfig

BUDGET = 8 << 30
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(LlamaConfig(num_hidden_layers=12, max_position_embeddings=4096), dtype=torch.bfloat16).eval()
app = FastAPI()
prefixes = OrderedDict()


def size(state):
    return sum(layer.keys.nbytes + layer.values.nbytes for layer in state.layers)


@app.post("/complete/{document}")
def complete(document: int):
    with torch.inference_mode():
        known = prefixes.pop(document, None)
        ids = torch.randint(3, 32000, (1, 1200 + document * 211 % 900 if known is None else 16)).cuda()
        out = model(ids, past_key_values=known, use_cache=True, logits_to_keep=1)
    prefixes[document] = out.past_key_values
    while sum(map(size, prefixes.values())) > BUDGET:
        prefixes.popitem(last=False)
    return {"hit": known is not None}


with TestClient(app) as client:
    hits = sum(client.post(f"/complete/{n - 2 if n % 5 == 4 else n}").json()["hit"] for n in range(60))
print(hits, "hits;", len(prefixes), "prefixes kept")
