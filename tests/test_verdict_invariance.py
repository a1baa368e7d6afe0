"""A verdict does not depend on the card's size, the functions' names, the thread or who catches the error."""

import shutil
from itertools import product

import pytest
from case_runs import CASES, prepare, program_of, trace
from diagnosis_score import judge
from harness import CARD, GIB, MIB, PROGRAMS
from source_transforms import LARGE_CARD, caught_and_logged, in_a_thread, on_a_full_card, renamed

# A case of each kind. Its functions' new names are those of library functions that do something else.
NEW_NAMES = {
    "train_classifier": {"batches": "_apply", "validate": "step"},
    "evaluate_lm": {"predict": "forward"},
    "dub_lectures": {"stack": "forward", "apply": "_apply"},
    "process_clips": {"center": "forward", "scale": "backward"},
    "read_digits": {"criterion": "_apply"},
    "render_scene": {"fit": "step"},
    "scan_volumes": {"intensity": "generate"},
    "sync_weights": {"receive_update": "load_state_dict"},
    "detect_parts": {"inspect": "forward"},
    "shared_box": {"setup": "_init_group"},
    "restart_server": {"load_model": "backward"},
    "walk_robot": {"update": "_init_group"},
    "resume_ranks": {},
}
# walk_robot's library takes a share of the card, whatever its size. resume_ranks has no functions.
IMPOSSIBLE = [("walk_robot", on_a_full_card), ("resume_ranks", renamed)]
ALWAYS = ["train_classifier", "dub_lectures", "sync_weights"]
RUNS = product(NEW_NAMES, [on_a_full_card, renamed, in_a_thread, caught_and_logged])


@pytest.mark.parametrize(
    "name, transform",
    [
        pytest.param(*run, marks=[] if run[0] in ALWAYS else [pytest.mark.slow])
        for run in RUNS
        if run not in IMPOSSIBLE
    ],
)
def test_the_verdict_is_the_same(machine, name, transform):
    case, settings = CASES[name][1], {}
    prepare(machine, name)
    program = program_of(machine, case)
    source = program.read_text()
    program.write_text(renamed(source, NEW_NAMES[name]) if transform is renamed else transform(source))
    if transform is on_a_full_card:
        shutil.copy(PROGRAMS / "pretrained.py", machine.directory)
        settings = {"SIMGPU_MIB": LARGE_CARD // MIB, "PRETRAINED_GIB": (LARGE_CARD - CARD) // GIB}

    result = trace(machine, name, **settings)
    assert (result.returncode == 0) == (transform in (in_a_thread, caught_and_logged)), result.stderr
    report = machine.report()
    assert any(process["oom"] for process in report["processes"]), result.stderr
    assert judge({key: case[key] for key in ("kind", "also", "line", "holder")}, report) is None
