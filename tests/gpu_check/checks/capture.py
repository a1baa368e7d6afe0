"""What one thread may do while another captures a stream in global mode."""

from __future__ import annotations

from .. import ledger
from ..results import NotRun, expect_equal
from ..runner import Trial, program

UNHARMED = {"call": 0, "capture": 0}
# The shim asks these whether or not a capture is under way.
RELIED_ON = ("cuCtxGetCurrent", "cuCtxGetDevice")


def queries(trial: Trial) -> None:
    statuses = trial.bare(program("capture", "queries")).evidence["statuses"]
    trial.measurements.update(statuses)
    by_query = statuses["default"]
    if by_query["nothing"] != UNHARMED:
        raise NotRun(f"even an undisturbed capture fails here: {by_query['nothing']}")
    for name in RELIED_ON:
        expect_equal(f"the statuses of {name} and of the capture", by_query[name], UNHARMED)
    harmful = [name for name, status in by_query.items() if status["capture"]]
    trial.headline = f"spoiled by: {', '.join(harmful) or 'none'}"


def allocations(trial: Trial) -> None:
    command = program("capture", "allocations")
    untraced = trial.measurements["untraced"] = trial.bare(command).evidence["statuses"]
    run = trial.traced(command)
    traced = trial.measurements["traced"] = run.evidence["statuses"]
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
    device = ledger.device_of(trial.report(run), run.evidence["pid"])
    expect_equal(
        "driver.live_bytes", device["driver"]["live_bytes"], granted * run.evidence["allocation_bytes"]
    )
