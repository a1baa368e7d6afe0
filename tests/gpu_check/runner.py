"""Runs one check's programs, traced or untraced, and keeps their logs, reports and measurements."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from . import processes
from .programs import evidence
from .results import Failed, Json, NotRun, expect

LONGEST_LOG = 128 * 1024
RECORDING_SUFFIX = ".recording"

# These variables are not inherited, since they would change what a check measures.
_DROPPED_SETTINGS = (
    "VRAMWHY_",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY",
    "XLA_",
)
_NO_NETWORK = {
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
}
_CACHE_SETTINGS = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUPY_CACHE_DIR")


def program(name: str, *arguments: str) -> list[str]:
    return [sys.executable, "-m", f"{__package__}.programs.{name}", *arguments]


@dataclass(frozen=True)
class Setup:
    """What all checks share. Files under `kept` go into the archive, and those under `scratch` do not."""

    binary: Path
    gpu: Json
    kept: Path
    scratch: Path

    def environment(self) -> dict[str, str]:
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(_DROPPED_SETTINGS)
        }
        caches = {name: str(self.scratch / name.lower()) for name in _CACHE_SETTINGS}
        return {
            **inherited,
            **_NO_NETWORK,
            **caches,
            evidence.GPU_VARIABLE: self.gpu["uuid"],
            "PYTHONUNBUFFERED": "1",
        }


@dataclass(frozen=True)
class Run:
    status: int
    output: str
    recording: Path

    @property
    def evidence(self) -> Json:
        found = evidence.find(self.output)
        if found is None:
            raise Failed("the program printed no evidence")
        return found

    def ending(self) -> str:
        lines = self.output.strip().splitlines() or ["no output"]
        errors = [line for line in lines if re.match(r"[\w.]*(Error|Exception)\b", line)]
        return f"status {self.status} ({(errors or lines)[-1].strip()[:300]})"


class Runner:
    def __init__(self, setup: Setup, name: str, deadline: float) -> None:
        self.setup, self.deadline = setup, deadline
        self.kept, self.scratch = (root / name.replace(":", "-") for root in (setup.kept, setup.scratch))
        self.kept.mkdir(parents=True)
        self.scratch.mkdir(parents=True)
        self.measurements: Json = {}
        self.headline = ""
        self.for_follow_up: Json | None = None
        self._runs = 0

    def run(self, command: list[str], traced: bool = False, env: Mapping[str, str] | None = None) -> Run:
        self._runs += 1
        label = f"{self._runs}-{'traced' if traced else 'untraced'}"
        recording, raw_log = self.kept / (label + RECORDING_SUFFIX), self.scratch / f"{label}.log"
        if traced:
            command = [str(self.setup.binary), "run", "-o", str(recording), "--", *command]
        with raw_log.open("ab") as log:
            settings = {**self.setup.environment(), **(env or {})}
            status = processes.run(command, self.scratch, settings, log, log, self.deadline)
        output = raw_log.read_text(errors="replace")
        (self.kept / f"{label}.log").write_text(f"$ {' '.join(command)}\n{_abridged(output)}")
        if status is None:
            raise processes.OutOfTime(f"run {label}")
        return Run(status, output, recording)

    def untraced(self, command: list[str], env: Mapping[str, str] | None = None) -> Run:
        run = self.run(command, env=env)
        if run.status != 0:
            raise NotRun(f"the program does not work here even untraced: {run.ending()}")
        return run

    def traced(self, command: list[str], env: Mapping[str, str] | None = None) -> Run:
        """A run that must succeed. If it does not, an untraced one decides whether vramwhy is to blame."""
        run = self.run(command, traced=True, env=env)
        if run.status != 0:
            try:
                self.untraced(command, env)
            except processes.OutOfTime:
                raise Failed(f"traced, it ended with {run.ending()}; untraced, it ran out of time") from None
            raise Failed(f"the program works untraced, but traced it ended with {run.ending()}")
        return run

    def report(self, run: Run, details: bool = True) -> Json:
        command = [str(self.setup.binary), "report", str(run.recording), "--json", *["--details"] * details]
        printed, complaints = self.scratch / "report.json", self.scratch / "report.log"
        with printed.open("wb") as stdout, complaints.open("wb") as stderr:
            status = processes.run(
                command, self.scratch, self.setup.environment(), stdout, stderr, self.deadline
            )
        if status is None:
            raise processes.OutOfTime("vramwhy report")
        expect(status == 0, f"vramwhy report ended with status {status}: {complaints.read_text()[-300:]}")
        report: Json = json.loads(printed.read_text())
        return report


def _abridged(output: str) -> str:
    if len(output) <= LONGEST_LOG:
        return output
    half = LONGEST_LOG // 2
    return f"{output[:half]}\n[{len(output) - LONGEST_LOG} characters left out]\n{output[-half:]}"
