"""Stand-ins for the other NVIDIA libraries that a PyTorch wheel links to."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from . import pins
from .cache import digest, provision
from .elf import imported_symbols, needed_sonames
from .simulator import SOURCES, link_shared
from .venvs import venv

_STUBBED = re.compile(r"lib(cu(?!da)|nv|nccl)")
_VERSION_NAMES = {"libnvshmem_host": "NVSHMEM"}
_UNVERSIONED_PREFIXES = {"libnccl": "nccl", "libcusparseLt": "cusparseLt", "libcufile": "cuFile"}


def _link_stub(folder: Path, soname: str, imports: set[str], flags: Sequence[str]) -> None:
    stem = soname.partition(".")[0]
    if prefix := _UNVERSIONED_PREFIXES.get(stem):
        version = ""
        names = sorted(name for name in imports if name.startswith(prefix))
    else:
        version = _VERSION_NAMES.get(stem, soname)
        names = sorted(name.partition("@")[0] for name in imports if name.endswith(f"@{version}"))

    # Weak, so that the few calls that need a real answer can be defined in tests/sim/stubs.
    generated = folder / f"{stem}.c"
    generated.write_text("".join(f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in names))
    link_shared(folder / soname, [generated, *SOURCES.glob(f"stubs/{stem}.c"), *flags], names, version)
    generated.unlink()


def stub_lib_dir(name: str, *link_flags: str) -> Path:
    """A folder of stand-ins for the PyTorch environment `name`."""
    packages = pins.ENVIRONMENTS[name]

    def build(folder: Path) -> None:
        libraries = list(venv(name, packages).glob("lib/*/site-packages/torch/lib/*.so*"))
        imports = {symbol for library in libraries for symbol in imported_symbols(library)}
        needed = {soname for library in libraries for soname in needed_sonames(library)}
        bundled = {library.name for library in libraries}
        folder.mkdir()
        for soname in filter(_STUBBED.match, needed - bundled):
            _link_stub(folder, soname, imports, link_flags)

    sources: list[str | Path] = [*packages, *link_flags, Path(__file__), *sorted(SOURCES.glob("stubs/*.c"))]
    return provision(f"stubs-{name}-{digest(sources)}", [], build)
