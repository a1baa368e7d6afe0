import os

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
SMALL_BATCH = os.environ.get("SMALL_BATCH") == "1"
total = torch.cuda.mem_get_info()[1]
listeners = int(total * 0.56) // (128 * 4)
songs = 200_000
batch = 1 if SMALL_BATCH else 2048

taste = nn.Embedding(listeners, 128, sparse=FIXED, device="cuda")
sound = nn.Embedding(songs, 128, device="cuda")
optimizer = torch.optim.SGD([*taste.parameters(), *sound.parameters()], lr=0.05)

for step in range(20):
    who = torch.randint(listeners, (batch,), device="cuda")
    what = torch.randint(songs, (batch,), device="cuda")
    plays = torch.rand(batch, device="cuda")
    loss = nn.functional.mse_loss((taste(who) * sound(what)).sum(1), plays)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("trained", step + 1, "steps")
