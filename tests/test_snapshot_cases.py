"""Each case of one process, dumped by PyTorch at its failure, beside the recording of the same run."""

import json

import pytest
from case_runs import CASES, packages_of, prepare, trace
from diagnosis_score import verdict_of, words_of
from harness import PROGRAMS

VERSIONS = ["torch-2.4", "torch-2.11", "torch-2.16"]
NOT_IN_2_4 = ["skip_data", "per_process_memory_fraction:"]
ALWAYS = {("scan_volumes", "torch-2.4"), ("train_classifier", "torch-2.16"), ("pretrain_bert", "torch-2.11")}
# These are about other processes, or the process is killed, so that PyTorch dumps nothing that could show it.
NOT_OF_ONE_PROCESS = {"other-process", "wrong-gpu", "killed", "not-memory"}
# PyTorch refuses nothing in these, and so dumps no error.
OUTSIDE_PYTORCH = {"native-leak", "stranded-cache"}
# It takes a variable or a grad mode to tell these, or memory that is not PyTorch's.
NEEDS_MORE = {"retained-graph", "growing-container", "stale-object", "reference-cycle", "other-library"}
HEDGES = ["cannot be ruled out", "what keeps them is unknown", "probably a leftover"]


def versions_of(name):
    folder, case = CASES[name]
    source = (folder / case["command"][1]).read_text()
    # The libraries are installed for one version of PyTorch.
    if "packages" in case or any(
        library in source for library in ("transformers", "lightning", "accelerate")
    ):
        return [packages_of(case)]
    return VERSIONS[1:] if any(name in source + str(case) for name in NOT_IN_2_4) else VERSIONS


def is_of_one_process(case):
    return case["command"][0] == "python" and case["kind"] not in NOT_OF_ONE_PROCESS


RUNS = [
    pytest.param(name, packages, marks=[pytest.mark.slow] * ((name, packages) not in ALWAYS))
    for name, (_, case) in CASES.items()
    if is_of_one_process(case)
    for packages in versions_of(name)
]


def check(recorded, dumped):
    """Returns whether the snapshot gives the same verdict, and fails unless it does or claims less."""
    expected, verdict = verdict_of(recorded), verdict_of(dumped)
    if expected is None or verdict is None:
        assert verdict is None, words_of(verdict)
        has_error = any(process["oom"] for process in dumped["processes"])
        assert expected is None or not has_error or expected["kind"] in OUTSIDE_PYTORCH
        return expected is None
    if verdict["kind"] == expected["kind"]:
        return True
    # One long step and many short ones that are kept differ only in what the code goes on to do.
    is_unrolled = (expected["kind"], verdict["kind"]) == ("working-set", "growing-container")
    assert expected["kind"] in NEEDS_MORE or is_unrolled, words_of(verdict)
    assert any(hedge in verdict["summary"] for hedge in HEDGES), words_of(verdict)
    return False


@pytest.mark.parametrize("name, packages", RUNS)
def test_a_snapshot_gives_the_recordings_verdict_or_claims_less(machine, name, packages):
    case = CASES[name][1]
    command = ["python", PROGRAMS / "dump_snapshot.py", *case["command"][1:]]
    prepare(machine, name)
    trace(machine, name, packages=packages, command=command, DUMP_AT_END=int(case["kind"] is None))
    check(
        machine.report(),
        json.loads(machine.vramwhy("report", "snapshot.pickle", "--json", check=True).stdout),
    )
