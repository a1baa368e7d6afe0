"""Compares `vramwhy whatif` with real PyTorch, run again with each setting and card size."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from pathlib import Path

from . import launch, scores


def main() -> int:
    built = Path(__file__).parents[2] / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / "vramwhy"
    parser = argparse.ArgumentParser(prog="scripts/whatif-check", description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", help="functions of tests/whatif_check/workloads.py [default: all]"
    )
    parser.add_argument("--env", action="append", choices=launch.VERSIONS, help="[default: all]")
    parser.add_argument("--binary", type=Path, default=built, help="[default: %(default)s]")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the recordings here")
    arguments = parser.parse_args()
    if not arguments.binary.is_file():
        parser.error(f"{arguments.binary} does not exist. Run cargo build --release")

    columns, faults = {}, 0
    for version in arguments.env or launch.VERSIONS:
        with tempfile.TemporaryDirectory() as scratch:
            directory = (arguments.keep or Path(scratch)).absolute() / version
            comparisons = launch.matrix(arguments.binary.absolute(), version, directory, *arguments.workloads)
        columns[version] = scores.summary(comparisons)
        for comparison in comparisons:
            if fault := comparison.fault():
                print(f"{version}, {comparison.case}: {fault}", flush=True)
                faults += 1
    print("| |", " | ".join(columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for row in scores.summary([]):
        print(f"| {row} |", " | ".join(column[row] for column in columns.values()), "|")
    return 1 if faults else 0


sys.exit(main())
