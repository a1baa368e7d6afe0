"""The ledger against what PyTorch, CuPy and JAX count for themselves, and against NVML."""

from __future__ import annotations

import shutil

from .. import ledger
from ..ledger import MIB
from ..results import Json, NotRun, expect, expect_equal
from ..runner import Run, Trial, program


def _against_card(trial: Trial, run: Run) -> Json:
    """Loaded code takes memory with no allocation call, so only a ledger above the card is a fault."""
    device = ledger.device_of(trial.report(run), run.evidence["pid"])
    card, attributed = run.evidence["card"], ledger.attributed_bytes(device)
    unattributed = card["growth_bytes"] - attributed
    trial.measurements.update(card, unattributed_bytes=unattributed, libraries=ledger.library_bytes(device))
    context = "with" if card["context_bytes"] is None else "besides"
    trial.headline = f"{unattributed / MIB:.0f} MiB unattributed, {context} the context"
    expect(
        unattributed >= -ledger.ROUNDING,
        f"the ledger has {attributed} bytes, but the card lost only {card['growth_bytes']}",
    )
    return device


def _against_pytorch(trial: Trial, run: Run) -> Json:
    trial.measurements.update(run.evidence["facts"], pytorch=run.evidence["counters"])
    device = _against_card(trial, run)
    ledger.expect_same_counters(device, run.evidence["counters"])
    ledger.expect_same_segments(device, run.evidence["segments"])
    return device


def _workload(trial: Trial, name: str, allocator: str | None = None) -> Run:
    return trial.traced(
        program("torch_workloads", name), {"PYTORCH_CUDA_ALLOC_CONF": allocator} if allocator else None
    )


def _expect_named(device: Json, library: str) -> None:
    named = ledger.library_bytes(device)
    expect(named.get(library), f"no memory is put down to {library}, only to {list(named)}")


def pytorch(trial: Trial) -> None:
    _against_pytorch(trial, _workload(trial, "train"))


def expandable_segments(trial: Trial) -> None:
    run = _workload(trial, "train", "expandable_segments:True")
    if not any(segment["expandable"] for segment in run.evidence["segments"]):
        raise NotRun("PyTorch made no expandable segment here")
    _against_pytorch(trial, run)


def cublas(trial: Trial) -> None:
    _expect_named(_against_pytorch(trial, _workload(trial, "cublas")), "cuBLAS")


def cudnn(trial: Trial) -> None:
    """cuDNN gets its workspaces from PyTorch, so it need own nothing."""
    _against_pytorch(trial, _workload(trial, "cudnn"))


def nccl(trial: Trial) -> None:
    run = _workload(trial, "nccl")
    device = _against_pytorch(trial, run)
    if run.evidence["facts"]["group_bytes"] <= 0:
        raise NotRun("this NCCL took no memory from the card, so there was none to attribute")
    _expect_named(device, "NCCL")


def cuda_graphs(trial: Trial) -> None:
    device = _against_pytorch(trial, _workload(trial, "graphs"))
    kinds = [row["kind"] for row in device["moments"]["end"]["rows"]]
    expect("graph-pools" in kinds, "the graph's private pool has no row")


def torch_compile(trial: Trial) -> None:
    _against_pytorch(trial, _workload(trial, "compiled"))


def malloc_async(trial: Trial) -> None:
    """This backend reports no tensors. Its counters are those of the driver's pool."""
    run = _workload(trial, "train", "backend:cudaMallocAsync")
    if run.evidence["backend"] != "cudaMallocAsync":
        raise NotRun(f"PyTorch chose the {run.evidence['backend']} backend")
    counters = trial.measurements["pytorch"] = run.evidence["counters"]
    rows = _against_card(trial, run)["moments"]["end"]["rows"]
    in_use = sum(row["bytes"] for row in rows if row.get("memory") == "pool")
    idle = sum(row["bytes"] for row in rows if row["kind"] == "pool-reserve")
    ledger.expect_close("the pool's memory in use", in_use, counters["live_bytes"])
    ledger.expect_close("the pool's reserve", in_use + idle, counters["reserved_bytes"])


def torch_profiler(trial: Trial) -> None:
    """The profiler listens to the same allocator events as the shim, and neither may starve the other."""
    untraced = trial.bare(program("torch_workloads", "profiled")).evidence["facts"]
    trial.measurements["untraced"] = untraced
    run = _workload(trial, "profiled")
    _against_pytorch(trial, run)
    traced = run.evidence["facts"]
    expect_equal(
        "memory events in the profile", traced["profiler_memory_events"], untraced["profiler_memory_events"]
    )
    # Only their presence is compared: the profiler drops kernels that it places outside its window.
    expect(
        traced["profiler_kernel_events"] or not untraced["profiler_kernel_events"],
        "the profile lost its kernels",
    )


def nsight_systems(trial: Trial) -> None:
    nsys = shutil.which("nsys")
    if nsys is None:
        raise NotRun("nsys is not on PATH")
    options = [
        "--trace=cuda",
        "--sample=none",
        "--cpuctxsw=none",
        "--force-overwrite=true",
        "--output=profile",
    ]
    _against_pytorch(trial, trial.traced([nsys, "profile", *options, *program("torch_workloads", "train")]))
    expect(list(trial.scratch.glob("profile.*")), "nsys wrote no profile")


def cupy(trial: Trial) -> None:
    run = trial.traced(program("other_frameworks", "cupy"))
    pool = trial.measurements["pool_bytes"] = run.evidence["pool_bytes"]
    expect_equal("CuPy's bytes", ledger.library_bytes(_against_card(trial, run)).get("CuPy"), pool)


def jax(trial: Trial) -> None:
    """XLA also allocates outside its pool, so the pool is a lower bound. The card is the upper one."""
    run = trial.traced(program("other_frameworks", "jax"))
    pool = trial.measurements["pool_bytes"] = run.evidence["pool_bytes"]
    seen = ledger.library_bytes(_against_card(trial, run)).get("JAX", 0)
    expect(seen >= pool, f"{seen} bytes are put down to JAX, but its pool alone is {pool}")
