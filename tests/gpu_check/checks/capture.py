"""What one thread may do while another captures a stream in global mode."""

from __future__ import annotations

from .. import ledger
from ..results import NotRun, expect_equal
from ..runner import Runner, program

UNHARMED = {"call": 0, "capture": 0}
# The shim asks these whether or not a capture is under way.
RELIED_ON = ("cuCtxGetCurrent", "cuCtxGetDevice")


def queries(runner: Runner) -> None:
    statuses = runner.untraced(program("capture", "queries")).evidence["statuses"]
    runner.measurements.update(statuses)
    by_query = statuses["default"]
    if by_query["nothing"] != UNHARMED:
        raise NotRun(f"even an undisturbed capture fails here: {by_query['nothing']}")
    for name in RELIED_ON:
        expect_equal(f"the statuses of {name} and of the capture", by_query[name], UNHARMED)
    harmful = [name for name, status in by_query.items() if status["capture"]]
    runner.headline = f"spoiled by: {', '.join(harmful) or 'none'}"


def allocations(runner: Runner) -> None:
    command = program("capture", "allocations")
    untraced = runner.measurements["untraced"] = runner.untraced(command).evidence["statuses"]
    run = runner.traced(command)
    traced = runner.measurements["traced"] = run.evidence["statuses"]
    expect_equal(
        "the statuses of a relaxed cuMemAlloc and of the capture", traced["relaxed"]["cuMemAlloc"], UNHARMED
    )
    granted = 0
    for mode, by_call in traced.items():
        for name, status in by_call.items():
            expect_equal(
                f"the statuses of {name} in {mode} mode and of the capture", status, untraced[mode][name]
            )
            granted += status["call"] == 0
    device = ledger.device_of(runner.report(run), run.evidence["pid"])
    expect_equal(
        "driver.live_bytes", device["driver"]["live_bytes"], granted * run.evidence["allocation_bytes"]
    )
