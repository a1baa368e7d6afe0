"""Catches out-of-memory errors, and after each sends new values through pinned memory, the GPU and NCCL.

The census forks at such an error. If that left a pinned page copy-on-write, the next store would move the
program to a new page, and the GPU would go on reading the old one.
"""

from __future__ import annotations

import mmap
import time
import zlib
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from . import evidence, torch_parts

ELEMENTS = 8 * 2**20
ROUNDS = 4


def registered_buffer(elements: int) -> Any:
    """Private pages that the driver pins after the fact, which a fork treats unlike the driver's own."""
    pages = mmap.mmap(-1, 4 * elements, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    buffer = torch.frombuffer(pages, dtype=torch.float32).zero_()
    torch.cuda.check_error(int(torch.cuda.cudart().cudaHostRegister(buffer.data_ptr(), buffer.nbytes, 0)))
    return buffer


def seconds_to_catch_oom() -> float:
    too_much = 2 * torch.cuda.mem_get_info()[1]
    began = time.perf_counter()
    try:
        torch.empty(too_much, dtype=torch.uint8, device="cuda")
    except torch.cuda.OutOfMemoryError:
        return time.perf_counter() - began
    raise RuntimeError("twice the card was granted")


def round_trip(buffer: Any, offset: int) -> dict[str, Any]:
    # Small whole numbers, so that the CPU and the GPU must agree to the bit.
    values = (torch.arange(ELEMENTS) % 1021 + offset).float()
    buffer.copy_(values)
    on_gpu = buffer.to("cuda", non_blocking=True).mul_(2).add_(1)
    torch.distributed.all_reduce(on_gpu)
    buffer.copy_(on_gpu, non_blocking=True)
    torch.cuda.synchronize()
    checksum = zlib.crc32(repr(buffer[::1009].tolist()).encode())
    return {"checksum": checksum, "is_right": torch.equal(buffer, values * 2 + 1)}


def main() -> None:
    trainer = torch_parts.Trainer()
    trainer.step(8, 64)
    torch_parts.join_one_rank_group()
    buffers = [torch.zeros(ELEMENTS).pin_memory()]
    answers, pauses = [round_trip(buffer, 0) for buffer in buffers], []
    for offset in range(1, ROUNDS + 1):
        # On some kernels registered memory turns the census off, so the first rounds have none.
        if offset == ROUNDS - 1:
            buffers.append(registered_buffer(ELEMENTS))
        pauses.append(seconds_to_catch_oom())
        answers += [round_trip(buffer, offset) for buffer in buffers]
        trainer.step(8, 64)
    torch.cuda.synchronize()
    torch.cuda.cudart().cudaHostUnregister(buffers[1].data_ptr())
    torch.distributed.destroy_process_group()
    evidence.give(answers=answers, pause_seconds=pauses)


if __name__ == "__main__":
    main()
