"""What tracing costs a program, in time and in its results. Times are reported and never judged."""

from __future__ import annotations

from statistics import median

from .. import ledger
from ..results import NotRun, expect, expect_equal
from ..runner import Runner, program

# The order is symmetric, so that a card that is warming up favours neither side.
TURNS = ("untraced", "traced", "traced", "untraced")


def step_time(runner: Runner) -> None:
    command = program("timed_steps")
    steps: dict[str, dict[str, list[list[float]]]] = {}
    for side in TURNS:
        run = runner.traced(command) if side == "traced" else runner.untraced(command)
        for shape, seconds in run.evidence["step_seconds"].items():
            steps.setdefault(shape, {}).setdefault(side, []).append(seconds)
        if side == "traced":
            # A shim that had stopped recording would look fast.
            device = ledger.device_of(runner.report(run, details=False), run.evidence["pid"])
            counted = runner.measurements["allocations"] = run.evidence["counters"]["allocations"]
            expect_equal("tensors.allocations", device["tensors"]["allocations"], counted)

    headlines = []
    for shape, sides in steps.items():
        medians = {side: 1000 * median(step for run in runs for step in run) for side, runs in sides.items()}
        by_run = {side: [1000 * median(run) for run in runs] for side, runs in sides.items()}
        runner.measurements[shape] = {"median_ms": medians, "median_ms_of_each_run": by_run}
        headlines.append(f"{shape} step {medians['untraced']:.1f} ms, traced {medians['traced']:.1f} ms")
    runner.headline = "; ".join(headlines)


def caught_oom(runner: Runner) -> None:
    command = program("caught_oom")
    runs = {
        "untraced": runner.untraced(command),
        "traced": runner.traced(command),
        "traced_without_census": runner.traced(command, {"VRAMWHY_HOLDERS": "0"}),
    }
    answers = runner.for_follow_up = {side: run.evidence["answers"] for side, run in runs.items()}
    pauses = {
        side: [round(1000 * it, 1) for it in run.evidence["pause_seconds"]] for side, run in runs.items()
    }
    runner.measurements.update(pause_ms=pauses, answers=answers)
    for side in ("traced", "traced_without_census"):
        expect(answers[side] == answers["untraced"], f"the program's results differ when {side}")
        oom = ledger.process_of(runner.report(runs[side], details=False), runs[side].evidence["pid"])["oom"]
        expect_equal(f"the errors recorded when {side}", oom and oom["count"], len(pauses[side]))
    runner.headline = f"longest pause {max(pauses['untraced']):.0f} ms, traced {max(pauses['traced']):.0f} ms"


def right_values(runner: Runner) -> None:
    if runner.for_follow_up is None:
        raise NotRun("the program did not run to its end")
    wrong = [
        side for side, answers in runner.for_follow_up.items() if not all(it["is_right"] for it in answers)
    ]
    if "untraced" in wrong:
        raise NotRun("this GPU computes wrong values even untraced")
    expect(not wrong, f"values were wrong when {' and '.join(wrong)}")
