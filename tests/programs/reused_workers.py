"""As Ray Train does: workers use CUDA first, are told their rank later, and are killed at the end."""

import ctypes
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor


def allocate(mib):
    ctypes.CDLL("libcudart.so.12").cudaMalloc(ctypes.byref(ctypes.c_void_p()), mib << 20)
    return os.getpid()


def train(rank):
    os.environ["RANK"] = str(rank)
    return allocate(64 * (rank + 1) - 2)


if __name__ == "__main__":
    workers = [ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for _ in range(2)]
    for worker in workers:
        worker.submit(allocate, 2).result()
    for rank, worker in enumerate(reversed(workers)):
        os.kill(worker.submit(train, rank).result(), 9)
