"""How a check can end, and the table that says so."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

Json = dict[str, Any]


class Status(str, Enum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "not run"


class Failed(Exception):
    """What the check saw is wrong."""


class NotRun(Exception):
    """The check cannot be made here, so it says nothing about vramwhy."""


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failed(otherwise)


def expect_equal(what: str, actual: object, expected: object) -> None:
    expect(actual == expected, f"{what}: {actual}, but should be {expected}")


@dataclass
class Result:
    name: str
    status: Status
    # Why it failed or was not run. For a pass, its main figure, if it has one.
    detail: str
    seconds: float = 0.0
    measurements: Json = field(default_factory=dict)


def table(results: list[Result]) -> str:
    width = max(len(result.name) for result in results)
    lines = []
    for result in results:
        status = result.status.value if result.status is Status.PASSED else result.status.value.upper()
        detail = textwrap.shorten(result.detail, 110, placeholder=" ...")
        lines.append(f"{result.name:{width}}  {status:7} {result.seconds:4.0f} s  {detail}".rstrip())
    counts = [f"{sum(result.status is status for result in results)} {status.value}" for status in Status]
    return "\n".join([*lines, "", ", ".join(counts)])
