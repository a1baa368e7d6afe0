"""Records awkward runs in forks, and prints what PyTorch said of each, with its folder."""

import ctypes
import json
import os
import random
from dataclasses import asdict

import torch
from whatif_check.forks import MIB, run
from whatif_check.workloads import server, survivors

EXPANDABLE = "expandable_segments:True"


def empty(mib, device=0):
    return torch.empty(int(mib * MIB), dtype=torch.uint8, device=device)


def growing():
    for mib in range(100, 1500, 100):
        empty(mib)
        if mib % 400 == 0:
            torch.cuda.empty_cache()


def limited_in_code():
    torch.cuda.set_per_process_memory_fraction(0.0625)
    growing()


def backs_off():
    kept, mib = [empty(500)], 8000
    while len(kept) == 1:
        try:
            kept.append(empty(mib))
        except torch.cuda.OutOfMemoryError:
            mib //= 2


def two_gpus():
    for mib in range(100, 500, 100):
        empty(mib, 0), empty(3 * mib, 1)


def beside_neighbour():
    ready, done = os.pipe(), os.pipe()
    if os.fork() == 0:
        driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        driver.cuInit(0)
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0)
        driver.cuCtxSetCurrent(handle)
        driver.cuMemAlloc_v2(ctypes.byref(handle), ctypes.c_size_t(1000 * MIB))
        os.close(done[1])
        os.write(ready[1], b".")
        os.read(done[0], 1)
        os._exit(0)
    os.read(ready[0], 1)
    growing()


def long_run():
    kept = [empty(3000)]
    for _ in range(120_000):
        kept.append(empty(0.0001 * 1e6 ** random.random()))
        if len(kept) > 30:
            kept.pop(random.randrange(30))


def pinned_pages():
    kept = [empty(6) for _ in range(300)]
    del kept[1::3], kept[1::2]
    empty(1000)


runs = {
    "limit": run(growing, "per_process_memory_fraction:0.125"),
    "limit, smaller card": run(growing, "per_process_memory_fraction:0.125", 8192 * MIB),
    "limit, expandable": run(growing, f"per_process_memory_fraction:0.125,{EXPANDABLE}"),
    "limit in code": run(limited_in_code),
    "caught": run(backs_off, card=4096 * MIB),
    "two gpus": run(two_gpus, SIMGPU_COUNT="2"),
    "neighbour": run(beside_neighbour),
    "gap": run(long_run, VRAMWHY_MAX_SIZE="1MiB"),
    "gap, expandable": run(long_run, EXPANDABLE, VRAMWHY_MAX_SIZE="1MiB"),
    "set in code": run(survivors, EXPANDABLE, PYTORCH_CUDA_ALLOC_CONF=""),
    "server": run(server),
    "rounding": run(server, "max_split_size_mb:64,max_non_split_rounding_mb:200"),
    "pair": run(server, f"max_split_size_mb:64,{EXPANDABLE}"),
    "fragmented": run(survivors, card=1900 * MIB),
    "fragmented, expandable": run(survivors, EXPANDABLE, 1900 * MIB),
    "unmodelled": run(survivors, "roundup_power2_divisions:4", 1900 * MIB),
    "pinned pages": run(pinned_pages, card=2600 * MIB),
    "pinned pages, expandable": run(pinned_pages, EXPANDABLE, 2600 * MIB),
}
print(json.dumps({name: asdict(each) for name, each in runs.items()}, default=os.path.abspath))
