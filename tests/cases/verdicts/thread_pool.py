"""A pool of 12 threads runs one job at a time. PyTorch makes one cuBLAS handle for each thread."""
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch

net, lock = torch.nn.Linear(4096, 4096, device="cuda"), threading.Lock()


@torch.inference_mode()
def handle(request):
    with lock:
        hidden = torch.randn(100_000, 4096, device="cuda")
        for _ in range(6):
            hidden = hidden + net(hidden).relu()
            time.sleep(0.02)
        return hidden[-8:].cpu()


with ThreadPoolExecutor(12) as pool:
    list(pool.map(handle, range(12)))
