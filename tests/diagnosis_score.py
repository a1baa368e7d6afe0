"""Decides whether a report diagnoses a case rightly, by the rule in cases/README.md."""

from __future__ import annotations

import re
from pathlib import PurePath
from typing import Any

SITES_READ = 5
HOLDERS_READ = 3


def verdict_of(report: dict[str, Any]) -> Any:
    """The first finding that is not a note, or None."""
    return next((finding for finding in report["findings"] if finding["severity"] != "note"), None)


def words_of(finding: dict[str, Any]) -> str:
    return " ".join(finding.get(field) or "" for field in ("title", "summary", "fix", "advice"))


def judge(case: dict[str, Any], report: dict[str, Any], text: str = "") -> str | None:
    """What is wrong with `report`, for an entry of cases/expected.json. None if it is right.

    `text` is the report as it is printed, which `never_says` is held against as well.
    """
    return (
        _wrong_verdict(case, verdict_of(report))
        or _wrong_words(case, report, text)
        or _wrong_roles(case, report)
    )


def _wrong_roles(case: dict[str, Any], report: dict[str, Any]) -> str | None:
    for role, expected in case.get("roles_mib", {}).items():
        ends = [device["moments"]["end"] for process in report["processes"] for device in process["devices"]]
        found = {sum(row["bytes"] for row in end["rows"] if row.get("role") == role) >> 20 for end in ends}
        if found != {expected}:
            return f"expected {expected} MiB with the role {role} on each GPU, but got {sorted(found)}"
    return None


def _wrong_words(case: dict[str, Any], report: dict[str, Any], text: str) -> str | None:
    for pattern in case.get("says", []):
        words = words_of(verdict_of(report))
        if not re.search(pattern, words, re.IGNORECASE):
            return f"the verdict does not say /{pattern}/: {words}"
    for pattern in case.get("never_says", []):
        for words in [*map(words_of, report["findings"]), text]:
            if found := re.search(pattern, words, re.IGNORECASE):
                return f"the report says /{pattern}/: {words[max(found.start() - 80, 0) : found.end() + 80]}"
    return None


def _wrong_verdict(case: dict[str, Any], verdict: Any) -> str | None:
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
    if "device" in case and verdict["device"] != case["device"]:
        return f"expected GPU {case['device']}, but got {verdict['device']}"
    if "min_mib" in case and verdict["bytes"] < case["min_mib"] << 20:
        return f"expected at least {case['min_mib']} MiB, but got {verdict['bytes'] >> 20}"
    return None
