"""Snapshots that are written without PyTorch. As a script, it leaves a few in a folder for the fuzzer."""

import pickle
import sys
from pathlib import Path

MIB = 1 << 20
BASE = 0x7F00_0000_0000


def frame(file, line, name):
    return {"filename": file, "line": line, "name": name}


def own_line(line):
    return [frame("??", 0, "torch::unwind::unwind()"), frame("/work/train.py", line, "main")]


class Snapshot:
    """Each tensor has a segment of its own, of a whole number of MiB."""

    def __init__(self, expandable=False):
        self.trace, self.live, self.next_address, self.expandable = [], {}, BASE, expandable

    def note(self, action, size, frames, **more):
        time_us = 1_700_000_000_000_000 + 1000 * len(self.trace)
        self.trace.append(
            {"action": action, "size": size, "stream": 0, "time_us": time_us, "frames": frames, **more}
        )

    def allocate(self, mib, frames):
        address, size = self.next_address, mib * MIB
        self.next_address += size
        self.live[address] = size, frames
        self.note("segment_map" if self.expandable else "segment_alloc", size, frames, addr=address)
        self.note("alloc", size, frames, addr=address)
        return address

    def free(self, address):
        size, _ = self.live.pop(address)
        for action in (
            "free_requested",
            "free_completed",
            "segment_unmap" if self.expandable else "segment_free",
        ):
            self.note(action, size, [], addr=address)

    def refuse(self, mib, free_mib, frames):
        self.note("oom", mib * MIB, frames, device_free=free_mib * MIB)

    def data(self, last=None):
        """`last` is the length of the ring that holds the trace."""
        segments = []
        for address, (size, frames) in self.live.items():
            block = {"address": address, "size": size, "requested_size": size, "state": "active_allocated"}
            about = {
                "device": 0,
                "address": address,
                "total_size": size,
                "stream": 0,
                "segment_type": "large",
            }
            segments.append(
                {**about, "is_expandable": self.expandable, "blocks": [{**block, "frames": frames}]}
            )
        return {"segments": segments, "device_traces": [self.trace[-(last or 0) :]]}

    def save(self, path, last=None):
        path.write_bytes(pickle.dumps(self.data(last)))
        return path


def leaking(steps, expandable=False):
    """It keeps 20 MiB at line 7 in each step, beside 1,000 MiB from line 2."""
    snapshot = Snapshot(expandable)
    snapshot.allocate(1000, own_line(2))
    for _ in range(steps):
        batch = snapshot.allocate(100, own_line(5))
        snapshot.allocate(20, own_line(7))
        snapshot.free(batch)
    return snapshot


if __name__ == "__main__":
    for expandable in False, True:
        seed = leaking(6, expandable)
        seed.refuse(100, 30, own_line(5))
        seed.save(Path(sys.argv[1]) / f"snapshot-{expandable}", last=40)
