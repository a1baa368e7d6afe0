"""Catches an out-of-memory error with argv[2] MiB of host memory pinned, and watches the host's memory.

argv[1] says how: "allocated" by the driver, as pin_memory() does, or "registered" afterwards.
"""

from __future__ import annotations

import sys
import threading
import time

import torch  # type: ignore[import-not-found, unused-ignore]

from . import caught_oom, evidence

WATCH_SECONDS = 1.0


def host_bytes() -> int:
    """Anonymous memory of the whole host, since a census process hides its own from other processes."""
    with open("/proc/meminfo") as listing:
        return next(int(line.split()[1]) << 10 for line in listing if line.startswith("AnonPages:"))


def main() -> None:
    sort, elements = sys.argv[1], int(sys.argv[2]) << 18
    kept = torch.zeros(2**20, device="cuda")
    if sort == "registered":
        buffer = caught_oom.registered_buffer(elements)
    else:
        buffer = torch.empty(elements, pin_memory=True).zero_()
    readings, is_done = [host_bytes()], threading.Event()

    def watch() -> None:
        while not is_done.wait(0.01):
            readings.append(host_bytes())

    watcher = threading.Thread(target=watch)
    watcher.start()
    pause = caught_oom.seconds_to_catch_oom()
    time.sleep(WATCH_SECONDS)
    is_done.set()
    watcher.join()
    if sort == "registered":
        torch.cuda.cudart().cudaHostUnregister(buffer.data_ptr())
    evidence.give(added_bytes=max(readings) - readings[0], pause_seconds=pause, kept_bytes=kept.nbytes)


if __name__ == "__main__":
    main()
