import ctypes
import os
from pathlib import Path

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
ann = ctypes.CDLL(str(Path(__file__).resolve().with_name("libann.so")))
ann.ann_reserve.argtypes = [ctypes.c_size_t, ctypes.c_size_t]
total = torch.cuda.mem_get_info()[1]


def train_round(tower, opt):
    for _ in range(6):
        passages = torch.randn(int(0.16 * total / (4 * 8192)), 64, device="cuda")
        tower(passages).mean().backward()
        opt.step()
        opt.zero_grad()


def refresh_index():
    if code := ann.ann_reserve(int(0.45 * total / (4 * 128)), 128):
        raise RuntimeError(f"ann_reserve: CUDA error {code}")
    ann.ann_close()


tower = nn.Sequential(nn.Linear(64, 8192), nn.GELU(), nn.Tanh(), nn.SiLU(), nn.Linear(8192, 128)).cuda()
opt = torch.optim.SGD(tower.parameters(), lr=0.05)
for _ in range(2):
    train_round(tower, opt)
    if FIXED:
        torch.cuda.empty_cache()
    refresh_index()
