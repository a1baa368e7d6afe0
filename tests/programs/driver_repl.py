"""Runs each line of its input as Python on the simulated driver, and answers when it is done."""

import os
import sys
import time

from sim_harness import MIB, OUT_OF_MEMORY, cu, out, start


def take(mib):
    return cu.make("cuMemAlloc_v2", mib * MIB)


def fail_to_take(mib):
    assert cu.status("cuMemAlloc_v2", out(), mib * MIB) == OUT_OF_MEMORY


def spike(mib):
    cu("cuMemFree_v2", take(mib))


def churn(count):
    for _ in range(count):
        spike(2)


def train(leak_mib=0):
    """Allocates and frees four batches in an endless loop, and leaks `leak_mib` in each turn."""
    print(flush=True)
    while True:
        batches = [take(256) for _ in range(4)]
        time.sleep(0.01)
        for batch in batches:
            cu("cuMemFree_v2", batch)
        if leak_mib:
            take(leak_mib)
        time.sleep(0.01)


def ranks(count):
    """Runs `count` ranks in turn. Each ends holding (rank + 1) MiB."""
    for rank in range(count):
        if os.fork() == 0:
            os.environ["RANK"] = str(rank)
            start()
            take(rank + 1)
            os._exit(0)
        os.wait()


for line in sys.stdin:
    exec(line)
    print(flush=True)
