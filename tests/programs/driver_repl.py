"""Runs each line of its input as Python on the simulated driver, and answers when it is done."""

import os
import sys
import time

from sim_harness import MIB, OUT_OF_MEMORY, cu, out, start


def take(mib):
    return cu.make("cuMemAlloc_v2", mib * MIB)


def be_refused(mib):
    assert cu.status("cuMemAlloc_v2", out(), mib * MIB) == OUT_OF_MEMORY


def spike(mib):
    cu("cuMemFree_v2", take(mib))


def churn(count):
    for _ in range(count):
        spike(2)


def train(leak_mib=0):
    """A sawtooth, for ever."""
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
    """One after the other. Each ends with its rank, and one more, in MiB."""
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
