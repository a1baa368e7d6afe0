"""Train a plain model that is sharded by FSDP2, under torchrun. The argument is the batch size."""
import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

batch_size = int(sys.argv[1])
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
with torch.device("meta"):
    model = nn.Sequential(*[nn.Sequential(nn.Linear(4096, 8192), nn.GELU(), nn.Linear(8192, 4096)) for _ in range(8)])
for layer in model:
    fully_shard(layer)
fully_shard(model)
model.to_empty(device="cuda")

optimizer = torch.optim.AdamW(model.parameters(), fused=True)
for step in range(12):
    loss = model(torch.randn(batch_size, 4096, device="cuda")).sum()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
