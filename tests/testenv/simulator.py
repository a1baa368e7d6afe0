"""Builds the simulated GPU's own libraries from tests/sim."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .cache import REPOSITORY, digest, provision, run
from .elf import defined_symbols

SOURCES = REPOSITORY / "tests/sim"
_CRATES = ["driver", "runtime", "nvml"]
_RUNTIME_VERSIONS = {12: 12080, 13: 13000}
_PUBLIC_NAME = re.compile(r"(cu|__cuda|nvml|simgpu_)\w+")
_SYSTEM_LIBRARIES = ["-ldl", "-lpthread"]


def _compile_crates() -> dict[str, Path]:
    target = REPOSITORY / "target/sim"
    # A profile of its own, so that tuning the product's release profile cannot slow this build.
    settings = ['inherits="release"', "opt-level=2", "lto=false", "debug=false", 'panic="abort"']
    profile = [f"--config=profile.sim.{setting}" for setting in settings]
    packages = [f"--package=simgpu-{crate}" for crate in _CRATES]
    run("cargo", "build", "--profile=sim", "--target-dir", target, *profile, *packages, cwd=REPOSITORY)
    return {crate: target / f"sim/libsimgpu_{crate}.a" for crate in _CRATES}


def _public_names(archive: Path) -> list[str]:
    return sorted(filter(_PUBLIC_NAME.fullmatch, defined_symbols(archive)))


def link_shared(output: Path, inputs: Sequence[str | Path], names: Sequence[str], version: str = "") -> None:
    """Links a library that exports only `names` and, like NVIDIA's, binds its own calls to itself."""
    with tempfile.NamedTemporaryFile("w") as script:
        exported = f"global: {'; '.join(names)};" if names else ""
        script.write(f"{version} {{ {exported} local: *; }};")
        script.flush()
        options = f"-Wl,-soname,{output.name},--version-script,{script.name},-Bsymbolic,--gc-sections,-S"
        wanted = [f"-Wl,-u,{name}" for name in names]
        run("cc", "-shared", "-fPIC", "-O1", "-o", output, options, *wanted, *inputs, *_SYSTEM_LIBRARIES)


def _link_static(output: Path, inputs: Sequence[Path], names: Sequence[str], scratch: Path) -> None:
    """One object whose entry points are hidden, so that nothing it is linked into exports them."""
    (scratch / "hidden.s").write_text("".join(f".globl {name}\n.hidden {name}\n" for name in names))
    run("cc", "-c", "-Wa,--noexecstack", "hidden.s", cwd=scratch)
    wanted = [f"--undefined={name}" for name in names]
    run("ld", "-r", "--gc-sections", "-S", "-o", "cudart.o", *wanted, "hidden.o", *inputs, cwd=scratch)
    # Rust's own symbols would clash with those of a Rust program, and its bitcode confuses `ar`.
    kept = [f"--keep-global-symbol={name}" for name in names]
    dropped = [f"--remove-section={section}" for section in [".llvmbc", ".llvmcmd", ".group"]]
    run("objcopy", *kept, *dropped, "cudart.o", cwd=scratch)
    run("ar", "rcs", output, scratch / "cudart.o")


def _build(folder: Path, flags: Sequence[str]) -> None:
    archives = _compile_crates()
    folder.mkdir()
    for crate, soname in [("driver", "libcuda.so.1"), ("nvml", "libnvidia-ml.so.1")]:
        link_shared(folder / soname, [archives[crate], *flags], _public_names(archives[crate]))
        # cudarc and nvml-wrapper try this name first, and must not find a real one further down the path.
        (folder / soname.removesuffix(".1")).symlink_to(soname)

    names = _public_names(archives["runtime"])
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        for major, version in _RUNTIME_VERSIONS.items():
            (scratch / "version.c").write_text(f"const int SIMGPU_RUNTIME_VERSION = {version};\n")
            run("cc", "-c", "-fPIC", "version.c", cwd=scratch)
            inputs = [scratch / "version.o", archives["runtime"]]
            soname = f"libcudart.so.{major}"
            link_shared(folder / soname, [*inputs, *flags], names, version=soname)
            if major == max(_RUNTIME_VERSIONS):
                _link_static(folder / "libcudart_static.a", inputs, names, scratch)


def sim_lib_dir(*link_flags: str) -> Path:
    """A folder with libcuda.so.1, libcudart.so.12 and .13, libnvidia-ml.so.1 and libcudart_static.a.

    Link the static runtime, which is version 13, with `-L FOLDER -lcudart_static -ldl -lpthread`.
    """
    sources = [Path(__file__), *sorted([*SOURCES.glob("*/src/**/*.rs"), *SOURCES.glob("*/Cargo.toml")])]
    # A folder per state of the sources: a rebuild must not pull libraries from under running tests.
    return provision(f"sim-{digest([*sources, *link_flags])}", [], lambda folder: _build(folder, link_flags))
