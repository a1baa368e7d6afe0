"""Programs that load the allocator in different ways. None looks at the size of the card."""

from __future__ import annotations

import ctypes
import importlib
import random
from collections.abc import Callable
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]
from torch import nn

MIB = 1 << 20


def _empty(size: float) -> Any:
    return torch.empty(int(size), dtype=torch.uint8, device="cuda")


def _trainer(model: Any) -> Callable[[Any], None]:
    """RMSprop in a few lines, since torch.optim takes seconds to import."""
    weights = list(model.parameters())
    squares = [torch.zeros_like(weight) for weight in weights]

    def step(loss: Any) -> None:
        loss.backward()
        gradients = [weight.grad for weight in weights]
        with torch.no_grad():
            torch._foreach_addcmul_(squares, gradients, gradients)
            torch._foreach_addcdiv_(weights, gradients, torch._foreach_sqrt(squares))
        model.zero_grad()

    return step


def transformer() -> None:
    """Training on sequences of random length."""
    layer = nn.TransformerEncoderLayer(512, 8, batch_first=True, device="cuda")
    model = nn.TransformerEncoder(layer, 3)
    step = _trainer(model)
    for _ in range(12):
        step(model(torch.randn(48, random.randint(16, 512), 512, device="cuda")).square().mean())


def convnet() -> None:
    """Training on ever larger images, with an evaluation and empty_cache() after each size."""
    widths = [(3, 48), (48, 96), (96, 192)]
    stages = [
        [nn.Conv2d(a, b, 3, 2, device="cuda"), nn.BatchNorm2d(b, device="cuda"), nn.GELU()] for a, b in widths
    ]
    model = nn.Sequential(*(layer for stage in stages for layer in stage))
    step = _trainer(model)
    for side in range(160, 449, 72):
        for batch in (64, 64, 37):
            step(model(torch.randn(batch, 3, side, side, device="cuda")).mean())
        with torch.no_grad():
            model(torch.randn(150, 3, side, side, device="cuda"))
        torch.cuda.empty_cache()


def generation() -> None:
    """A key-value cache that grows by concatenation."""
    caches = [torch.zeros(32, 100, 1024, device="cuda") for _ in range(8)]
    for _ in range(70):
        for index, cache in enumerate(caches):
            caches[index] = torch.cat([cache, torch.zeros(32, 16, 1024, device="cuda")], 1)
            (caches[index] @ torch.zeros(32, 1024, 8, device="cuda")).softmax(1)


def streams() -> None:
    """Batches prepared on two side streams, and trained on from the main one."""
    model = nn.Sequential(nn.Linear(1024, 4096, device="cuda"), nn.GELU(), nn.Linear(4096, 64, device="cuda"))
    step, sides = _trainer(model), [torch.cuda.Stream() for _ in range(2)]
    for index in range(24):
        with torch.cuda.stream(sides[index % 2]):
            batch = torch.randn(random.randint(2_000, 30_000), 1024, device="cuda").tanh()
        step(model(batch).mean())


def survivors() -> None:
    """Small results that outlive large temporaries, and pin their segments."""
    kept = []
    for _ in range(40):
        _empty(random.uniform(100, 900) * MIB)
        kept.append(_empty(random.uniform(2, 24) * MIB))


def server() -> None:
    """Buffers from 100 bytes to 300 MiB, which come and go in no order."""
    live: list[Any] = []
    for _ in range(2500):
        live.append(_empty(100 * 3e6 ** random.random()))
        if len(live) > 100:
            live.pop(random.randrange(len(live)))


def tidy_server() -> None:
    """Buffers of a few sizes, so that free blocks often tie, and empty_cache() now and then."""
    live: list[Any] = []
    for request in range(1500):
        live.append(_empty(random.choice([0.3, 3, 6, 24, 48, 96, 200]) * MIB))
        if len(live) > 60:
            live.pop(random.randrange(len(live)))
        if request % 250 == 249:
            del live[::2]
            torch.cuda.empty_cache()


def other_library() -> None:
    """Training beside a library that takes a workspace from the driver after each epoch."""
    driver, workspace = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
    model = nn.Sequential(*(nn.Linear(2048, 2048, device="cuda") for _ in range(4)))
    step = _trainer(model)
    for epoch in range(1, 4):
        for _ in range(4):
            step(model(torch.randn(random.randint(8_000, 24_000), 2048, device="cuda")).mean())
        if driver.cuMemAlloc_v2(ctypes.byref(workspace), ctypes.c_size_t(epoch * 300 * MIB)):
            raise MemoryError("the driver refused the workspace")
        _empty(50 * MIB)
        driver.cuMemFree_v2(workspace)


def graphs() -> None:
    """Inference on batches of random size, beside two CUDA graphs."""
    static, captured = _empty(60 * MIB), [torch.cuda.CUDAGraph() for _ in range(2)]
    for graph in captured:
        with torch.cuda.graph(graph):
            static.copy_(static + static * 2)
    outputs = []
    for _ in range(30):
        outputs.append((_empty(random.uniform(20, 500) * MIB) + 1)[: 9 * MIB].clone())


def prefetch() -> None:
    """Batches that a side stream makes and the main one reads, so that their frees are delayed."""
    model = nn.Sequential(nn.Linear(1024, 2048, device="cuda"), nn.GELU(), nn.Linear(2048, 64, device="cuda"))
    step, side, logger = _trainer(model), torch.cuda.Stream(), torch.cuda.Stream()
    for index in range(30):
        with torch.cuda.stream(side):
            batch = torch.randn(random.randint(8_000, 40_000), 1024, device="cuda")
        batch.record_stream(torch.cuda.current_stream())
        output = model(batch)
        output.record_stream(logger)
        output.record_stream(side)
        step(output.mean())
        if index == 20:
            torch.cuda.empty_cache()


def import_fsdp() -> list[Any]:
    """This takes seconds, and so is best done before the forks."""
    names = ["torch.testing._internal.distributed.fake_pg", "torch.distributed.fsdp"]
    return [importlib.import_module(name) for name in names]


def fsdp() -> None:
    """The first of four ranks of FullyShardedDataParallel, whose collectives do nothing."""
    fake_group, sharding = import_fsdp()
    shard = sharding.FullyShardedDataParallel
    torch.distributed.init_process_group("fake", rank=0, world_size=4, store=fake_group.FakeStore())
    layers = [nn.Linear(4096, 4096, device="cuda") for _ in range(6)]
    model = shard(nn.Sequential(*map(shard, layers)))
    step = _trainer(model)
    for _ in range(5):
        step(model(torch.randn(random.randint(1_000, 8_000), 4096, device="cuda")).mean())


def mem_pool() -> None:
    """Buffers in a MemPool, whose holes other tensors would fit in, and the other way round."""
    pool, kept = torch.cuda.MemPool(), []
    for _ in range(12):
        _empty(random.uniform(100, 600) * MIB)
        with torch.cuda.use_mem_pool(pool):
            _empty(100 * MIB)
            kept.append(_empty(40 * MIB))
        kept.append(_empty(random.uniform(2, 60) * MIB))


_WORKLOADS = transformer, convnet, generation, streams, survivors, server, tidy_server, other_library, graphs
ALL = {workload.__name__: workload for workload in (*_WORKLOADS, prefetch, fsdp)}
if hasattr(torch.cuda, "MemPool"):
    ALL["mem_pool"] = mem_pool
