"""Holds a tensor in each of many ways, beside datasets of argv[1] examples in many shapes, and fails.

Each tensor is known by its size in MiB.
"""

import functools
import gc
import json
import sys
from collections.abc import Callable, Iterator

import torch

COUNT = int(sys.argv[1])


def tensor(mib: int) -> torch.Tensor:
    return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")


class Example:
    def __init__(self, owner: object, previous: object = None) -> None:
        self.owner, self.previous, self.tokens = owner, previous, [1, 2]


class Trainer:
    shared = tensor(41)

    def __init__(self) -> None:
        self.before = [Example(self) for _ in range(COUNT)]
        self.state = {"weights": [tensor(42)]}
        self.after = [[Example(self) for _ in range(COUNT // 100)] for _ in range(100)]


class Callback:
    def __call__(self) -> object:
        return read_by_callback


@functools.cache
def embedding(name: str, api_key: str) -> torch.Tensor:
    return tensor(43)


def make_closure() -> Callable[[], object]:
    captured = tensor(44)
    return lambda: captured


def batches() -> Iterator[int]:
    pending = tensor(45)
    yield 1
    yield id(pending)


def leave_cycle() -> None:
    example = Example(None)
    example.owner, example.tokens = example, [tensor(46)]
    example.previous = [[7] for _ in range(COUNT)]


gc.disable()
rows = [{"input_ids": [7] * 8} for _ in range(COUNT)]
on_host = [torch.empty(1, dtype=torch.uint8, device="cpu") for _ in range(COUNT // 4)]
chain = functools.reduce(lambda previous, _: Example(None, previous), range(COUNT), None)
leave_cycle()
gc.freeze()
trainers = {"first": [Trainer()]}
by_name = {**{str(number): [number] for number in range(COUNT)}, "best": tensor(47)}
by_place = [None, tensor(48), *([number] for number in range(COUNT))]
embedding("small", api_key="hunter2")
closure, generator = make_closure(), batches()
next(generator)
json.registry = {"rows": [[7] for _ in range(COUNT)], "kept": tensor(49)}
read_by_callback, callbacks = tensor(50), {"on_step": [Callback()]}


def main() -> None:
    local = {b"hf_" + b"x7" * 17: tensor(51), ("hf_" + "x7" * 17, 1): tensor(52)}
    print(local, trainers, callbacks, 1 / 0)


main()
