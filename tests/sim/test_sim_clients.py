"""Clients that we did not write run on the simulator. Their imports exist only in their own environments."""

import os

from sim_harness import CONTEXT, MIB, books, simulated, start

CUBLAS_HANDLES = 2 * 8 * MIB  # one on the main thread and one on autograd's


def train():
    import torch
    from torch import nn

    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 4, batch_first=True), 2).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for length in [64, 256, 128]:
        model(torch.randn(32, length, 256, device="cuda")).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    assert books().charged == CONTEXT + CUBLAS_HANDLES + torch.cuda.memory_reserved()
    try:
        torch.empty(torch.cuda.mem_get_info()[1], dtype=torch.uint8, device="cuda")
    except torch.cuda.OutOfMemoryError:
        return
    raise AssertionError("the whole card was granted")


@simulated("torch-2.4")
def test_the_oldest_pytorch_trains():
    train()


@simulated("torch-2.16", PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")
def test_the_newest_pytorch_trains_with_expandable_segments():
    train()
    assert books().vmm > 0


@simulated("torch-2.11", PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
def test_pytorch_trains_on_driver_pools():
    train()
    assert books().pool_reserved > 0


@simulated("torch-2.11")
def test_pytorch_pins_memory_and_replays_a_graph():
    import torch

    pinned = torch.arange(MIB // 8).pin_memory()
    assert pinned.is_pinned() and books().pinned == MIB
    assert pinned.cuda()[:3].tolist() == [0, 1, 2]

    model, inputs = torch.nn.Linear(512, 512).cuda(), torch.randn(4096, 512, device="cuda")
    model(inputs).sum().backward()
    model.zero_grad()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(inputs).relu().sum().backward()
    graph.replay()
    assert any(segment["segment_pool_id"] != (0, 0) for segment in torch.cuda.memory_snapshot())


@simulated("torch-2.11")
def test_pytorch_convolves():
    import torch
    from torch import nn

    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Conv2d(8, 8, 3)).cuda()
    for side in [32, 64]:
        torch.backends.cudnn.benchmark = side == 64
        model(torch.randn(4, 3, side, side, device="cuda")).sum().backward()
    assert model[0].weight.grad.is_cuda


@simulated("torch-2.11", SIMGPU_NVML_FOREIGN_PIDS="1")
def test_pynvml_sees_a_foreign_pid():
    import pynvml

    start()
    pynvml.nvmlInit()
    device = pynvml.nvmlDeviceGetHandleByUUID(pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(0)))
    assert pynvml.nvmlDeviceGetMemoryInfo(device, pynvml.nvmlMemory_v2).used == CONTEXT
    [process] = pynvml.nvmlDeviceGetComputeRunningProcesses(device)
    assert process.usedGpuMemory == CONTEXT and process.pid != os.getpid()


@simulated("cuda-python")
def test_cuda_python_allocates():
    from cuda.bindings import driver

    driver.cuInit(0)
    _, context = driver.cuCtxCreate(None, 0, 0)
    driver.cuMemAlloc(3 * MIB)
    driver.cuMemAllocAsync(5 * MIB, 0)
    assert (books().plain, books().pool) == (3 * MIB, 5 * MIB)
    assert driver.cuCtxDestroy(context) == (driver.CUresult.CUDA_SUCCESS,)
