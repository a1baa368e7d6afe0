"""NVIDIA's real runtime and driver libraries, which load without a GPU."""

from __future__ import annotations

import shutil
from pathlib import Path

from . import pins
from .cache import ProvisionError, provision
from .conda import create_prefix
from .venvs import unpack_wheels


def _find(folder: Path, pattern: str) -> Path:
    found = min(folder.rglob(pattern), default=None)
    if found is None:
        raise ProvisionError(f"no {pattern} was installed under {folder}")
    return found


def nvidia_runtime(major: int) -> Path:
    """A folder with libcudart.so.MAJOR, include/ and, for 12 and 13, libcudart_static.a."""
    if major not in pins.NVIDIA_RUNTIMES:
        raise ProvisionError(f"no CUDA runtime {major} is pinned")
    wheels = pins.NVIDIA_RUNTIMES[major]
    static = pins.NVIDIA_STATIC_RUNTIMES.get(major)

    def build(folder: Path) -> None:
        unpacked = folder / "unpacked"
        unpack_wheels(unpacked / "wheels", wheels)
        shared = _find(unpacked, f"libcudart.so.{major}*")
        library = shared.rename(folder / shared.name)
        # The soname of runtime 11 is libcudart.so.11.0.
        if library.name != f"libcudart.so.{major}":
            (folder / f"libcudart.so.{major}").symlink_to(library.name)
        _find(unpacked, "cuda_runtime_api.h").parent.rename(folder / "include")
        if static:
            create_prefix(unpacked / "conda", static, "--no-deps")
        for archive in unpacked.rglob("libcudart_static.a"):
            shutil.copy(archive, folder)
        shutil.rmtree(unpacked)

    return provision(f"nvidia-runtime-{major}", [*wheels, static or ""], build)


def nvidia_driver() -> Path:
    """A folder with libcuda.so.1."""

    def build(folder: Path) -> None:
        create_prefix(folder, pins.NVIDIA_DRIVER, "--no-deps")
        (folder / "driver").symlink_to(_find(folder, "libcuda.so.1").parent)

    return provision("nvidia-driver", [pins.NVIDIA_DRIVER], build) / "driver"
