"""The programs in tests/cases that need one GPU: each must end as labelled, and be diagnosed as labelled."""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
import sys
from functools import partial
from pathlib import Path

from diagnosis_score import judge

from .. import ledger
from ..processes import OutOfTime
from ..results import Failed, Json, NotRun, expect
from ..runner import Runner
from ..schedule import Check

FOLDER = Path(__file__).parents[2] / "cases"


def checks() -> list[Check]:
    listed = json.loads((FOLDER / "expected.json").read_text())
    cases = [case for case in listed if int(case.get("env", {}).get("SIMGPU_COUNT", 1)) == 1]
    # One case of each kind goes first, so that a deadline cuts only further cases of those kinds.
    kinds = [case["kind"] for case in cases]
    in_order = sorted(enumerate(cases), key=lambda it: kinds[: it[0]].count(kinds[it[0]]))
    return [
        Check(
            f"case:{case['name']}",
            partial(_run, case),
            _modules_imported(case),
            limit_seconds=90,
            follow_up=(f"diagnosis:{case['name']}", partial(_judge, case)),
        )
        for _, case in in_order
    ]


def _sources(case: Json) -> list[Path]:
    return [path for suffix in (".py", ".c") if (path := FOLDER / (case["name"] + suffix)).exists()]


def _modules_imported(case: Json) -> tuple[str, ...]:
    text = "\n".join(source.read_text() for source in _sources(case))
    return tuple(sorted(set(re.findall(r"^\s*(?:import|from) (\w+)", text, re.MULTILINE))))


def _prepare(case: Json, runner: Runner) -> list[str]:
    for source in _sources(case):
        shutil.copy(source, runner.scratch)
    if "build" in case:
        # The build looks for the driver on this path, where the loader itself may not need it to be.
        folders = [runner.setup.gpu["driver_folder"], os.environ.get("LD_LIBRARY_PATH")]
        built = runner.run(case["build"], env={"LD_LIBRARY_PATH": ":".join(filter(None, folders))})
        if built.status != 0:
            raise NotRun(f"the program could not be built: {built.ending()}")
    return [sys.executable if word == "python" else word for word in case["command"]]


def _run(case: Json, runner: Runner) -> None:
    command, env = _prepare(case, runner), case.get("env")
    labelled = {None: 0, "killed": 128 + signal.SIGKILL}.get(case["kind"], 1)
    run = runner.run(command, traced=True, env=env)
    runner.measurements["status"] = run.status
    if run.status != labelled:
        # The untraced run is made only after a failure, since there is no time to run every case twice.
        try:
            untraced = runner.measurements["untraced_status"] = runner.run(command, env=env).status
        except OutOfTime:
            raise Failed(
                f"labelled {labelled}, traced {run.ending()}; untraced, it ran out of time"
            ) from None
        blame = "the label does not hold on this GPU" if untraced == run.status else "tracing changed its end"
        raise Failed(f"{blame}: labelled {labelled}, untraced {untraced}, traced {run.ending()}")

    report = runner.report(run, details=False)
    if labelled == 1:
        refused = any(process["oom"] for process in report["processes"])
        expect(refused, f"it failed, but no out-of-memory error is recorded: {run.ending()}")
    runner.for_follow_up = report
    ledger.expect_rows_add_up(report)


def _judge(case: Json, runner: Runner) -> None:
    if runner.for_follow_up is None:
        raise NotRun("the case did not run to its labelled end")
    runner.measurements["findings"] = runner.for_follow_up["findings"]
    if (wrong := judge(case, runner.for_follow_up)) is not None:
        raise Failed(wrong)
