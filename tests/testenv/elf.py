"""What binutils say about ELF files."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from .cache import run


def _readelf(option: str, file: Path) -> str:
    return run("readelf", "--wide", option, file, env={"LC_ALL": "C"})


def _global_symbols(option: str, file: Path) -> Iterator[tuple[str, bool]]:
    for section, name in re.findall(r" GLOBAL +DEFAULT +(\w+) (\S+)", _readelf(option, file)):
        yield name, section != "UND"


def defined_symbols(archive: Path) -> set[str]:
    return {name for name, defined in _global_symbols("--syms", archive) if defined}


def imported_symbols(library: Path) -> set[str]:
    """Names, each followed by `@VERSION` if it has one."""
    return {name for name, defined in _global_symbols("--dyn-syms", library) if not defined}


def needed_sonames(library: Path) -> set[str]:
    return set(re.findall(r"\(NEEDED\).*\[(.+)\]", _readelf("--dynamic", library)))
