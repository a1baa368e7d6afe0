"""What a recording costs afterwards: its size, and the time and memory to report on it."""

from __future__ import annotations

import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from .workers import Bench

MIB = 1 << 20


def _report(bench: Bench, recording: Path) -> tuple[float, int]:
    """The median seconds and the peak resident bytes of `vramwhy report`."""
    times, peaks = [], []
    for _ in range(5):
        began = time.perf_counter()
        process = subprocess.Popen([bench.binary, "report", recording], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        times.append(time.perf_counter() - began)
        peaks.append(usage.ru_maxrss * 1024)
        if status:
            raise RuntimeError(f"vramwhy report failed on {recording}")
    return statistics.median(times), max(peaks)


def report(bench: Bench) -> Iterator[str]:
    with bench.workers("bert_step", ["vramwhy", "recorder"]) as (ours, theirs):
        events = ours.run_until(bench.scaled(1_000_000))["events"]
        ours.finish()
        theirs.run_until(bench.scaled(1_000_000))
        snapshot = theirs.directory / "snapshot.pickle"
        loading = theirs.ask(snapshot=str(snapshot))
    size = sum(path.stat().st_size for path in ours.recording.iterdir())
    yield f"{events:,} allocations and frees of BERT-base, which PyTorch has as {loading['events']:,} entries"
    their_size, their_seconds = snapshot.stat().st_size, loading["seconds"]
    yield f"vramwhy keeps {size / events:.1f} bytes for each, and PyTorch {their_size / events:.0f}"
    seconds, peak = _report(bench, ours.recording)
    yield f"vramwhy report takes {seconds:.3f} s and {peak / MIB:.0f} MiB"
    yield f"dumping and loading the snapshot takes {their_seconds:.1f} s"
    yield f"that is {their_seconds / seconds:.0f} times as long"


def scaling(bench: Bench) -> Iterator[str]:
    # With the default cap most of these events would be gone, and reading the rest would prove little.
    with bench.workers("many_lines", ["vramwhy"], VRAMWHY_MAX_SIZE="4GiB") as (worker,):
        for wanted in [10_000_000, 30_000_000, 100_000_000]:
            events = worker.run_until(bench.scaled(wanted))["events"]
            seconds, peak = _report(bench, worker.recording)
            each = seconds / events * 1e9
            yield f"{events:,} events: {seconds:.2f} s ({each:.0f} ns each), {peak / MIB:.0f} MiB"
