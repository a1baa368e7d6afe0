"""Train a Llama of 0.9 billion parameters under torchrun. The arguments are `ddp` or `fsdp2`, the batch size and the length."""
import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM, LlamaConfig

FIXED = os.environ.get("FIXED") == "1"
SMALL_BATCH = os.environ.get("SMALL_BATCH") == "1"
mode, batch_size, length = sys.argv[1], 1 if SMALL_BATCH else int(sys.argv[2]), int(sys.argv[3])
rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
config = LlamaConfig(vocab_size=32000, hidden_size=2048, intermediate_size=8192, num_hidden_layers=12,
                     num_attention_heads=32, num_key_value_heads=8, use_cache=False)
with torch.device("meta"):
    model = AutoModelForCausalLM.from_config(config)

if mode == "ddp":
    model.to_empty(device="cuda")
    # The simulated collectives move no data, so the two steps that read what the other ranks sent are turned off.
    torch.nn.parallel.distributed._verify_param_shape_across_processes = lambda *args, **kwargs: None
    dist.Reducer._rebuild_buckets = lambda self: False
    model = DistributedDataParallel(model, device_ids=[rank], gradient_as_bucket_view=FIXED)
    model._has_rebuilt_buckets = True
else:
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16)
    for layer in model.model.layers:
        fully_shard(layer, mp_policy=policy)
    fully_shard(model, mp_policy=policy)
    model.to_empty(device="cuda")

optimizer = torch.optim.AdamW(model.parameters(), fused=True)
for step in range(3):
    tokens = torch.randint(1000, (batch_size, length)).cuda()
    loss = model(input_ids=tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
