"""Runs functions in forks of a traced process that has imported the libraries and not yet started CUDA."""

from __future__ import annotations

import json
import os
import subprocess
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

MIB = 1 << 20


def in_fork(work: Callable[[], dict[str, Any]], card: int, folder: Path) -> dict[str, Any]:
    """It has a card to itself, and leaves its recording in `folder`. A result with a `phase` is a failure."""
    folder.mkdir()
    pid = os.fork()
    if pid == 0:
        status = 2
        try:
            os.dup2(os.open(folder / "output.txt", os.O_WRONLY | os.O_CREAT, 0o644), 1)
            os.dup2(1, 2)
            os.environ.update(SIMGPU_MIB=str(card // MIB), SIMGPU_STATE=str(folder / "simgpu.state"))
            result = work()
            (folder / "result.txt").write_text(json.dumps(result))
            status = int(result["phase"] is not None)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    if os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) not in (0, 1):
        raise RuntimeError(f"{folder.name} broke:\n{(folder / 'output.txt').read_text()}")
    for file in Path(os.environ["VRAMWHY_DIR"]).glob(f"*-{pid}-*"):
        # A census gives up if its file is moved.
        os.link(file, folder / file.name)
    return dict(json.loads((folder / "result.txt").read_text()))


def ask(command: str, folder: Path) -> Any:
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    line = [os.environ["VRAMWHY_TEST_BINARY"], command, str(folder), "--json"]
    return json.loads(subprocess.check_output(line, env=environment))
