"""The ledger against NVML and cuMemGetInfo, for programs that call the driver and load no code."""

from __future__ import annotations

from .. import ledger
from ..results import expect_equal
from ..runner import Runner, program


def against_card(scenario: str, runner: Runner) -> None:
    run = runner.traced(program("driver_memory", scenario))
    measured = run.evidence
    runner.measurements.update(measured)
    device = ledger.device_of(runner.report(run), measured["pid"])
    attributed = runner.measurements["ledger_bytes"] = ledger.attributed_bytes(device)
    expect_equal("driver.live_bytes", device["driver"]["live_bytes"], measured["live_bytes"])
    ledger.expect_close("the growth that NVML saw", attributed, measured["nvml_growth_bytes"])
    ledger.expect_close("the growth that cuMemGetInfo saw", attributed, measured["cuda_growth_bytes"])
    runner.headline = (
        f"NVML minus the ledger: {(measured['nvml_growth_bytes'] - attributed) / ledger.MIB:.1f} MiB"
    )


def imported(runner: Runner) -> None:
    run = runner.traced(program("imported_memory"))
    runner.measurements.update(run.evidence)
    report, lent, borrowed = runner.report(run), run.evidence["lent_bytes"], run.evidence["borrower"]
    lender, borrower = (
        ledger.device_of(report, run.evidence["pid"]),
        ledger.device_of(report, borrowed["pid"]),
    )
    expect_equal("the lender's driver.live_bytes", lender["driver"]["live_bytes"], lent)
    apart = [(row["memory"], row["bytes"]) for row in borrower["moments"]["end"]["apart"]]
    expect_equal("what the borrower holds apart from the card", apart, [("borrowed", lent)])
    ledger.expect_close(
        "the cost of the import", ledger.attributed_bytes(borrower), borrowed["nvml_growth_bytes"]
    )
