"""SIGKILL at random moments loses no call that had returned, and tears no record.

VRAMWHY_TEST_KILLS=1000 runs the long form, and pytest's -s shows its figures.
"""

import collections
import os
import random
import shutil
import struct
import subprocess
import time

from harness import MIB
from safety import program

# As in killed.c.
THREADS, KEPT, UNIT, SIZES = 8, 4, 512, 200
SEGMENT = THREADS * KEPT * MIB
SEALED = 1


def live_after(thread, steps):
    live = range(max(0, steps // 2 - KEPT + 1), (steps + 1) // 2)
    return sorted(UNIT * (2 + thread + THREADS * (number % SIZES)) for number in live)


def check(machine, returned, ballast):
    """Each thread's recording must end at its last returned call, or at the one that it was in."""
    process = machine.process("--details")
    assert process["exit"]["kind"] == "vanished"
    assert [note for note in process["notes"] if "VRAMWHY_MAX_SIZE was reached" not in note] == []
    (device,) = process["devices"]
    end = device["moments"]["end"]
    sizes = [each["bytes"] for each in end["allocations"] if each["memory"] == "device"]
    sizes += [block["bytes"] for segment in end["segments"] for block in segment["blocks"]]
    assert (sizes.count(UNIT), sizes.count(SEGMENT)) == (ballast, 1)
    allocations = [1 + ballast, 1]
    for thread, steps in enumerate(returned):
        live = sorted(
            size for size in sizes if UNIT < size < SEGMENT and (size // UNIT - 2) % THREADS == thread
        )
        assert live in (live_after(thread, steps), live_after(thread, steps + 1)), (thread, steps)
        recorded = steps if live == live_after(thread, steps) else steps + 1
        allocations[thread % 2] += (recorded + 1) // 2
    assert [device[layer]["allocations"] for layer in ("driver", "tensors")] == allocations


def open_chunks(folder):
    """The chunks that are not closed. More than one means that the kill came during a change of chunk."""
    headers = (path.read_bytes()[:40] for path in folder.iterdir() if path.suffix != ".claims")
    return sum(len(header) < 40 or not header[32] & SEALED for header in headers)


def test_every_call_that_returned_survives_a_kill(machine):
    binary = program(machine, "killed.c", "-rdynamic")
    counts = machine.directory / "counts"
    spool = machine.directory / "spool"
    env = machine.environ(LD_PRELOAD=machine.library(), VRAMWHY_DIR=machine.folder, VRAMWHY_MAX_SIZE="1MiB")
    figures = collections.Counter()
    for seed in range(int(os.environ.get("VRAMWHY_TEST_KILLS", 40))):
        choose = random.Random(seed)
        ballast, is_spooled = choose.choice([0, 400]), choose.random() < 0.3
        for folder in machine.folder, spool:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        counts.write_bytes(bytes(8 * THREADS))
        settings = {**env, "VRAMWHY_SPOOL": str(spool) if is_spooled else ""}
        file_calls = choose.randrange(1, 40) if seed % 2 else 0
        command = [binary, counts, str(ballast), str(file_calls)]
        with subprocess.Popen(command, env=settings, stdout=subprocess.PIPE) as victim:
            try:
                victim.stdout.readline()
                if file_calls:
                    victim.wait(60)
                else:
                    time.sleep(choose.uniform(0, 0.05))
            finally:
                victim.kill()
        assert victim.returncode == -9
        returned = struct.unpack(f"{THREADS}l", counts.read_bytes())
        check(machine, returned, ballast)
        figures.update(kills=1, calls=sum(returned), spooled=is_spooled)
        figures.update(between_chunks=open_chunks(machine.folder) > 1)
    print(dict(figures))
    assert figures["calls"] > 0 and figures["between_chunks"] > 0
