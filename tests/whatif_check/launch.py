"""Starts Python on the simulated GPU, traced, so that its forks each leave a recording."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path

import testenv

from .scores import Comparison

VERSIONS = ["torch-2.4", "torch-2.11", "torch-2.16"]


def python(binary: Path, version: str, directory: Path, *arguments: str) -> str:
    environment = testenv.environ(version, directory) | {"XDG_CACHE_HOME": str(directory / "cache")}
    library = subprocess.check_output([binary, "lib"], env=environment, text=True).strip()
    environment |= {
        "LD_PRELOAD": library,
        "VRAMWHY_DIR": str(directory / "recording"),
        "VRAMWHY_HOLDERS": "0",
        "SIMGPU_LAG": "40",
        "TORCH_CPP_LOG_LEVEL": "ERROR",
        "VRAMWHY_TEST_BINARY": str(binary),
        "PYTHONPATH": str(Path(__file__).parent.parent),
    }
    return subprocess.check_output(["python", *arguments], env=environment, cwd=directory, text=True)


def matrix(binary: Path, version: str, directory: Path, *arguments: str) -> list[Comparison]:
    lines = python(binary, version, directory, "-m", "whatif_check.matrix", *arguments).splitlines()
    return [Comparison(**json.loads(line)) for line in lines]
