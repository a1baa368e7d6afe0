"""A C program linked to the shared or the static CUDA runtime: each of its allocations must count once."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from .. import ledger
from ..ledger import MIB
from ..results import Json, NotRun, expect_equal
from ..runner import Runner

SOURCE = Path(__file__).parents[1] / "programs/runtime.c"
EXECUTABLE = "./runtime"
# What `allocate` in the program leaves alive.
KEPT = {
    ("device", 64 * MIB): "cudaMalloc",
    ("pool", 24 * MIB): "cudaMallocAsync",
    ("pinned", 6 * MIB): "cudaMallocHost",
    ("managed", 10 * MIB): "cudaMallocManaged",
}


def check(linkage: str, runner: Runner) -> None:
    command = runner.measurements["build"] = _build_command(linkage)
    built = runner.run(command)
    if built.status != 0:
        raise NotRun(f"the program could not be built: {built.ending()}")
    runner.headline = f"built with {Path(command[0]).name}"
    _probe_context(runner)
    _check_allocations(runner, linkage)
    _check_reset(runner)


def _build_command(linkage: str) -> list[str]:
    common = ["-g", "-o", EXECUTABLE, str(SOURCE)]
    nvcc = shutil.which(os.environ.get("NVCC", "nvcc"))
    if nvcc:
        # nvcc finds the shared runtime when it links, but does not tell the loader where.
        toolkit = Path(nvcc).resolve().parents[1]
        return [nvcc, "-cudart", linkage, *common, "-Xlinker", f"-rpath={toolkit}/lib64:{toolkit}/lib"]

    pattern = "libcudart_static.a" if linkage == "static" else "libcudart.so*"
    search_path = f"{os.environ.get('LD_LIBRARY_PATH', '')}:{os.environ.get('LIBRARY_PATH', '')}"
    for folder in filter(None, search_path.split(":")):
        if (libraries := sorted(Path(folder).absolute().glob(pattern))) and shutil.which("cc"):
            library = libraries[-1]
            return ["cc", *common, str(library), f"-Wl,-rpath={library.parent}", "-ldl", "-lpthread", "-lrt"]
    raise NotRun(f"there is no nvcc, and no cc with {pattern} on the library path")


def _alive(device: Json) -> dict[str, list[Json]]:
    allocations = device["moments"]["end"]["allocations"]
    return {
        "contexts": [it for it in allocations if it["memory"] == "context"],
        "memory": sorted((it for it in allocations if it["memory"] != "context"), key=lambda it: it["bytes"]),
    }


def _probe_context(runner: Runner) -> None:
    """A context that the shim missed is entered at the first allocation, so this run makes none."""
    run = runner.traced([EXECUTABLE, "context"])
    processes = runner.report(run)["processes"]
    contexts = [
        it for process in processes for device in process["devices"] for it in _alive(device)["contexts"]
    ]
    runner.measurements["context_creation_seen_through"] = [context["api"] for context in contexts]


def _check_allocations(runner: Runner, linkage: str) -> None:
    run = runner.traced([EXECUTABLE, "allocate"])
    report = runner.report(run)
    memory = _alive(ledger.device_of(report, run.evidence["pid"]))["memory"]
    runner.measurements["allocations"] = [[it["memory"], it["bytes"], it["api"]] for it in memory]
    expect_equal("the live allocations", sorted((it["memory"], it["bytes"]) for it in memory), sorted(KEPT))
    # A static runtime's symbols cannot be interposed, so its calls go by the driver's names.
    if linkage == "shared":
        expect_equal("the calls", {(it["memory"], it["bytes"]): it["api"] for it in memory}, KEPT)
    refused = ledger.process_of(report, run.evidence["pid"])["oom"] or {}
    expect_equal(
        "the refused request and its count",
        (refused.get("requested_bytes"), refused.get("count")),
        (MIB * MIB, 1),
    )


def _check_reset(runner: Runner) -> None:
    run = runner.traced([EXECUTABLE, "reset"])
    alive = _alive(ledger.device_of(runner.report(run), run.evidence["pid"]))
    runner.measurements["contexts_after_reset"] = [context["api"] for context in alive["contexts"]]
    survivors = [(it["memory"], it["bytes"]) for it in alive["memory"]]
    expect_equal("the live allocations after cudaDeviceReset", survivors, [("pinned", 6 * MIB)])
    expect_equal("the number of contexts after cudaDeviceReset", len(alive["contexts"]), 1)
