"""Runs a command under a deadline, and leaves none of its descendants on the card."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path
from typing import IO

SECONDS_TO_DIE = 5


class OutOfTime(Exception):
    """The command that this names was still running at the deadline."""


def run(
    command: list[str], cwd: Path, env: dict[str, str], stdout: IO[bytes], stderr: IO[bytes], deadline: float
) -> int | None:
    """The exit status as a shell gives it, or None if the deadline came first."""
    process = subprocess.Popen(
        command,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
    )
    try:
        status = process.wait(max(0.0, deadline - time.monotonic()))
        return status if status >= 0 else 128 - status
    except subprocess.TimeoutExpired:
        return None
    finally:
        _end_session(process.pid)
        process.poll()


def _end_session(leader: int) -> None:
    """Waits as well as kills: GPU memory comes back only when its process is gone."""
    patience = time.monotonic() + SECONDS_TO_DIE
    while (members := _living_members(leader)) and time.monotonic() < patience:
        for pid in members:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.05)


def _living_members(leader: int) -> list[int]:
    members = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError):
            state, _parent, _group, session = (
                Path("/proc", name, "stat").read_bytes().rsplit(b")")[-1].split()[:4]
            )
            if int(session) == leader and state != b"Z":
                members.append(int(name))
    return members
