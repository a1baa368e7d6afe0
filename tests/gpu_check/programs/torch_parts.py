"""What the PyTorch programs share: a model to train, a process group, and PyTorch's own figures."""

from __future__ import annotations

from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]


class Trainer:
    def __init__(self, width: int = 256, layers: int = 2) -> None:
        layer = torch.nn.TransformerEncoderLayer(
            width, width // 64, 4 * width, batch_first=True, device="cuda"
        )
        self.width = width
        self.model = torch.nn.TransformerEncoder(layer, layers)
        self.optimizer = torch.optim.AdamW(self.model.parameters())

    def step(self, batch: int, length: int) -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = self.model(torch.randn(batch, length, self.width, device="cuda")).float().square().mean()
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


def join_one_rank_group() -> None:
    # A store in memory needs no port. The collective makes NCCL build its communicator.
    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    torch.distributed.all_reduce(torch.ones(1024, device="cuda"))
    torch.cuda.synchronize()


def counters() -> dict[str, int]:
    """memory_stats(), under the names that the report uses."""
    stats = torch.cuda.memory_stats()
    return {
        "live_bytes": stats["allocated_bytes.all.current"],
        "peak_bytes": stats["allocated_bytes.all.peak"],
        "allocations": stats["allocation.all.allocated"],
        "reserved_bytes": stats["reserved_bytes.all.current"],
        "peak_reserved_bytes": stats["reserved_bytes.all.peak"],
    }


def segments() -> list[dict[str, Any]]:
    """_snapshot(), in the order and under the names that the report uses."""
    return [
        {
            "address": segment["address"],
            "bytes": segment["total_size"],
            "stream": segment["stream"],
            "pool": segment["segment_type"],
            "expandable": segment["is_expandable"],
            "captured": tuple(segment["segment_pool_id"]) != (0, 0),
            "blocks": [
                [block["address"], block["size"], block["requested_size"]]
                for block in segment["blocks"]
                if block["state"] == "active_allocated"
            ],
        }
        for segment in sorted(torch.cuda.memory._snapshot()["segments"], key=lambda it: it["address"])
    ]
