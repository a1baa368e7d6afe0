import os

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
total = torch.cuda.mem_get_info()[1]
heads, length = 8, 512
batch = total // 110 // (heads * length * length * 4)


class LayoutAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(256, 768)
        self.slopes = nn.Parameter(torch.ones(heads, 1, 1))
        self.biases = {}

    def bias(self, positions):
        key = positions.shape if FIXED else positions
        if key not in self.biases:
            distance = positions[:, None, :, None] - positions[:, None, None, :]
            self.biases[key] = distance.abs() * self.slopes
        return self.biases[key]

    def forward(self, tokens, positions):
        q, k, v = self.qkv(tokens).view(batch, length, 3, heads, 32).permute(2, 0, 3, 1, 4)
        return (q @ k.mT - self.bias(positions)).softmax(-1) @ v


layer = LayoutAttention().cuda().eval()
with torch.inference_mode():
    for page in range(250):
        tokens = torch.randn(batch, length, 256, device="cuda")
        positions = torch.arange(length, device="cuda").float().expand(batch, length)
        fields = layer(tokens, positions).argmax(-1).cpu()
print("parsed", page + 1)
