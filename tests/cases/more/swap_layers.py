import os

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
WIDTH = 2048


class Mirror:
    def __init__(self, module):
        self.pairs = []
        for weight in module.parameters():
            twin = torch.empty(weight.shape, pin_memory=not FIXED)
            self.pairs.append((weight, twin))

    def pull(self):
        for weight, twin in self.pairs:
            twin.copy_(weight.detach(), non_blocking=True)
        torch.cuda.synchronize()


net = nn.Sequential(*[nn.Linear(WIDTH, WIDTH, bias=False, device="cuda") for _ in range(14)])
opt = torch.optim.Adam(net.parameters())
rows = torch.cuda.mem_get_info()[1] // (100 * 4 * WIDTH)
mirror = None
for step in range(12):
    net(torch.randn(rows, WIDTH, device="cuda")).std().backward()
    opt.step()
    opt.zero_grad()
    if step % 4 == 3:
        mirror = mirror or Mirror(net)
        mirror.pull()
