import sys

import torch
from torch import nn


def load():
    net = nn.Sequential(nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 2, 3, padding=1))
    return net.to("cuda").eval()


def main():
    try:
        net = load()
    except RuntimeError as error:
        sys.exit(f"Could not place the model on the GPU; try a smaller one. ({str(error)[:60]})")
    count = max(1, torch.cuda.mem_get_info()[0] // (30 * 4 * 32 * 512 * 512))
    with torch.no_grad():
        for album in range(5):
            print(net(torch.rand(count, 1, 512, 512, device="cuda")).shape)


main()
