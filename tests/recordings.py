"""Recordings that the tests of export, diff and check share."""

import fcntl
import os
import shutil
import sys

import pytest
from harness import PROGRAMS, ROOT, Machine

# What a terminal would obey: escape, bell, the one-byte CSI, and a reversal of the text's direction.
CONTROLS = "\x1b\x07\x9b\u202e"
HOSTILE = f"<b>\"'{CONTROLS}\udcff"
PRELUDE = "import os, time; from sim_harness import *\n"


def is_plain_text(text):
    return not set(text) & set(CONTROLS)


def record(machine, code, name="prog.py", folder="recording", arguments=(), status=0, **settings):
    """Runs `code` on the simulated driver, from a file of this name."""
    path = machine.directory / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(PRELUDE + code)
    env = {"PYTHONPATH": ROOT / "tests" / "sim", **settings}
    command = "run", "-o", machine.directory / folder, "--", sys.executable, path.name, *arguments
    result = machine.vramwhy(*command, env=env, cwd=path.parent, errors="replace")
    assert result.returncode == status, result.stderr
    return machine.directory / folder


def shared(name, make):
    """A fixture that gives each test its own copy of a recording, which only one worker has to make."""

    @pytest.fixture(name=name)
    def fixture(machine, tmp_path_factory):
        base = tmp_path_factory.getbasetemp()
        home = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
        with open(home.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (home / "made").exists():
                shutil.rmtree(home, ignore_errors=True)
                home.mkdir()
                make(Machine(machine.binary, home))
                (home / "made").touch()
        shutil.copytree(home / "recording", machine.folder)
        return home

    return fixture


def _pytorch(machine):
    env = {"SIMGPU_COUNT": 2, "VRAMWHY_MAX_SIZE": "1MiB"}
    machine.run("python", PROGRAMS / "recorded_history.py", packages="torch-2.11", env=env, status=1)


def _capped(machine):
    machine.run(machine.compile("lifecycle.c", "-lcuda"), "long", env={"VRAMWHY_MAX_SIZE": "1MiB"})


def _ranks(machine):
    """Ranks that run in turn, each keeping 2 MiB more. The last has one failed allocation, and goes on."""
    code = """
for rank in range(3):
    if os.fork() == 0:
        os.environ["RANK"] = str(rank)
        start(rank)
        cu("cuMemFree_v2", cu.make("cuMemAlloc_v2", 100 * MIB))
        if rank == 2:
            cu.status("cuMemAlloc_v2", out(), 1 << 40)
        cu.make("cuMemAlloc_v2", (rank + 1) * 2 * MIB)
        cu.make("cuMemAllocHost_v2", MIB)
        os._exit(0)
    os.wait()
"""
    record(machine, code, SIMGPU_COUNT=3, WORLD_SIZE=3)


def _hostile(machine):
    """Leaks until it is refused, with markup, quotes, escapes and invalid UTF-8 in every name."""
    code = f"""
def leak():
    while not cu.raw.cuMemAlloc_v2(out(), 200 * MIB):  # <u>"{CONTROLS}
        cu("cuMemFree_v2", cu.make("cuMemAlloc_v2", MIB))
    raise SystemExit(1)
leak.__code__ = leak.__code__.replace(**{{name: {HOSTILE!a} for name in NAMES}})
start()
leak()
"""
    names = ["co_name", "co_qualname"] if sys.version_info >= (3, 11) else ["co_name"]
    record(machine, code.replace("NAMES", repr(names)), f"{HOSTILE}.py", arguments=[HOSTILE], status=1)


pytorch_run = shared("pytorch_run", _pytorch)
capped_run = shared("capped_run", _capped)
ranks_run = shared("ranks_run", _ranks)
hostile_run = shared("hostile_run", _hostile)
