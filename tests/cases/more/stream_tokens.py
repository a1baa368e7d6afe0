import os
import resource
import tempfile

import numpy as np
import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
WINDOW, WINDOWS = 4096, 30


def write_shard(file, windows):
    file.seek(0)
    file.truncate()
    file.write(np.ones(windows * WINDOW, np.int64).tobytes())
    file.flush()


rows = int(0.1 * torch.cuda.mem_get_info()[1] / (4 * 512))
lm = nn.Sequential(nn.Embedding(rows, 512, device="cuda"), nn.Linear(512, 64, device="cuda"))
opt = torch.optim.SGD(lm.parameters(), lr=0.1)
with tempfile.TemporaryFile() as shard:
    write_shard(shard, WINDOWS)
    corpus = np.memmap(shard, np.int64, "r", shape=(WINDOWS, WINDOW))
    for epoch in range(2):
        for window in corpus:
            lm(torch.from_numpy(window.copy()).cuda()).mean().backward()
            opt.step()
            opt.zero_grad()
        if not FIXED:
            write_shard(shard, WINDOWS // 3)
