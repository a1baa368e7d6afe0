"""Holds the importer to snapshots from real GPUs. The folder has them, gzipped, and an expected.json."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

# PyTorch rounds a request up to 512 bytes, and may leave a remainder of up to 1 MiB with a large one.
SMALL_ROUNDING = 512
LARGE_REMAINDER = 1 << 20


def ask(binary: str, *arguments: str | Path) -> Any:
    return json.loads(subprocess.run([binary, *arguments, "--json"], capture_output=True, check=True).stdout)


def most_rounding(moment: Any) -> int:
    sizes = [block["requested_bytes"] for segment in moment["segments"] for block in segment["blocks"]]
    return sum(SMALL_ROUNDING + (LARGE_REMAINDER if size > LARGE_REMAINDER else 0) for size in sizes)


def check_device(device: Any, expected: dict[str, Any]) -> list[str]:
    tensors = device["tensors"]
    end_blocks = [block for segment in device["moments"]["end"]["segments"] for block in segment["blocks"]]
    exact = {
        "peak_reserved_bytes": tensors["peak_reserved_bytes"],
        "end_reserved_bytes": tensors["reserved_bytes"],
        "end_live_block_bytes": tensors["live_bytes"],
        "end_live_bytes": sum(block["requested_bytes"] for block in end_blocks),
    }
    faults = [
        f"{key} is {found}, not {expected[key]}" for key, found in exact.items() if found != expected[key]
    ]
    rounding = tensors["peak_bytes"] - expected["peak_live_bytes"]
    if not 0 <= rounding <= most_rounding(device["moments"]["peak"]):
        faults.append(f"the peak differs by {rounding} bytes")
    return faults


def check(binary: str, file: Path, devices: dict[str, dict[str, Any]]) -> tuple[list[str], str]:
    """What is wrong, and what `whatif` made of it."""
    report = ask(binary, "report", file, "--details")
    (process,) = report["processes"]
    is_noted = any("contradicts itself" in note for note in process["notes"])
    if file.name.startswith(("edited-", "synthetic-")):
        return ([] if is_noted else ["it is not as PyTorch wrote it, and has no note"]), "not real"
    faults = ["it is said to contradict itself"] if is_noted else []
    found = {str(device["index"]): device for device in process["devices"]}
    for index, expected in devices.items():
        faults += check_device(found[index], expected)

    # An alarm needs a card's size, so each is also judged on a card that it nearly fills.
    tight = max(each["peak_reserved_bytes"] for each in devices.values()) * 21 // 20
    findings = report["findings"] + ask(binary, "report", file, "--capacity", str(tight))["findings"]
    faults += [f"false alarm: {each['title']}" for each in findings if each["severity"] != "note"]

    gpus = ask(binary, "whatif", file)["gpus"]
    for gpu in gpus:
        if gpu["reproduced"]:
            (recorded,) = [each for each in gpu["predictions"] if each["as_recorded"]]
            if recorded["peak_reserved_bytes"] != devices[str(gpu["device"])]["peak_reserved_bytes"]:
                faults.append("the replay has another peak")
        elif devices[str(gpu["device"])]["trace_entries"] > 1:
            faults.append(f"not reproduced: {gpu['reason']}")
    return faults, "; ".join(gpu["reason"] or "reproduced" for gpu in gpus)


def main(binary: str, folder: str) -> int:
    expected = json.loads((Path(folder) / "expected.json").read_text())
    failed = 0
    for name, devices in expected.items():
        faults, replay = check(binary, Path(folder) / f"{name}.gz", devices)
        print(f"{'FAILED' if faults else 'ok':7}{name:36}{'; '.join(faults) or replay}")
        failed += bool(faults)
    print(f"{len(expected) - failed} of {len(expected)} snapshots are right.")
    return 1 if failed or not expected else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
