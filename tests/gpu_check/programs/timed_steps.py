"""Times training steps of a transformer: small ones, which wait for the CPU, and large ones, for the GPU."""

from __future__ import annotations

import time

import torch  # type: ignore[import-not-found, unused-ignore]

from . import evidence, torch_parts

SHAPES = {"small": (2, 32), "large": (32, 512)}
WARM_UP_STEPS, TIMED_STEPS = 3, 20


def time_step(trainer: torch_parts.Trainer, batch: int, length: int) -> float:
    began = time.perf_counter()
    trainer.step(batch, length)
    torch.cuda.synchronize()
    return time.perf_counter() - began


def main() -> None:
    trainer = torch_parts.Trainer(width=768, layers=12)
    seconds = {
        name: [time_step(trainer, *shape) for _ in range(WARM_UP_STEPS + TIMED_STEPS)][WARM_UP_STEPS:]
        for name, shape in SHAPES.items()
    }
    evidence.give(step_seconds=seconds, counters=torch_parts.counters())


if __name__ == "__main__":
    main()
