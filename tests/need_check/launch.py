"""Starts the traced processes whose forks are the runs."""

from __future__ import annotations

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import testenv

from .scores import Trial


def python(binary: Path, home: Path, *arguments: str) -> str:
    environment = testenv.environ("torch-libraries", home) | {"XDG_CACHE_HOME": str(home / "cache")}
    environment |= {
        "LD_PRELOAD": subprocess.check_output([binary, "lib"], env=environment, text=True).strip(),
        "VRAMWHY_DIR": str(home / "recording"),
        "VRAMWHY_TEST_BINARY": str(binary),
        "PYTHONPATH": str(Path(__file__).parent.parent),
        # Some libraries ask whether there is a GPU as they are imported, after which no fork can use it.
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    }
    return subprocess.check_output(["python", *arguments], env=environment, cwd=home, text=True)


def trials(binary: Path, directory: Path, workloads: list[str], workers: int = 1) -> list[Trial]:
    def work(worker: int) -> str:
        return python(
            binary, directory / str(worker), "-m", "need_check.runs", str(worker), str(workers), *workloads
        )

    with ThreadPoolExecutor(workers) as pool:
        return [
            Trial(**json.loads(line))
            for output in pool.map(work, range(workers))
            for line in output.splitlines()
        ]
