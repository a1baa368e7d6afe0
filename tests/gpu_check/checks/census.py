"""What the census's fork does to pinned memory and to the card, which depends on the real driver."""

from __future__ import annotations

from ..ledger import MIB
from ..results import NotRun, expect
from ..runner import Runner, program

PINNED_MIB = 2048
# Well above a census process's own pages, and well below a copy of the pinned memory.
MOST_ADDED_MIB = PINNED_MIB // 2


def pinned_memory(runner: Runner) -> None:
    headlines = []
    for sort in "allocated", "registered":
        run = runner.traced(program("pinned_at_fork", sort, str(PINNED_MIB)))
        measured = runner.measurements[sort] = run.evidence
        measured["took_census"] = any(run.recording.glob("*.holders"))
        added = measured["added_bytes"] // MIB
        expect(
            added <= MOST_ADDED_MIB,
            f"with {PINNED_MIB} MiB {sort}, an error added {added} MiB of host memory",
        )
        headlines.append(f"{sort}: +{added} MiB, {'a' if measured['took_census'] else 'no'} census")
    runner.headline = "; ".join(headlines)


def card_is_free_at_exit(runner: Runner) -> None:
    command = program("card_after_exit")
    untraced, traced = runner.untraced(command).evidence, runner.traced(command).evidence
    runner.measurements.update(untraced=untraced, traced=traced)
    if not untraced["is_free"]:
        raise NotRun("the card is not free after the job even untraced")
    expect(traced["is_free"], f"{traced['left_bytes'] // MIB} MiB of the card were still held after the job")
    if not traced["census_was_running"]:
        raise NotRun("no census outlived the job")
    runner.headline = (
        f"free after {1000 * traced['seconds']:.0f} ms, untraced {1000 * untraced['seconds']:.0f} ms"
    )
