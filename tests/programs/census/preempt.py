"""A healthy job that saves a checkpoint and exits when a scheduler asks it to."""

import signal
import sys
import time

import torch


def save(*_: object) -> None:
    print("checkpoint saved", flush=True)
    sys.exit(0)


dataset = [{"input_ids": [7] * 512, "labels": [7] * 512} for _ in range(15000)]
model = torch.nn.Linear(16384, 16384, device="cuda")
signal.signal(signal.SIGTERM, save)
print("ready", flush=True)
while True:
    time.sleep(0.05)
