"""Packages from conda-forge."""

from __future__ import annotations

import shutil
from pathlib import Path

from . import pins
from .cache import ProvisionError, cache_dir, locked, provision, run


def create_prefix(folder: Path, package: str, *options: str) -> None:
    client = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
    if client is None:
        raise ProvisionError(f"{package} comes from conda-forge: put micromamba, mamba or conda on PATH")
    settings = {
        "CONDA_PKGS_DIRS": str(cache_dir() / "downloads/conda"),
        "CONDA_ADD_PIP_AS_PYTHON_DEPENDENCY": "false",
    }
    channel = ["--override-channels", "--channel", "conda-forge"]
    # Clients that share a package cache can trip over each other's half-extracted packages.
    with locked("conda"):
        run(client, "create", "--yes", "--prefix", folder, *channel, *options, package, env=settings)


def cpython(version: str) -> Path:
    """A bare interpreter with ctypes: "3.8" to "3.14", or the free-threaded "3.14t"."""
    if version not in pins.CPYTHONS:
        raise ProvisionError(f"no CPython {version} is pinned; there are {', '.join(pins.CPYTHONS)}")
    package = pins.CPYTHONS[version]
    prefix = provision(f"cpython-{version}", [package], lambda folder: create_prefix(folder, package))
    return prefix / "bin/python"


def mpirun() -> Path:
    return (
        provision("open-mpi", [pins.OPEN_MPI], lambda folder: create_prefix(folder, pins.OPEN_MPI))
        / "bin/mpirun"
    )


def jemalloc() -> Path:
    prefix = provision("jemalloc", [pins.JEMALLOC], lambda folder: create_prefix(folder, pins.JEMALLOC))
    return prefix / "lib/libjemalloc.so.2"


def sysroot() -> Path:
    """The oldest glibc that the wheel supports: its headers, its libraries and its loader."""
    prefix = provision("sysroot", [pins.SYSROOT], lambda it: create_prefix(it, pins.SYSROOT, "--no-deps"))
    return prefix / "x86_64-conda-linux-gnu/sysroot"


def portable_cxx() -> Path:
    """A folder with a libstdc++ and a libgcc_s that run on the sysroot's glibc."""
    return (
        provision("portable-cxx", [pins.PORTABLE_CXX], lambda it: create_prefix(it, pins.PORTABLE_CXX))
        / "lib"
    )
