import torch
from torch import nn

import rigidsim


def update(critic, opt, transitions):
    observations = torch.randn(transitions, 48, device="cuda")
    value = critic(observations)
    opt.zero_grad()
    value.square().mean().backward()
    opt.step()


worlds = rigidsim.Worlds(4096)
critic = nn.Sequential(nn.Linear(48, 1536), nn.ELU(), nn.Linear(1536, 1536), nn.ELU(), nn.Linear(1536, 1)).cuda()
opt = torch.optim.Adam(critic.parameters())
for iteration in range(8):
    worlds.step()
    update(critic, opt, int(0.07 * torch.cuda.mem_get_info()[1] / (4 * 1536)))
print(worlds.ticks, "ticks")
