"""One failing run beside the truth, and the rates over many."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

TOLERANCE = 0.15


@dataclass
class Trial:
    workload: str
    phase: str
    card: int
    # From the run with room: its peak of requested bytes with the context, and its smallest card.
    least: int
    smallest: int
    kind: str
    fix: str
    batch: int | None
    estimate: int | None = None
    at_least: int | None = None
    is_batch_wrong: bool = False
    fix_finishes: bool = False
    batch_finishes: bool | None = None
    is_batch_half: bool | None = None

    def error(self) -> float | None:
        return None if self.estimate is None else self.estimate / self.smallest - 1

    def checks(self) -> dict[str, bool | None]:
        """None where a check does not apply."""
        error = self.error()
        return {
            "The estimate is given, and within 15%": error is not None and abs(error) <= TOLERANCE,
            "The lower bound is given, and holds": self.at_least is not None and self.at_least <= self.least,
            "The present batch is not misread": not self.is_batch_wrong,
            "The advised batch finishes": self.batch_finishes,
            "It is at least half of the largest that does": self.is_batch_half,
            "The first remedy finishes the run": self.fix_finishes,
        }

    def line(self) -> str:
        error = "none" if (share := self.error()) is None else f"{share:+.0%}"
        missed = "".join(
            "." if passed is None else "+" if passed else "X" for passed in self.checks().values()
        )
        return f"{self.workload:15}{self.card / 2**30:5.1f} GiB {self.phase:11}{error:>5} {missed} {self.fix}"


def rates(trials: list[Trial]) -> dict[str, tuple[int, int]]:
    """For each check, how many passed, and how many it applied to."""
    results = [trial.checks() for trial in trials]
    applied = {name: [each[name] for each in results if each[name] is not None] for name in results[0]}
    return {name: (outcomes.count(True), len(outcomes)) for name, outcomes in applied.items()}


def summary(trials: list[Trial]) -> str:
    phases = ", ".join(
        f"{count} in {phase}" for phase, count in Counter(each.phase for each in trials).most_common()
    )
    rows = [f"| {name} | {passed} of {count} |" for name, (passed, count) in rates(trials).items()]
    return "\n".join([f"{len(trials)} runs died: {phases}.", *rows])
