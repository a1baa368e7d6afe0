"""Decides whether a report diagnoses a case rightly, by the rule in cases/README.md."""

from __future__ import annotations

from pathlib import PurePath
from typing import Any

SITES_READ = 5
HOLDERS_READ = 3


def judge(case: dict[str, Any], report: dict[str, Any]) -> str | None:
    """What is wrong with `report`, for an entry of cases/expected.json. None if it is right."""
    verdict = next((finding for finding in report["findings"] if finding["severity"] != "note"), None)
    if case["kind"] is None:
        if verdict is None:
            return None
        return f"a healthy program got a {verdict['severity']}, {verdict['kind']}: {verdict['summary']}"
    if verdict is None:
        return f"expected {case['kind']}, but there is no cause or warning"
    if verdict["kind"] not in [case["kind"], *case["also"]]:
        return f"expected {case['kind']}, but got {verdict['kind']}: {verdict['summary']}"

    lines = [f"{PurePath(site['file'] or '').name}:{site['line']}" for site in verdict["sites"][:SITES_READ]]
    if case["line"] is not None and case["line"] not in lines:
        return f"{case['line']} is not among the first sites: {lines}"
    holders = verdict["holders"][:HOLDERS_READ]
    if case["holder"] is not None and not any(case["holder"] in holder for holder in holders):
        return f"{case['holder']} is not in the first holders: {holders}"
    return None
