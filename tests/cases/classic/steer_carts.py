import random

import torch
from torch import nn

total = torch.cuda.mem_get_info()[1]
capacity = 150
carts = int(total * 0.7) // capacity // (4096 * 4)
policy = nn.Sequential(nn.Linear(4096, 256), nn.ReLU(), nn.Linear(256, 4)).cuda()
optimizer = torch.optim.RMSprop(policy.parameters())
memory = []
random.seed(1)

for step in range(260):
    view = torch.rand(carts, 4096, device="cuda")
    with torch.no_grad():
        action = policy(view).argmax(1, keepdim=True)
    transition = (view, action, torch.rand(carts, 1, device="cuda"))
    if len(memory) < capacity:
        memory.append(transition)
    else:
        memory[random.randrange(capacity)] = transition
    if step >= 20 and step % 4 == 0:
        views, actions, rewards = map(torch.cat, zip(*random.sample(memory, 4)))
        loss = nn.functional.smooth_l1_loss(policy(views).gather(1, actions), rewards)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(len(memory), "transitions")
