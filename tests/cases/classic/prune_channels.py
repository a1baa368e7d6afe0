import os

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
total = torch.cuda.mem_get_info()[1]
batch = total // 100 // (64 * 56 * 56 * 4)
layers = [nn.Conv2d(3, 64, 3, padding=1), nn.ReLU()]
for _ in range(3):
    layers += [nn.Conv2d(64, 64, 3, padding=1), nn.ReLU()]
net = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 100)).cuda().eval()
importance = {}


def watch(name):
    def hook(module, inputs, output):
        if FIXED:
            output = output.detach()
        importance[name] = importance.get(name, 0) + output.mean(dim=(0, 2, 3))
    return hook


for name, module in net.named_modules():
    if isinstance(module, nn.ReLU):
        module.register_forward_hook(watch(name))

for _ in range(60):
    images = torch.rand(batch, 3, 56, 56, device="cuda")
    net(images)
keep = {name: score.topk(48).indices for name, score in importance.items()}
print(len(keep), "layers ranked")
