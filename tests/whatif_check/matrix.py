"""Runs under one version of PyTorch, and prints each comparison as a line of JSON."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

from . import forks, workloads
from .forks import MIB, Run
from .scores import Comparison

SETTINGS = ["", "expandable_segments:True", "max_split_size_mb:128", "max_split_size_mb:512"]
# Card sizes, as shares of the smallest that works. The second is the least that `whatif` calls a fit.
SHARES_OF_SMALLEST = [0.93, 1 / 0.95]


def compare(name: str, source: Run, real: Run) -> Comparison:
    answer: Any = source.whatif(real.conf, real.card)
    return Comparison(
        case=f"{name}, " + " to ".join(f"{run.conf!r} on {run.card // MIB} MiB" for run in (source, real)),
        kind="recorded" if source is real else "predicted" if source.finished else "after death",
        verdict=answer["verdict"],
        fits=answer["fits"],
        peak=answer["peak_reserved_bytes"],
        real_fits=real.finished or (not source.finished and real.allocations > source.allocations),
        real_peak=real.peak_reserved,
        reason=answer["gpus"][0]["reason"],
        finished_on=real.card if real.finished else None,
        smallest_card=answer["smallest_card_bytes"],
    )


def comparisons(workload: Callable[[], None], is_short: bool) -> Iterator[Comparison]:
    settings = SETTINGS[:3] if is_short else SETTINGS
    roomy = [forks.run(workload, conf) for conf in settings]
    smallest = {
        each["conf"]: each["smallest_card_bytes"] for each in roomy[0].whatif()["gpus"][0]["predictions"]
    }
    cards = {
        conf: [int(smallest[conf] * share) // MIB * MIB + MIB for share in SHARES_OF_SMALLEST]
        for conf in settings
    }
    if is_short:
        cases = {(conf, cards[conf][1]) for conf in settings} | {
            (conf, cards[""][0]) for conf in settings[:2]
        }
    else:
        cases = {(conf, card) for conf in settings for some in cards.values() for card in some}
    runs = roomy + [forks.run(workload, conf, card) for conf, card in sorted(cases)]

    # The sources are runs with room to spare, one under pressure, and one that died.
    tight = next(run for run in runs if (run.conf, run.card) == ("", cards[""][1]))
    sources = roomy[:1] if is_short else [*roomy[:3], *[tight] * tight.finished]
    sources += [run for run in runs if not run.conf and not run.finished][-1:]
    for real in runs:
        for source in [real, *(run for run in sources if run is not real)]:
            yield compare(workload.__name__, source, real)


def main() -> None:
    is_short = "--short" in sys.argv
    for name in [argument for argument in sys.argv[1:] if argument != "--short"] or workloads.ALL:
        if name == "fsdp":
            workloads.import_fsdp()
        for comparison in comparisons(workloads.ALL[name], is_short):
            print(json.dumps(asdict(comparison)), flush=True)


if __name__ == "__main__":
    main()
