import torch
from torch import nn

total = torch.cuda.mem_get_info()[1]
listeners = int(total * 0.56) // (128 * 4)
songs = 200_000

taste = nn.Embedding(listeners, 128, device="cuda")
sound = nn.Embedding(songs, 128, device="cuda")
optimizer = torch.optim.SGD([*taste.parameters(), *sound.parameters()], lr=0.05)

for step in range(20):
    who = torch.randint(listeners, (2048,), device="cuda")
    what = torch.randint(songs, (2048,), device="cuda")
    plays = torch.rand(2048, device="cuda")
    loss = nn.functional.mse_loss((taste(who) * sound(what)).sum(1), plays)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("trained", step + 1, "steps")
