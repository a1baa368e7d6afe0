"""Runs workloads in forks of a traced process, and prints a line of JSON for each failing run."""

from __future__ import annotations

import gc
import json
import re
import sys
import traceback
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from .advice import Advice
from .forks import MIB, ask, in_fork
from .loops import Workload
from .scores import Trial
from .workloads import FIRST, SECOND, THIRD

CONTEXT = 400 * MIB
ROOMY = 200_000 * MIB
# Each card leaves this share of what the step needs beyond the weights.
SHARES = (0.35, 0.7, 0.93)
PHASES = {
    "/torch/optim/": "optimizer",
    "in backward": "backward",
    "in cross_entropy": "loss",
    "/loss/": "loss",
    "in generate": "generation",
}


def _work(work: Workload, advice: str) -> dict[str, Any]:
    try:
        work.loop(work, Advice(advice))
        phase = None
    except (torch.OutOfMemoryError, RuntimeError) as error:
        if not re.search("out of memory|ALLOC_FAILED", str(error)):
            raise
        frames = traceback.format_exc()
        # Lightning's optimizer calls the whole step as its closure.
        frames = frames.rpartition("in closure")[2]
        phase = next((phase for mark, phase in PHASES.items() if mark in frames), "forward")
    return {"phase": phase, "peak": torch.cuda.memory_stats()["requested_bytes.all.peak"]}


def run(work: Workload, card: int, folder: Path, advice: str = "") -> dict[str, Any]:
    return in_fork(lambda: _work(work, advice), card, folder)


def with_batch(remedy: str, now: int, size: int, other: int) -> str:
    """A remedy that only changes the batch, with another size in it."""
    remedy = re.sub(rf"(batch of |batch_size=){size}\b", rf"\g<1>{other}", remedy)
    return re.sub(r"(gradients of |accumulat\w+=)\d+", rf"\g<1>{-(-now // other)}", remedy)


def try_card(name: str, work: Workload, card: int, truth: dict[str, int], folder: Path) -> Trial:
    def finishes(label: str, advice: str) -> bool:
        try:
            return run(work, card, Path(f"{folder}-{label}"), advice)["phase"] is None
        except RuntimeError as error:
            # Advice that breaks the program has failed, even if the simulator's meaningless values did that.
            print(error, file=sys.stderr)
            return False

    phase = run(work, card, folder)["phase"]
    verdict = ask("report", folder)["findings"][0]
    need, fits = verdict["need"] or {}, (verdict["batch"] or {}).get("fits")
    trial = Trial(name, phase, card, **truth, kind=verdict["kind"], fix=verdict["fix"], batch=fits)
    trial.estimate, trial.at_least = need.get("estimate_bytes"), need.get("at_least_bytes")
    trial.is_batch_wrong = verdict["batch"] is not None and verdict["batch"]["now"] != work.batch
    trial.fix_finishes = finishes("fix", verdict["fix"])
    if fits:
        (remedy, *_) = (
            each["text"]
            for each in verdict["remedies"]
            if re.search(rf"(batch of |batch_size=){fits}\b", each["text"])
            and not re.search(
                r"checkpoint|fused|sdpa|bf16|autocast|dafactor|PEFT|sequences|max_length", each["text"]
            )
        )
        trial.batch_finishes = trial.fix_finishes if remedy == verdict["fix"] else finishes("batch", remedy)
        twice = 2 * fits + 1
        trial.is_batch_half = twice >= work.batch or not finishes(
            "twice", with_batch(remedy, work.batch, fits, twice)
        )
    return trial


def main() -> None:
    # A collection in a fork would copy every page that the imports filled.
    gc.freeze()
    workloads = {**FIRST, **SECOND, **THIRD}
    groups = {"first": list(FIRST), "second": list(SECOND), "third": list(THIRD)}
    worker, workers, *chosen = sys.argv[1:]
    names = [name for each in chosen for name in groups.get(each, [each])]
    for name in names[int(worker) :: int(workers)]:
        work, folder = workloads[name], Path(name).absolute()
        least = run(work, ROOMY, folder)["peak"] + CONTEXT
        truth = {"least": least, "smallest": ask("whatif", folder)["smallest_card_bytes"]}
        with torch.device("meta"):
            weights = sum(weight.nbytes for weight in work.build().parameters()) + CONTEXT
        for share in SHARES:
            card = int(weights + share * (least - weights))
            print(
                json.dumps(asdict(try_card(name, work, card, truth, Path(f"{folder}-{share}")))), flush=True
            )


main()
