"""Serve ten requests at once, under inference_mode and with frozen weights, so that no autograd graph can exist."""
import os
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import torch

FIXED = os.environ.get("FIXED") == "1"
SMALL_BATCH = os.environ.get("SMALL_BATCH") == "1"
rows = 1 if SMALL_BATCH else 100_000
net = torch.nn.Linear(4096, 4096, device="cuda").requires_grad_(False)
database_answered = threading.Event()


@torch.inference_mode()
def handle():
    hidden = net(torch.randn(rows, 4096, device="cuda"))
    database_answered.wait()
    return hidden.sum().item()


with ThreadPoolExecutor(4 if FIXED else 10) as pool:
    futures = []
    for request in range(10):
        futures.append(pool.submit(handle))
        time.sleep(0.1)
    wait(futures, timeout=2, return_when=FIRST_EXCEPTION)
    database_answered.set()
    print(len([future.result() for future in futures]), "answers")
