"""Seeded series of driver calls, with the ledger held against the simulated driver's own books.

VRAMWHY_TEST_SEEDS=100 runs the long form.
"""

import os
import sys

import pytest
from harness import PROGRAMS, ROOT
from safety import same_as_untraced

MOVES = 1500
# With 39, a pool is trimmed during a capture, and other memory takes its place.
SEEDS = sorted({*range(int(os.environ.get("VRAMWHY_TEST_SEEDS", 3))), 39})


@pytest.mark.parametrize("seed", SEEDS)
def test_the_ledger_keeps_to_the_books_and_no_status_changes(machine, seed):
    env = {
        "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), str(ROOT / "tests" / "sim")]),
        "VRAMWHY_TEST_BINARY": machine.binary,
        "VRAMWHY_MAX_SIZE": "1MiB",
        "SIMGPU_COUNT": 2,
        "SIMGPU_MIB": 2048,
        "SIMGPU_CONTEXT_MIB": 100,
        "SIMGPU_PINNED_MIB": 512,
    }
    calls = same_as_untraced(
        machine, sys.executable, PROGRAMS / "random_calls.py", seed, MOVES, env=env
    ).splitlines()
    statuses = [call.split()[1] for call in calls]
    assert statuses.count("0") > MOVES / 3 and {"1", "2"} <= set(statuses)
