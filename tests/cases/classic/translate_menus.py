import copy
import os

import torch
from torch import nn

FIXED, SMALL_BATCH = os.environ.get("FIXED") == "1", os.environ.get("SMALL_BATCH") == "1"
total = torch.cuda.mem_get_info()[1]
depth = max(2, total // 25 // (2048 * 2048 * 4))
model = nn.Sequential(*[nn.Linear(2048, 2048, device="cuda") for _ in range(depth)])
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
candidates = []


def run_epoch():
    for _ in range(3):
        source = torch.randn(1 if SMALL_BATCH else 512, 2048, device="cuda")
        loss = nn.functional.mse_loss(model(source), source)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


for epoch in range(36):
    score = run_epoch()
    weights = copy.deepcopy(model.state_dict())
    candidates.append({"epoch": epoch, "score": score, "weights": weights})
    if FIXED:
        candidates = [min(candidates, key=lambda entry: entry["score"])]
best = min(candidates, key=lambda entry: entry["score"])
model.load_state_dict(best["weights"])
print("best epoch", best["epoch"])
