import os
import random

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
CHANNELS = 64
TYPICAL = int((0.02 * torch.cuda.mem_get_info()[1] / (4 * CHANNELS)) ** 0.5)


def read_fasta():
    rng = random.Random(5)
    for n in range(70):
        residues = 9 * TYPICAL if n == 47 else rng.randint(TYPICAL // 2, TYPICAL)
        yield f"P{n:05}", torch.randint(20, (residues,))


class Contacts(nn.Module):
    def __init__(self):
        super().__init__()
        self.residue, self.out = nn.Embedding(20, CHANNELS), nn.Linear(CHANNELS, 1)

    def forward(self, sequence):
        single = self.residue(sequence)
        pair = single[:, None] * single[None]
        return self.out(pair).sigmoid().mean()


net = Contacts().cuda().eval()
density = {}
with torch.inference_mode():
    for accession, sequence in read_fasta():
        if FIXED:
            sequence = sequence[:TYPICAL]
        density[accession] = net(sequence.cuda()).item()
print(len(density))
