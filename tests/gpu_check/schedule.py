"""Runs checks one at a time, since many fill the card, until they or the time run out."""

from __future__ import annotations

import importlib.util
import time
import traceback
from dataclasses import dataclass
from typing import Callable

from .processes import OutOfTime
from .results import Failed, NotRun, Result, Status
from .runner import Setup, Runner

Body = Callable[[Runner], None]

SHORTEST_USEFUL_SECONDS = 3


@dataclass(frozen=True)
class Check:
    name: str
    body: Body
    modules: tuple[str, ...] = ()
    # Several times what the check should take, so that to reach it means a hang.
    limit_seconds: float = 60
    # A second result, with its own name, drawn from the same runs.
    follow_up: tuple[str, Body] | None = None

    def names(self) -> list[str]:
        return [self.name, self.follow_up[0]] if self.follow_up else [self.name]


def run_checks(checks: list[Check], setup: Setup, deadline: float) -> tuple[list[Result], bool]:
    """A result for every name, and whether a signal cut the run short."""
    results: list[Result] = []
    was_interrupted = False
    for check in checks:
        obstacle = "interrupted" if was_interrupted else _obstacle(check, deadline)
        if obstacle is None:
            try:
                results += _run(check, setup, deadline)
                continue
            except KeyboardInterrupt:
                obstacle, was_interrupted = "interrupted", True
        results += [Result(name, Status.NOT_RUN, obstacle) for name in check.names()]
    return results, was_interrupted


def _obstacle(check: Check, deadline: float) -> str | None:
    for module in check.modules:
        if importlib.util.find_spec(module) is None:
            return f"{module} is not installed"
    return "no time was left" if deadline - time.monotonic() < SHORTEST_USEFUL_SECONDS else None


def _run(check: Check, setup: Setup, deadline: float) -> list[Result]:
    print(f"{check.name} ...", end=" ", flush=True)
    own_deadline = time.monotonic() + check.limit_seconds
    runner = Runner(setup, check.name, min(deadline, own_deadline))
    if own_deadline < deadline:
        when_late = Status.FAILED, f"hung, or needs more than its {check.limit_seconds:.0f} s"
    else:
        when_late = Status.NOT_RUN, "cut short, because no time was left"
    results = [_attempt(check.name, check.body, runner, when_late)]
    if check.follow_up:
        results.append(_attempt(*check.follow_up, runner, when_late))
    print(results[0].status.value, flush=True)
    return results


def _attempt(name: str, body: Body, runner: Runner, when_late: tuple[Status, str]) -> Result:
    began = time.monotonic()
    runner.measurements, runner.headline = {}, ""
    try:
        body(runner)
        status, detail = Status.PASSED, runner.headline
    except Failed as error:
        status, detail = Status.FAILED, str(error)
    except NotRun as error:
        status, detail = Status.NOT_RUN, str(error)
    except OutOfTime as error:
        status, detail = when_late[0], f"{error}: {when_late[1]}"
    except Exception as error:
        # A report of an unforeseen shape must not cost the remaining checks their time on the GPU.
        runner.measurements["traceback"] = traceback.format_exc()
        status, detail = Status.FAILED, f"the check itself raised {error!r}"
    return Result(name, status, detail, round(time.monotonic() - began, 1), runner.measurements)
