"""Packages from PyPI."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

from . import pins
from .cache import cache_dir, provision, run
from .conda import cpython


def _base_python() -> Path:
    return Path(sys.executable) if sys.version_info[:2] in pins.VENV_PYTHONS else cpython("3.11")


def pip() -> Path:
    """A pip, with uv beside it."""

    def build(folder: Path) -> None:
        run(_base_python(), "-m", "venv", folder)
        run(folder / "bin/python", "-m", "pip", "install", pins.UV)

    return provision("uv", [pins.UV], build) / "bin/pip"


def _uv(*arguments: str | Path) -> None:
    uv = pip().with_name("uv")
    # On the same filesystem as the environments, uv links files instead of copying them.
    run(uv, "--cache-dir", cache_dir() / "downloads/uv", *arguments)


def unpack_wheels(folder: Path, packages: Sequence[str]) -> None:
    _uv("pip", "install", "--no-deps", "--python", _base_python(), "--target", folder, *packages)


def venv(name: str, packages: Sequence[str]) -> Path:
    """A virtual environment with exactly these packages."""

    def build(folder: Path) -> None:
        _uv("venv", "--no-project", "--python", _base_python(), folder)
        _uv("pip", "install", "--no-deps", "--python", folder / "bin/python", *packages)

    return provision(name, packages, build)


def tools() -> Path:
    """The folder that holds pytest, ruff, mypy and shellcheck."""
    return venv("tools", pins.TOOLS) / "bin"
