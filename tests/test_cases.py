"""Every case gets its expected answer, and no healthy one raises an alarm."""

import pytest
from case_runs import CASES, record
from diagnosis_score import judge

SCREEN = 24


def check_report(machine, case, result, report):
    assert (result.returncode != 0) == case.get("fails", case["kind"] is not None), result.stderr
    assert judge(case, report, machine.text()) is None
    assert [note for process in report["processes"] for note in process["notes"]] == []

    refused = any(process["oom"] for process in report["processes"])
    if result.returncode:
        first_failures, severities = [1], ["cause"]
    elif case["kind"] and refused:
        # The error was caught, or it ended only a thread or a worker.
        first_failures, severities = [0, 1], ["cause", "warning"]
    else:
        first_failures, severities = [0], ["warning"]
    assert [process["fate"] for process in report["processes"]].count("failed-first") in first_failures
    if case["kind"]:
        verdict = report["findings"][0]
        assert verdict["severity"] in severities
        if case.get("traces_itself"):
            printed = machine.vramwhy("report", machine.folder, check=True).stdout
        else:
            printed = result.stderr.split("── vramwhy")[1]
        first_screen = " ".join(printed.splitlines()[:SCREEN])
        assert " ".join(f"Fix: {verdict['fix']}".split()) in " ".join(first_screen.split())


@pytest.mark.parametrize("name", CASES)
def test_case(machine, name):
    result, case = record(machine, name), CASES[name][1]
    check_report(machine, case, result, machine.report())
