import os
import subprocess
import sys

import torch
from torch import nn

FIXED, SMALL_BATCH = os.environ.get("FIXED") == "1", os.environ.get("SMALL_BATCH") == "1"


def annotate(total):
    depth = int(total * 0.58) // (4096 * 4096 * 4)
    teacher = nn.Sequential(*[nn.Linear(4096, 4096, device="cuda") for _ in range(depth)])
    with torch.no_grad():
        return teacher, [teacher(torch.randn(128, 4096, device="cuda")).argmax(1).cpu() for _ in range(5)]


def fit(total):
    student = nn.Sequential(nn.Linear(512, 4096), nn.ReLU(), nn.Linear(4096, 10)).cuda()
    optimizer = torch.optim.SGD(student.parameters(), lr=0.1)
    for _ in range(5):
        inputs = torch.randn(1 if SMALL_BATCH else total // 5 // (4096 * 4), 512, device="cuda")
        optimizer.zero_grad()
        student(inputs).square().mean().backward()
        optimizer.step()


total = torch.cuda.mem_get_info()[1]
if sys.argv[1:] == ["fit"]:
    fit(total)
else:
    teacher, labels = annotate(total)
    print(len(labels), "batches labelled", flush=True)
    if FIXED:
        del teacher
        torch.cuda.empty_cache()
    sys.exit(subprocess.run([sys.executable, __file__, "fit"]).returncode)
