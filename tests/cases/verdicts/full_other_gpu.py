"""The job works on GPU 1. One stray line touches GPU 0, which a neighbour has filled."""
import os
import subprocess
import sys

import torch

FIXED = os.environ.get("FIXED") == "1"
FILL = """
import time, torch
table = torch.empty(torch.cuda.mem_get_info()[0] - (64 << 20), dtype=torch.uint8, device="cuda")
print(flush=True)
time.sleep(60)
"""

neighbour = subprocess.Popen([sys.executable, "-c", FILL], stdout=subprocess.PIPE)
try:
    neighbour.stdout.readline()
    table = torch.zeros(1 << 20, device="cuda:1")
    mask = torch.ones(8, device="cuda:1" if FIXED else "cuda")
finally:
    neighbour.kill()
