"""Records, in forks, what real drivers and libraries make PyTorch's allocator do. Prints each run."""

import json
import os
from dataclasses import asdict

import torch
from whatif_check.forks import MIB, run

EXPANDABLE = "expandable_segments:True"
WORKSPACE = {"SIMGPU_WORKSPACE_MIB": "12000", "TORCH_CUDNN_V8_API_DISABLED": "0"}


def empty(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")


def tie():
    """Two segments have equal holes. The newer one is whole again only if the older one's hole is taken."""
    empty(200)
    kept, hole = [empty(100)], empty(100)
    empty(200)
    neighbour = empty(100)
    del hole
    kept.append(empty(100))
    del neighbour
    empty(200)


def handed_over():
    """Each buffer is still in use on another stream when the next two are made."""
    side, counter = torch.cuda.Stream(), empty(1)
    for _ in range(10):
        empty(500).record_stream(side)
        counter.add_(1)


def handed_over_later():
    """The first buffers are small, so that their waits are seen whole on any card."""
    side, counter = torch.cuda.Stream(), empty(1)
    for mib in [20] * 6 + [300, 400, 500, 600]:
        empty(mib).record_stream(side)
        counter.add_(1)
    empty(500)


def unrelated_events():
    """Events that the program itself records, just before a free."""
    side = torch.cuda.Stream()
    for _ in range(10):
        buffer, event = empty(500), torch.Event("cuda")
        event.record(side)
        del buffer


def in_mem_pool():
    empty(1000)
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        empty(300)
    empty(200)
    torch.cuda.empty_cache()
    empty(100)
    del pool
    empty(1200)


def convolve(is_benchmark, last_mib=0):
    """It keeps 8 MiB in each step."""

    def train():
        torch.backends.cudnn.benchmark = is_benchmark
        layers = [torch.nn.Conv2d(3, 64, 3), torch.nn.ReLU(), torch.nn.Conv2d(64, 64, 3)]
        model, features = torch.nn.Sequential(*layers).cuda(), []
        for _ in range(40):
            output = model(torch.randn(32, 3, 128, 128, device="cuda"))
            output.mean().backward()
            model.zero_grad()
            features.append(output.detach()[:2].clone())
        if last_mib:
            empty(last_mib)

    return train


def like_a_workspace():
    """After the allocator has measured the free memory, one large block and an emptied cache."""
    kept = empty(1)
    try:
        empty(20_000)
    except torch.cuda.OutOfMemoryError:
        empty(12_000)
    torch.cuda.empty_cache()
    del kept


runs = {
    "falling": run(tie),
    "rising": run(tie, SIMGPU_RISING_ADDRESSES="1"),
    "tie, expandable": run(tie, EXPANDABLE),
    "at once": run(handed_over, SIMGPU_LAG="0"),
    "delayed": run(handed_over, SIMGPU_LAG="3"),
    "delayed, short": run(handed_over, card=1600 * MIB, SIMGPU_LAG="3"),
    "delayed, later": run(handed_over_later, SIMGPU_LAG="3"),
    "delayed, short later": run(handed_over_later, card=1600 * MIB, SIMGPU_LAG="3"),
    "unrelated events": run(unrelated_events, SIMGPU_LAG="3"),
    "MemPool": run(in_mem_pool),
    "MemPool, expandable": run(in_mem_pool, EXPANDABLE),
    "MemPool, short": run(in_mem_pool, card=1650 * MIB),
    "no benchmark": run(convolve(False), **WORKSPACE),
    "benchmark": run(convolve(True), **WORKSPACE),
    "benchmark, small card": run(convolve(True), card=4096 * MIB, **WORKSPACE),
    "benchmark, outlier": run(convolve(True, 16_000), **WORKSPACE),
    "older interface": run(convolve(True), SIMGPU_WORKSPACE_MIB="12000"),
    "like a workspace": run(like_a_workspace),
}
print(json.dumps({name: asdict(each) for name, each in runs.items()}, default=os.path.abspath))
