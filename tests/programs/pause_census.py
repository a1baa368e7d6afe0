"""Runs argv[1:], and pauses each census as its walk begins, until the file `resume` exists.

Before and after the pause, the census process describes itself in a line of its file, which readers skip.
"""

import json
import os
import runpy
import sys

CENSUS_FILE = 3
has_waited = False


def describe(moment: str) -> None:
    with open("/proc/self/maps") as maps, open("/proc/self/smaps_rollup") as totals:
        shared = [line.split()[-1] for line in maps if line.split()[1] == "rw-s"]
        (private,) = (int(line.split()[1]) << 10 for line in totals if line.startswith("Private_Dirty:"))
    descriptors = [number for number in range(1024) if os.path.exists(f"/proc/self/fd/{number}")]
    about = {"pid": os.getpid(), "shared": shared, "private": private, "descriptors": descriptors}
    os.write(CENSUS_FILE, json.dumps({moment: about}).encode() + b"\n")


def pause(event: str, _: object) -> None:
    global has_waited
    is_in_census = event == "builtins.id" and "vramwhy_census" in sys.modules
    if is_in_census and not has_waited and sys._getframe(1).f_code.co_name == "_visit":
        has_waited = True
        describe("paused")
        # The census process may not sleep, so it spins.
        while not os.path.exists("resume"):
            os.sched_yield()
        describe("resumed")


sys.addaudithook(pause)
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
