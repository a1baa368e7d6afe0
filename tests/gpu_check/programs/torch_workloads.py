"""Runs one PyTorch workload, and gives PyTorch's figures and NVML's as they stand at its end."""

from __future__ import annotations

import gc
import sys
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from . import evidence, torch_parts
from .nvml import Meter

# "The end" of a recording is when Python shuts down, so what is to be compared must live until then.
kept: list[Any] = []
facts: dict[str, Any] = {}


def train() -> None:
    trainer = torch_parts.Trainer()
    for length in [64, 384, 17, 512, 130]:
        trainer.step(32, length)
    torch.cuda.empty_cache()
    for length in [200, 33]:
        trainer.step(32, length)
    with torch.cuda.stream(torch.cuda.Stream()):
        kept.append(torch.zeros(3_000_001, device="cuda"))
    kept.append(trainer)


def cublas() -> None:
    for dtype in [torch.float32, torch.bfloat16]:
        matrix = torch.randn(2048, 2048, device="cuda", dtype=dtype)
        # With a bias, the product goes to cuBLASLt.
        kept.extend([matrix @ matrix, torch.nn.functional.linear(matrix, matrix, matrix[0])])


def cudnn() -> None:
    if not torch.backends.cudnn.is_available():
        raise RuntimeError("this PyTorch has no cuDNN")
    torch.backends.cudnn.benchmark = True
    model = torch.nn.Sequential(
        torch.nn.Conv2d(32, 64, 3), torch.nn.BatchNorm2d(64), torch.nn.Conv2d(64, 64, 3)
    ).cuda()
    model(torch.randn(16, 32, 64, 64, device="cuda")).mean().backward()
    kept.append(model)


def nccl() -> None:
    kept.append(torch.ones(1024, device="cuda"))
    torch.cuda.synchronize()
    before = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
    torch_parts.join_one_rank_group()
    facts["group_bytes"] = before - torch.cuda.mem_get_info()[0] - torch.cuda.memory_reserved()


def graphs() -> None:
    model = small_network()
    inputs, stream, graph = torch.randn(4096, 512, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.no_grad():
        # Libraries cannot set themselves up during a capture.
        with torch.cuda.stream(stream):
            model(inputs)
        with torch.cuda.graph(graph, stream=stream):
            outputs = model(inputs)
    for _ in range(3):
        graph.replay()
    kept.extend([model, inputs, outputs, graph])


def compiled() -> None:
    model = torch.compile(small_network())
    for _ in range(3):
        model(torch.randn(1024, 512, device="cuda")).square().mean().backward()
    kept.append(model)


def profiled() -> None:
    trainer = torch_parts.Trainer()
    trainer.step(8, 64)
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profiler:
        trainer.step(8, 128)
        torch.cuda.synchronize()
    events = profiler.profiler.kineto_results.events()
    on_gpu = [event.name() for event in events if event.device_type() == torch.autograd.DeviceType.CUDA]
    facts["profiler_memory_events"] = on_gpu.count("[memory]")
    facts["profiler_kernel_events"] = len(on_gpu) - on_gpu.count("[memory]")
    kept.append(trainer)


def small_network() -> Any:
    return torch.nn.Sequential(torch.nn.Linear(512, 2048), torch.nn.GELU(), torch.nn.Linear(2048, 512)).cuda()


def main() -> None:
    workloads = {
        workload.__name__: workload for workload in [train, cublas, cudnn, nccl, graphs, compiled, profiled]
    }
    meter = Meter()
    torch.cuda.synchronize()
    meter.context_is_made()
    workloads[sys.argv[1]]()
    torch.cuda.synchronize()
    # A collection between these figures and the shutdown would free tensors that they still count.
    gc.collect()
    gc.disable()
    backend = torch.cuda.get_allocator_backend()
    segments = torch_parts.segments() if backend == "native" else None
    evidence.give(
        facts=facts, card=meter.read(), backend=backend, counters=torch_parts.counters(), segments=segments
    )


if __name__ == "__main__":
    main()
