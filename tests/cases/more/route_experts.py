import os

import torch
import torch.nn.functional as F
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
DIM, CODES = 192, 6144


class Quantizer(nn.Module):
    def __init__(self):
        super().__init__()
        self.codes = nn.Parameter(torch.randn(CODES, DIM))
        self.register_buffer("popularity", torch.zeros(CODES))

    def forward(self, z):
        affinity = z @ self.codes.T
        if self.training:
            soft = affinity.softmax(-1)
            if FIXED:
                soft = soft.detach()
            self.popularity = 0.99 * self.popularity + 0.01 * soft.mean(0)
        chosen = F.embedding(affinity.argmax(-1), self.codes)
        return z + (chosen - z).detach(), F.mse_loss(chosen, z)


class Codec(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.quantizer, self.up = nn.Linear(80, DIM), Quantizer(), nn.Linear(DIM, 80)

    def forward(self, mel):
        z, commitment = self.quantizer(self.down(mel))
        return F.l1_loss(self.up(z), mel) + 0.25 * commitment


frames = torch.cuda.mem_get_info()[1] // (70 * 4 * CODES)
codec = Codec().cuda()
opt = torch.optim.RMSprop(codec.parameters(), lr=3e-4)
for it in range(160):
    codec(torch.randn(frames, 80, device="cuda")).backward()
    opt.step()
    opt.zero_grad()
print("codes", len(codec.quantizer.popularity))
