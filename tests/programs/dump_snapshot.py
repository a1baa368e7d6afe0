"""Runs a script as a framework would that dumps snapshot.pickle at each out-of-memory error.

With DUMP_AT_END=1, or without such an error, it dumps one when the script ends.
"""

import os
import runpy
import sys
import threading

import torch

FILE = os.path.abspath("snapshot.pickle")


def dump(*_):
    # Several threads may fail at once.
    part = f"{FILE}.{threading.get_ident()}"
    torch.cuda.memory._dump_snapshot(part)
    os.replace(part, FILE)


def begin():
    torch.cuda.memory._record_memory_history(stacks="python")
    torch._C._cuda_attach_out_of_memory_observer(dump)


# The script may choose its allocator's settings before it first uses CUDA.
torch.cuda._lazy_call(begin)
del sys.argv[0]
sys.path[0] = os.getcwd()
try:
    variables = runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")
finally:
    if torch.cuda.is_initialized() and (os.environ.get("DUMP_AT_END") == "1" or not os.path.exists(FILE)):
        dump()
