"""Serve ten requests at once, each in a thread of its own. A thread that fails does not end the process."""
import os
import threading
import time

import torch

FIXED = os.environ.get("FIXED") == "1"
SMALL_BATCH = os.environ.get("SMALL_BATCH") == "1"
rows = 1 if SMALL_BATCH else 100_000
net = torch.nn.Linear(4096, 4096, device="cuda").requires_grad_(False)
slots = threading.Semaphore(4 if FIXED else 10)
database_answered = threading.Event()


@torch.inference_mode()
def handle():
    with slots:
        hidden = net(torch.randn(rows, 4096, device="cuda"))
        database_answered.wait()
        return hidden.sum().item()


threads = [threading.Thread(target=handle) for _ in range(10)]
for thread in threads:
    thread.start()
    time.sleep(0.1)
threads[-1].join(timeout=2)
database_answered.set()
for thread in threads:
    thread.join()
