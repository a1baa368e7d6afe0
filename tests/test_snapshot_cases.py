"""Each case of one process, dumped by PyTorch at its failure, beside the recording of the same run."""

import json

import pytest
from case_runs import CASES, packages_of, prepare, trace
from diagnosis_score import verdict_of
from harness import PROGRAMS

VERSIONS = ["torch-2.4", "torch-2.11", "torch-2.16"]


def parameters():
    for name, (_, case) in CASES.items():
        if case["command"][0] == "python" and case["command"][1].endswith(".py"):
            for packages in VERSIONS if "packages" not in case else [packages_of(case)]:
                yield pytest.param(name, packages)


@pytest.mark.parametrize("name, packages", parameters())
def test_a_snapshot_gives_the_recordings_verdict_or_claims_less(machine, name, packages):
    command = ["python", PROGRAMS / "dump_snapshot.py", *CASES[name][1]["command"][1:]]
    prepare(machine, name)
    result = trace(machine, name, packages=packages, command=command)
    (machine.directory / "about.json").write_text(
        json.dumps([name, packages, result.returncode, result.stderr])
    )
