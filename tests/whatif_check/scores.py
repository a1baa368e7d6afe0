"""What counts as a right answer."""

from __future__ import annotations

from dataclasses import dataclass

PEAK_TOLERANCE = 0.02


@dataclass(frozen=True)
class Comparison:
    """An answer of `whatif`, beside what PyTorch did when it was run that way."""

    case: str
    kind: str
    """`recorded` is a run replayed as it was. The others start from a run that finished, or that died."""
    verdict: str | None
    fits: bool | None
    peak: int | None
    real_fits: bool
    """After a death, whether it got past the request."""
    real_peak: int
    reason: str | None
    finished_on: int | None
    smallest_card: int | None

    def bound_held(self) -> bool | None:
        """Whether the card that a run finished on is above the lower bound drawn from one that died."""
        if self.kind == "after death" and self.finished_on and self.smallest_card:
            return self.smallest_card <= self.finished_on * (1 + PEAK_TOLERANCE)
        return None

    def peak_error(self) -> float | None:
        """A run that dies stops short of its peak, so only those that finish can be compared."""
        if self.kind == "predicted" and self.peak is not None and self.fits and self.real_fits:
            return abs(self.peak / self.real_peak - 1)
        return None

    def fault(self) -> str | None:
        if self.verdict is None:
            return f"no prediction: {self.reason}"
        if self.kind == "recorded" and (self.fits, self.peak) != (self.real_fits, self.real_peak):
            return f"not exact: a peak of {self.peak} against {self.real_peak}"
        if self.verdict != "too-close" and self.fits != self.real_fits:
            return f"wrongly said {self.verdict}"
        if self.bound_held() is False:
            return f"a lower bound of {self.smallest_card}"
        if (self.peak_error() or 0) > PEAK_TOLERANCE:
            return f"a peak of {self.peak} against {self.real_peak}"
        return None


def summary(comparisons: list[Comparison]) -> dict[str, str]:
    def right(kind: str, verdict: str | None = None) -> str:
        some = [each for each in comparisons if each.kind == kind and verdict in (None, each.verdict)]
        good = [each for each in some if each.fits == each.real_fits and (verdict or not each.fault())]
        return f"{len(good)} of {len(some)}"

    errors = [error for each in comparisons if (error := each.peak_error()) is not None]
    bounds = [held for each in comparisons if (held := each.bound_held()) is not None]
    return {
        "Recorded settings: outcome and peak exact": right("recorded"),
        "Predicted peak within 2%": f"{sum(error <= PEAK_TOLERANCE for error in errors)} of {len(errors)}",
        "Predicted peak exact": f"{errors.count(0)} of {len(errors)}",
        "Largest error in a peak": f"{max(errors, default=0):.1%}",
        "`fits` was right": right("predicted", "fits"),
        "`does-not-fit` was right": right("predicted", "does-not-fit"),
        "`too-close`, and the replay was right": right("predicted", "too-close"),
        "After a death, `fits` was right": right("after death", "fits"),
        "After a death, `does-not-fit` was right": right("after death", "does-not-fit"),
        "After a death, the lower bound held": f"{sum(bounds)} of {len(bounds)}",
    }
