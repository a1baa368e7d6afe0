"""The environment variables that put a process on the simulated GPU."""

from __future__ import annotations

import os
from pathlib import Path

from . import pins
from .cache import ProvisionError
from .simulator import sim_lib_dir
from .stubs import stub_lib_dir
from .venvs import venv


def _prepend(env: dict[str, str], variable: str, folder: Path) -> None:
    env[variable] = os.pathsep.join(filter(None, [str(folder), env.get(variable)]))


def environ(name: str | None, state_dir: Path) -> dict[str, str]:
    """This process's environment, changed to run on the simulated GPU.

    `name` picks the Python packages; with None there are only the simulator's libraries. Processes that
    are given the same `state_dir` compete for the same cards.
    """
    if name is not None and name not in pins.ENVIRONMENTS:
        raise ProvisionError(f"no environment is named {name}; there are {', '.join(pins.ENVIRONMENTS)}")
    state_dir.mkdir(parents=True, exist_ok=True)
    env = {**os.environ, "SIMGPU_STATE": str(state_dir.absolute() / "simgpu.state")}
    if name is not None:
        _prepend(env, "PATH", venv(name, pins.ENVIRONMENTS[name]) / "bin")
        # Packages are installed without bytecode. Compiling PyTorch afresh would cost each process seconds.
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        if name.startswith("torch"):
            _prepend(env, "LD_LIBRARY_PATH", stub_lib_dir(name))
            # The stand-in compiler's empty kernels must never reach the cache that a real GPU reads.
            env["USE_PYTORCH_KERNEL_CACHE"] = "0"
            # The cuDNN stand-in has only as much of the newer interface as a plain convolution needs.
            env["TORCH_CUDNN_V8_API_DISABLED"] = "1"
    _prepend(env, "LD_LIBRARY_PATH", sim_lib_dir())
    return env
