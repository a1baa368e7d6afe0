"""Runs programs on cards that are too small, and holds each verdict against reruns."""

from __future__ import annotations

import argparse
import os
import tempfile
from pathlib import Path

from . import launch, scores


def main() -> None:
    built = Path(__file__).parents[2] / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / "vramwhy"
    parser = argparse.ArgumentParser(prog="scripts/need-check", description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        help="first, second, third, or names in tests/need_check/workloads.py [default: all]",
    )
    parser.add_argument("--binary", type=Path, default=built, help="[default: %(default)s]")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the recordings here")
    arguments = parser.parse_args()
    if not arguments.binary.is_file():
        parser.error(f"{arguments.binary} does not exist. Run cargo build --release")
    with tempfile.TemporaryDirectory() as scratch:
        directory = (arguments.keep or Path(scratch)).absolute()
        workloads = arguments.workloads or ["first", "second", "third"]
        trials = launch.trials(arguments.binary.absolute(), directory, workloads, workers=2)
    print(*(trial.line() for trial in trials), scores.summary(trials), sep="\n")


main()
