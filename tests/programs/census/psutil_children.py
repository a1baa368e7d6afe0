"""Survives an error, and then monitors its children and cleans them up with psutil."""

import ctypes
import signal
import sys

import psutil
import torch

PR_SET_CHILD_SUBREAPER, PR_GET_CHILD_SUBREAPER = 36, 37

libc, is_subreaper = ctypes.CDLL(None), ctypes.c_int()
libc.prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong("subreaper" in sys.argv))
signal.signal(signal.SIGCHLD, lambda *_: print("SIGCHLD"))
try:
    kept = [torch.empty(1 << 30, device="cuda") for _ in range(10)]
except torch.OutOfMemoryError:
    children = psutil.Process().children(recursive=True)
print("children:", [(child.cmdline(), child.memory_info().rss) for child in children])
for child in children:
    child.terminate()
psutil.wait_procs(children)
libc.prctl(PR_GET_CHILD_SUBREAPER, ctypes.byref(is_subreaper))
print("cleaned up", is_subreaper.value)
