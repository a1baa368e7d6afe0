"""Checks a built vramwhy against the GPU in this machine, and leaves the evidence in one archive."""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
from dataclasses import asdict
from fnmatch import fnmatchcase
from pathlib import Path

from . import archive, machine
from .checks import all_checks
from .results import Status, table
from .runner import Setup
from .schedule import Check, run_checks

# A run must take at most 8 minutes. The rest of them is for ending the last program and writing the archive.
SECONDS_FOR_CHECKS = 450
BUILT_BINARY = Path(__file__).resolve().parents[2] / "target/release/vramwhy"


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    parser.add_argument("--binary", metavar="PATH", help="default: target/release/vramwhy, then PATH")
    parser.add_argument(
        "--output",
        metavar="FILE.tar.gz",
        type=Path,
        default=Path("gpu-check.tar.gz"),
        help="default: gpu-check.tar.gz",
    )
    parser.add_argument("--only", metavar="NAME,...", default="*", help="names, or patterns such as 'case:*'")
    parser.add_argument("--list", action="store_true", help="print the checks in the order they run")
    return parser


def select(checks: list[Check], patterns: list[str]) -> list[Check]:
    def matches(check: Check, pattern: str) -> bool:
        return any(fnmatchcase(name, pattern) for name in check.names())

    for pattern in patterns:
        if not any(matches(check, pattern) for check in checks):
            raise ValueError(f"no check is named {pattern!r}; --list shows them")
    return [check for check in checks if any(matches(check, pattern) for pattern in patterns)]


def find_binary(given: str | None) -> Path:
    found = shutil.which(given) if given else shutil.which(BUILT_BINARY) or shutil.which("vramwhy")
    if found is None:
        raise ValueError(f"{given or 'vramwhy'} was not found or is not executable; name it with --binary")
    return Path(found).absolute()


def main() -> int:
    began = time.monotonic()
    parser = make_parser()
    arguments = parser.parse_args()
    try:
        checks = select(all_checks(), arguments.only.split(","))
        if arguments.list:
            print("\n".join(name for check in checks for name in check.names()))
            return 0
        binary = find_binary(arguments.binary)
        if arguments.output.is_dir() or not os.access(arguments.output.parent, os.W_OK):
            raise ValueError(f"cannot write {arguments.output}")
        description = machine.describe(binary)
    except (ValueError, machine.Unusable) as error:
        parser.error(str(error))

    # A job that is told to stop should still end its programs and hand over what it has.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gpu = description["gpu"]
    print(f"{gpu['name']}, driver {gpu['driver']}, {description['vramwhy']}", flush=True)
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
        setup = Setup(binary, gpu, kept=Path(folder, "kept"), scratch=Path(folder, "scratch"))
        setup.kept.mkdir()
        results, was_interrupted = run_checks(checks, setup, began + SECONDS_FOR_CHECKS)
        summary = {
            "machine": description,
            "seconds": round(time.monotonic() - began, 1),
            "checks": [asdict(result) for result in results],
        }
        dropped = archive.write(arguments.output, setup.kept, summary)

    print(f"\n{table(results)}")
    if dropped:
        print(f"Left out, to keep the archive small: {', '.join(dropped)}")
    print(f"Wrote {arguments.output} after {time.monotonic() - began:.0f} s")
    return int(was_interrupted or any(result.status is Status.FAILED for result in results))


if __name__ == "__main__":
    sys.exit(main())
