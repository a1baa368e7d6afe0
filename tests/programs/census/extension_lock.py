"""Fills pool_ext's pool until the card is full, while another thread asks for its size.

It does so in argv[1] processes in turn. They are forks, since importing PyTorch is most of a run.
"""

import os
import signal
import sys
import threading

import torch


def fill_pool() -> None:
    import pool_ext

    torch.empty(1, device="cuda")
    is_full = threading.Event()

    def watch() -> None:
        while not is_full.wait(0.0001):
            pool_ext.size()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        while True:
            pool_ext.grow(1 << 30)
    except torch.OutOfMemoryError:
        print("full at", pool_ext.size(), flush=True)
    is_full.set()
    watcher.join()


sys.path.insert(0, os.getcwd())
for _ in range(int(sys.argv[1])):
    if os.fork() == 0:
        signal.alarm(30)
        fill_pool()
        os._exit(0)
    if status := os.wait()[1]:
        sys.exit(f"a run ended with {os.waitstatus_to_exitcode(status)}")
