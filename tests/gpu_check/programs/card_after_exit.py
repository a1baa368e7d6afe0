"""Starts a job that exits with much of the card, and reads the card as soon as that job has gone.

The job pauses its census, so that the census process is sure to be alive at that moment.
"""

from __future__ import annotations

import fcntl
import os
import subprocess
import sys
import time
from pathlib import Path

from . import evidence, nvml

RELEASE = Path("release")
# The driver may finish freeing just after the process has gone. The census is paused for longer.
PATIENCE_SECONDS = 2.0
SLACK_BYTES = 4 << 20


def job() -> object:
    import torch  # type: ignore[import-not-found, unused-ignore]

    def pause_census(event: str, _: object) -> None:
        while event == "sys._current_frames" and os.getpid() != pid and not RELEASE.exists():
            os.sched_yield()

    pid = os.getpid()
    tensors = [
        torch.zeros(torch.cuda.mem_get_info()[0] // 4, dtype=torch.uint8, device="cuda"),
        torch.zeros(2**20).pin_memory(),
    ]
    torch.cuda.synchronize()
    sys.addaudithook(pause_census)
    return tensors


def is_locked(path: Path) -> bool:
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def main() -> None:
    card = nvml.Card()
    before = card.used_bytes()
    RELEASE.unlink(missing_ok=True)
    subprocess.run([sys.executable, "-m", __spec__.name, "job"], check=True)
    began = time.monotonic()
    while (left := card.used_bytes() - before) > SLACK_BYTES and time.monotonic() < began + PATIENCE_SECONDS:
        time.sleep(0.005)
    seconds = time.monotonic() - began
    is_alive = any(map(is_locked, Path(os.environ.get("VRAMWHY_DIR", ".")).glob("*.holders")))
    RELEASE.touch()
    evidence.give(left_bytes=left, is_free=left <= SLACK_BYTES, seconds=seconds, census_was_running=is_alive)


if __name__ == "__main__":
    if "job" in sys.argv:
        kept = job()
    else:
        main()
