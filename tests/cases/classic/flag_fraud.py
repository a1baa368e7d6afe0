import os

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
total = torch.cuda.mem_get_info()[1]
rows = int(total * 0.5) // (512 * 8)


def main():
    ledger = torch.randn(rows, 512, dtype=torch.float64, device="cuda")
    ledger -= ledger.mean(0)
    features = ledger.to(torch.bfloat16)
    if FIXED:
        del ledger
    labels = torch.zeros(rows, 1, dtype=torch.bfloat16, device="cuda")

    linear = nn.Linear(512, 1).to("cuda", torch.bfloat16)
    fit(linear, features, labels, rows // 20)
    deep = nn.Sequential(nn.Linear(512, 4096), nn.ReLU(), nn.Linear(4096, 1)).to("cuda", torch.bfloat16)
    fit(deep, features, labels, rows // 6)


def fit(model, features, labels, batch):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for epoch in range(2):
        for x, y in zip(features.split(batch), labels.split(batch)):
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(model(x), y).backward()
            optimizer.step()
    print("fitted", type(model).__name__)


main()
