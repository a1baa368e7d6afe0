"""Reads figures out of a report, and holds them against what the program measured for itself."""

from __future__ import annotations

from itertools import zip_longest

from .results import Failed, Json, expect, expect_equal

MIB = 2**20
# Two pages: one that small allocations share, and one for the driver's own tables.
ROUNDING = 4 * MIB
# PyTorch rounds smaller requests up without the call that the shim watches, so the report leaves them null.
SMALLEST_VISIBLE_REQUEST = 512

_NOT_IN_LEDGER = ("context", "other-processes", "unattributed", "free", "unmeasured")


def process_of(report: Json, pid: int) -> Json:
    processes: list[Json] = report["processes"]
    for process in processes:
        if process["pid"] == pid and process["devices"]:
            return process
    raise Failed(f"the report has no GPU for process {pid}")


def device_of(report: Json, pid: int) -> Json:
    expect_rows_add_up(report)
    device: Json = process_of(report, pid)["devices"][0]
    return device


def expect_rows_add_up(report: Json) -> None:
    devices = [(process["pid"], device) for process in report["processes"] for device in process["devices"]]
    expect(devices, "the report shows no use of a GPU")
    for pid, device in devices:
        expect("end" in device["moments"], f"process {pid} has no rows for its end")
        for when, moment in device["moments"].items():
            total = sum(row["bytes"] for row in moment["rows"])
            expect_equal(f"the sum of the rows of process {pid} at the {when}", total, device["total_bytes"])


def attributed_bytes(device: Json) -> int:
    """What the ledger says that the process has taken from the card by its end."""
    return sum(row["bytes"] for row in device["moments"]["end"]["rows"] if row["kind"] not in _NOT_IN_LEDGER)


def library_bytes(device: Json) -> dict[str, int]:
    return {total["library"]: total["bytes"] for total in device["moments"]["end"]["libraries"]}


def expect_close(what: str, in_ledger: int, measured: int) -> None:
    expect(
        abs(in_ledger - measured) <= ROUNDING, f"the ledger has {in_ledger} bytes, but {what} is {measured}"
    )


def expect_same_counters(device: Json, counters: Json) -> None:
    for name, value in counters.items():
        expect_equal(f"tensors.{name}", device["tensors"][name], value)


def expect_same_segments(device: Json, snapshot: list[Json]) -> None:
    expect(snapshot, "PyTorch's snapshot is empty")
    for ours, theirs in zip_longest(device["moments"]["end"]["segments"], snapshot):
        if ours is None or theirs is None:
            owner, segment = ("the ledger", ours) if ours else ("PyTorch", theirs)
            raise Failed(f"only {owner} has a segment at {segment['address']:#x}")
        where = f"the segment at {theirs['address']:#x}"
        for field in ("address", "bytes", "stream", "pool", "expandable", "captured"):
            expect_equal(f"{field} of {where}", ours[field], theirs[field])
        blocks = [[block["address"], block["bytes"]] for block in ours["blocks"]]
        for block, expected in zip_longest(blocks, (it[:2] for it in theirs["blocks"])):
            expect_equal(f"address and size of a block in {where}", block, expected)
        for block, (address, _, requested) in zip(ours["blocks"], theirs["blocks"]):
            if block["requested_bytes"] is not None or requested >= SMALLEST_VISIBLE_REQUEST:
                expect_equal(
                    f"the request for the block at {address:#x}", block["requested_bytes"], requested
                )
