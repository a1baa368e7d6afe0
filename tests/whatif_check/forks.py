"""Runs functions in forks of a traced process that has imported PyTorch and not yet started CUDA."""

from __future__ import annotations

import json
import os
import random
import subprocess
import tempfile
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

MIB = 1 << 20


@dataclass(frozen=True)
class Run:
    """What PyTorch itself said of a run, and the folder with its recording."""

    conf: str
    card: int
    finished: bool
    peak_reserved: int
    allocations: int
    folder: Path

    def vramwhy(self, command: str, *options: str) -> str:
        environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        line = [os.environ["VRAMWHY_TEST_BINARY"], command, str(self.folder), *options]
        return subprocess.run(line, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout

    def whatif(self, conf: str | None = None, card: int | None = None) -> Any:
        options = [] if conf is None else ["--conf", conf]
        return json.loads(
            self.vramwhy("whatif", "--json", *options, *(["--capacity", str(card)] if card else []))
        )


def _work(workload: Callable[[], object], conf: str) -> tuple[bool, int, int]:
    random.seed(0)
    warnings.simplefilter("ignore")
    # PyTorch may have read the variable when it was imported.
    torch.cuda.memory._set_allocator_settings(conf)
    try:
        workload()
        finished = True
    except (torch.cuda.OutOfMemoryError, MemoryError):
        finished = False
    except RuntimeError as error:
        if "CUBLAS_STATUS_ALLOC_FAILED" not in str(error):
            raise
        finished = False
    stats = [torch.cuda.memory_stats(device) for device in range(torch.cuda.device_count())]
    peak = max(each["reserved_bytes.all.peak"] for each in stats)
    return finished, peak, sum(each["allocation.all.allocated"] for each in stats)


def run(workload: Callable[[], object], conf: str = "", card: int = 16384 * MIB, **settings: str) -> Run:
    """Each run has a card to itself. `settings` go into its environment."""
    folder = Path(tempfile.mkdtemp(dir="."))
    pid = os.fork()
    if pid == 0:
        status = 2
        try:
            card_of_its_own = {"SIMGPU_MIB": str(card // MIB), "SIMGPU_STATE": str(folder / "simgpu.state")}
            os.environ.update({"PYTORCH_CUDA_ALLOC_CONF": conf, **card_of_its_own, **settings})
            figures = _work(workload, conf)
            (folder / "pytorch.txt").write_text(json.dumps(figures))
            status = 0 if figures[0] else 1
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    if os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) not in (0, 1):
        raise RuntimeError(f"{workload.__name__} broke with {conf!r} on {card // MIB} MiB")
    for chunk in Path(os.environ["VRAMWHY_DIR"]).glob(f"*-{pid}-*"):
        chunk.rename(folder / chunk.name)
    finished, peak, allocations = json.loads((folder / "pytorch.txt").read_text())
    return Run(conf, card, finished, peak, allocations, folder)
