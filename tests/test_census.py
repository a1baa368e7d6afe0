"""A census changes nothing in the program: not its output, its status or its allocations."""

import pytest
from harness import PROGRAMS

PROGRAM = PROGRAMS / "census_habits.py"


def allocations(machine, habit):
    """What identifies a run's sequence of allocations: their count, and the layout that they left."""
    (device,) = machine.report("--details")["processes"][0]["devices"]

    def layout(moment):
        return [
            [(block["address"] - segment["address"], block["bytes"]) for block in segment["blocks"]]
            for segment in device["moments"][moment]["segments"]
        ]

    if habit == "thread_in_backward":
        # Each error empties the cache, so how often the other thread refills it is a race.
        del device["driver"]["allocations"]
    return device["tensors"], device["driver"], sorted(layout("peak")), sorted(layout("end"))


@pytest.mark.parametrize(
    "habit, version",
    [
        ("thread_in_backward", "torch-2.11"),
        ("thread_in_backward", "torch-2.16"),
        ("long_graph", "torch-2.16"),
        ("checkpointing", "torch-2.4"),
        ("checkpointing", "torch-2.11"),
        ("loader_with_workers", "torch-2.11"),
    ],
)
def test_a_census_changes_nothing(machine, habit, version):
    without = machine.run("python", PROGRAM, habit, packages=version, env={"VRAMWHY_HOLDERS": 0})
    expected = allocations(machine, habit)
    machine.folder = machine.directory / "with-census"
    assert machine.run("python", PROGRAM, habit, packages=version).stdout == without.stdout
    assert allocations(machine, habit) == expected
    assert 1 <= len(list(machine.folder.glob("*.holders"))) <= 2
    assert not list(machine.directory.glob("ran-in-another-process-*"))
    assert [finding for finding in machine.report()["findings"] if finding["severity"] != "note"] == []
    if habit != "thread_in_backward":
        assert all(
            path.read_text().endswith('{"end":{"problem":null}}\n')
            for path in sorted(machine.folder.glob("*.holders"))[-1:]
        )


def test_no_code_of_the_programs_has_any_effect_from_the_snapshot(machine):
    result = machine.run("python", PROGRAM, "hooks_and_finalizers", packages="torch-2.11")
    assert result.stdout == "no child to wait for\nthe census saw the cycle\nTrue True\n"
    assert not list(machine.directory.glob("ran-in-another-process-*"))


def test_a_thread_that_must_not_wait_for_the_gil_does_not(machine):
    machine.compile("worker.c", "-shared", "-fPIC", output="worker.so")
    result = machine.run("python", PROGRAM, "worker_without_the_gil", packages="torch-2.11", timeout=120)
    assert result.stdout == "1\n" and machine.process()["oom"]["count"] == 1


def test_after_many_caught_errors_the_fatal_one_is_still_explained(machine):
    machine.run("python", PROGRAM, "many_and_then_fatal", packages="torch-2.11", status=1)
    report = machine.report()
    assert report["processes"][0]["oom"]["count"] == 201
    assert report["findings"][0]["holders"][0] == "many_and_then_fatal(): hoard[*]"
    assert max(int(path.suffixes[-2][1:]) for path in machine.folder.glob("*.holders")) <= 12


def test_a_census_at_exit_that_dies_at_once_is_taken_again(machine):
    code = """
import os, sys, torch
program, kept = os.getpid(), []
def end_the_first_snapshot(*_):
    if os.getpid() != program and not os.path.exists(second):
        os._exit(1)
for step in range(100):
    batch = torch.empty(16 << 20, device="cuda")
    kept.append(batch + 1)
folder = os.environ["VRAMWHY_DIR"]
(chunk,) = (name for name in os.listdir(folder) if name.endswith(".vw"))
second = f"{folder}/{chunk.replace('000000.vw', '2.holders')}"
sys.addaudithook(end_the_first_snapshot)
"""
    machine.run("python", "-c", code, packages="torch-2.11")
    assert [path.stat().st_size > 0 for path in sorted(machine.folder.glob("*.holders"))] == [False, True]
    assert machine.report()["findings"][0]["holders"][0] == "kept[*]"
