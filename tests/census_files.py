"""Reads the files that censuses write, as they write them."""

import fcntl
import json
import time
from pathlib import Path
from typing import Any

COMPLETE = {"end": {"problem": None}}


def paths(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.holders"), key=lambda path: int(path.suffixes[-2][1:]))


def is_running(path: Path) -> bool:
    with open(path) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def finished(path: Path) -> list[dict[str, Any]]:
    """The lines, once the census process has ended."""
    with open(path) as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        return [json.loads(line) for line in file]


def wait_until_paused(folder: Path) -> tuple[Path, dict[str, Any]]:
    """The first census that programs/pause_census.py has paused, and what its process says of itself."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        for path in paths(folder):
            for line in path.read_text().splitlines(keepends=True):
                if line.startswith('{"paused"') and line.endswith("\n"):
                    return path, json.loads(line)["paused"]
        time.sleep(0.01)
    raise TimeoutError("no census was paused")


def holders_by_mib(lines: list[dict[str, Any]]) -> dict[int, str]:
    """The first path to each tensor: the text of its steps, and whether the code is finished with it."""
    nodes = [line["node"] for line in lines if "node" in line]
    finished_with = [serial for line in lines for serial in line.get("finished_with", {}).get("serials", [])]

    def words(number: int | None) -> list[str]:
        if number is None:
            return []
        edge = nodes[number]["edge"]
        (detail,) = edge.values() if isinstance(edge, dict) else [edge]
        own = [] if edge == "within" else [str(detail["name"] if isinstance(detail, dict) else detail)]
        return words(nodes[number].get("parent")) + own

    holders: dict[int, str] = {}
    for tensor in (line["tensor"] for line in lines if "tensor" in line):
        unread = ["(unread)"] * (tensor["serial"] in finished_with)
        holders.setdefault(tensor["visible"] >> 20, " ".join(words(tensor["node"]) + unread))
    return holders
