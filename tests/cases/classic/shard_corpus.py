import os

import torch
import torch.multiprocessing as mp
from torch import nn

FIXED = os.environ.get("FIXED") == "1"


def work(rank, barrier):
    device = torch.device("cuda", rank)
    if FIXED:
        torch.cuda.set_device(rank)
    total = torch.cuda.mem_get_info(device)[1]
    rows = int(total * 0.36) // (768 * 4)
    passages = torch.randn(rows, 768, device="cuda")
    encoder = nn.Sequential(nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 128)).to(device)
    barrier.wait(60)
    with torch.no_grad():
        for chunk in passages.split(rows // 8):
            encoder(chunk.to(device)).norm(dim=1).max().item()
    barrier.wait(60)
    print("rank", rank, "encoded", rows)


if __name__ == "__main__":
    world = 2
    barrier = mp.get_context("spawn").Barrier(world)
    mp.spawn(work, args=(barrier,), nprocs=world)
