"""The census file, and the budget for making it. Lines are written as they are found, since the
snapshot may crash on something that another thread left half made."""

from __future__ import annotations

import json
import posix
import time

_CPU_SECONDS = 6.0


class OverBudget(Exception):
    pass


class Output:
    def __init__(self, descriptor: int, memory_budget: int) -> None:
        self._descriptor = descriptor
        self._lines: list[str] = []
        # The shim ends the snapshot at the full budget, and the last lines must be out by then.
        self._page_budget = memory_budget // 4096 * 9 // 10
        self._ticks = 0

    def write(self, kind: str, **fields: object) -> None:
        self._lines.append(json.dumps({kind: fields}, ensure_ascii=False, separators=(",", ":")))

    def flush(self) -> None:
        data = "".join(f"{line}\n" for line in self._lines).encode(errors="replace")
        self._lines.clear()
        while data:
            data = data[posix.write(self._descriptor, data) :]

    def spend(self) -> None:
        """Called once for each object looked at. Each page that we touch is a page copied."""
        self._ticks += 1
        if self._ticks % 8192 == 0:
            stat = posix.open("/proc/self/stat", posix.O_RDONLY)
            page_faults = int(posix.read(stat, 4096).rsplit(b")", 1)[1].split()[7])
            posix.close(stat)
            if page_faults > self._page_budget or time.process_time() > _CPU_SECONDS:
                raise OverBudget
