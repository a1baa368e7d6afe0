"""Measures with forward hooks what each module keeps, and prints that with the recording's folder."""

from __future__ import annotations

import functools
import gc
import json
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.distributed.fsdp import fully_shard
from torch.multiprocessing.reductions import StorageWeakRef
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._pytree import tree_leaves

from .advice import Advice
from .forks import MIB, in_fork
from .workloads import FIRST

MODELS = ["bert", "llama-full", "vit", "unet"]
MODES = ["plain", "checkpointing", "ddp", "fsdp2"]


def storages(values: object) -> dict[int, Any]:
    found = [each.untyped_storage() for each in tree_leaves(values) if isinstance(each, torch.Tensor)]
    return {storage.data_ptr(): storage for storage in found}


def block_sizes() -> dict[int, int]:
    return {
        block["address"]: block["size"]
        for segment in torch.cuda.memory_snapshot()
        for block in segment["blocks"]
    }


class Probe:
    """What one call of a module added, less those of its outputs that were freed afterwards."""

    def __init__(self, module: Any) -> None:
        self.added = 0
        self.outputs: list[tuple[Any, int]] = []
        module.register_forward_pre_hook(self.before)
        module.register_forward_hook(self.after, prepend=True, with_kwargs=True)

    def before(self, *_: object) -> None:
        self.added -= torch.cuda.memory_allocated()

    def after(self, _: object, args: object, kwargs: object, output: object) -> None:
        self.added += torch.cuda.memory_allocated()
        given = storages([args, kwargs])
        sizes = block_sizes()
        self.outputs += [
            (StorageWeakRef(each), sizes[at]) for at, each in storages(output).items() if at not in given
        ]

    def kept(self) -> int:
        return self.added - sum(size for storage, size in self.outputs if storage.expired())


def layers_of(model: Any) -> dict[str, Any]:
    """The outermost blocks in lists."""
    blocks = {
        path: each
        for path, each in model.named_modules()
        if path.rpartition(".")[2].isdigit() and any(each.children())
    }
    return {
        path: each
        for path, each in blocks.items()
        if not any(path.startswith(f"{outer}.") for outer in blocks)
    }


def wrap(model: Any, mode: str) -> Any:
    if mode == "checkpointing":
        (getattr(model, "gradient_checkpointing_enable", None) or model.enable_gradient_checkpointing)()
    elif mode != "plain":
        dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    if mode == "fsdp2":
        mesh = dist.init_device_mesh("cuda", (2,))
        for each in [*layers_of(model).values(), model]:
            fully_shard(each, mesh=mesh)
    if mode != "ddp":
        return model
    # The fake collectives move no data, so the step that reads what the other rank sent is turned off.
    dist.Reducer._rebuild_buckets = lambda self: False
    wrapped = torch.nn.parallel.DistributedDataParallel(model, init_sync=False)
    wrapped.register_comm_hook(None, noop_hook)
    return wrapped


def measure(name: str, mode: str) -> dict[str, Any]:
    work = FIRST[name]
    inner = work.model().train()
    if hasattr(inner.config, "use_cache"):
        inner.config.use_cache = False
    model = wrap(inner, mode)
    sizes = block_sizes()
    weights = {
        path: sum(
            sizes[at] for at in storages([getattr(it, "_local_tensor", it) for it in each.parameters()])
        )
        for path, each in layers_of(model).items()
    }
    inside = [
        (f"{path}.{name}".rstrip("."), each)
        for path, layer in layers_of(model).items()
        for name, each in [("", layer), *layer.named_children()]
    ]
    probes = {path: Probe(each) for path, each in inside if not isinstance(each, torch.nn.ModuleList)}
    loss = work.loss(model, work.on_card(Advice()))
    kept = {path: probe.kept() for path, probe in probes.items()}
    try:
        torch.empty(1 << 40, device="cuda")
    except torch.OutOfMemoryError:
        assert loss.requires_grad
    return {"phase": "forward", "kept": kept, "weights": weights, "allocated": torch.cuda.memory_allocated()}


gc.freeze()
results = {}
for name in MODELS:
    for mode in MODES:
        folder = Path(f"{name}-{mode}").absolute()
        results[folder.name] = {
            "folder": str(folder),
            **in_fork(functools.partial(measure, name, mode), 40_000 * MIB, folder),
        }
print(json.dumps(results))
