"""The programs that read vramwhy's exports."""

from __future__ import annotations

from pathlib import Path

from . import pins
from .cache import provision
from .conda import create_prefix
from .venvs import venv


def export_readers() -> Path:
    """A Python that has DuckDB and Perfetto's protobuf definitions."""
    return venv("export-readers", pins.EXPORT_READERS) / "bin/python"


def go() -> Path:
    return provision("go", [pins.GO], lambda folder: create_prefix(folder, pins.GO)) / "bin/go"
