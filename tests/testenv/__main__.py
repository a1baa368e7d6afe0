"""Provisions the named things, or everything."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from . import ProvisionError, cpython, mpirun, nvidia_driver, nvidia_runtime, pins, sim_lib_dir, tools
from .conda import jemalloc, portable_cxx, sysroot
from .stubs import stub_lib_dir
from .venvs import venv
from .viewers import export_readers, go


def _environment(name: str) -> Path:
    folder = venv(name, pins.ENVIRONMENTS[name])
    if name.startswith("torch"):
        stub_lib_dir(name)
    return folder / "bin"


ITEMS: dict[str, Callable[[], Path]] = {
    "sim": sim_lib_dir,
    "tools": tools,
    "maturin": lambda: venv("maturin", [pins.MATURIN]) / "bin/maturin",
    "sysroot": sysroot,
    "portable-cxx": portable_cxx,
    **{name: partial(_environment, name) for name in pins.ENVIRONMENTS},
    **{f"cpython-{version}": partial(cpython, version) for version in pins.CPYTHONS},
    **{f"nvidia-runtime-{major}": partial(nvidia_runtime, major) for major in pins.NVIDIA_RUNTIMES},
    "jemalloc": jemalloc,
    "nvidia-driver": nvidia_driver,
    "open-mpi": mpirun,
    "export-readers": export_readers,
    "go": go,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m testenv", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(ITEMS))
    parser.add_argument("--path", metavar="NAME", help="provision this, and print its path")
    arguments = parser.parse_args()
    names = [*arguments.names, arguments.path] if arguments.path else arguments.names or list(ITEMS)
    for name in names:
        if name not in ITEMS:
            parser.error(f"nothing is named {name}; there are {', '.join(ITEMS)}")

    with ThreadPoolExecutor(len(names)) as pool:
        jobs = {name: pool.submit(ITEMS[name]) for name in names}
    try:
        paths = {name: job.result() for name, job in jobs.items()}
    except ProvisionError as error:
        sys.exit(f"testenv: {error}")
    if arguments.path:
        print(paths[arguments.path])


if __name__ == "__main__":
    main()
