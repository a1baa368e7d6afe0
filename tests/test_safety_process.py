"""Programs that fork, exec, end in every way, or run short of stack, descriptors and memory."""

import os
import signal
import subprocess
import time

import pytest
from harness import MIB
from safety import DRIVER, in_plugin_loader, library, live_mib, program, same_as_untraced

SMALL_CHUNKS = {"VRAMWHY_MAX_SIZE": "4MiB"}


def test_no_thread_handler_descriptor_child_or_library_is_added(machine):
    output = same_as_untraced(machine, program(machine, "footprint.c"), env=SMALL_CHUNKS)
    assert "before cuInit: 3" in output and "Threads:\t1" in output and "children: -1" in output
    assert live_mib(machine.process()) == 4


def test_fork_while_other_threads_allocate(machine):
    same_as_untraced(machine, program(machine, "fork_with_threads.c"))
    parent, *children = machine.report()["processes"]
    assert live_mib(parent) == 4
    assert [(live_mib(child), child["parent_pid"]) for child in children] == [(2, parent["pid"])] * 20


@pytest.mark.parametrize("way", ["raw", "handler"])
def test_a_child_never_writes_in_its_parents_recording(machine, way):
    same_as_untraced(machine, program(machine, "raw_fork.c"), way, status=-signal.SIGKILL)
    parent, child = machine.report()["processes"]
    assert live_mib(parent) == 4 and not parent["devices"][0]["tensors"]["allocations"]
    assert (child["devices"][0]["tensors"]["live_bytes"], child["exit"]["status"]) == (2 * MIB, 0)


def test_vfork_spawn_and_exec_from_another_directory(machine):
    same_as_untraced(machine, program(machine, "spawn.c"), status=5, env={"VRAMWHY_DIR": "recording"})
    first, *copies = machine.report()["processes"]
    assert (live_mib(first), first["exit"]["kind"], first["pid"]) == (8, "replaced", copies[-1]["pid"])
    assert [(live_mib(copy), copy["exit"]["status"]) for copy in copies] == [(2, 5)] * 3


@pytest.mark.parametrize(
    "way, status",
    [
        ("return", 0),
        ("exit", 3),
        ("_exit", 4),
        ("_Exit", 5),
        ("quick_exit", 6),
        ("pthread_exit", 0),
        ("thread", 7),
        ("busy_threads", 8),
        ("handler", 15),
        ("abort", -signal.SIGABRT),
        ("segv", -signal.SIGSEGV),
        ("kill", -signal.SIGKILL),
    ],
)
def test_each_ending_is_told_with_and_without_the_launcher(machine, way, status):
    binary = program(machine, "exits.c")
    output = same_as_untraced(machine, binary, way, status=status)
    assert machine.run(binary, way, status=status).stdout == output
    alone, launched = machine.report()["processes"]
    if status < 0:
        assert alone["exit"]["description"].startswith("ended without exiting")
        assert launched["exit"]["description"] == f"was killed by {signal.Signals(-status).name}"
    else:
        expected = f"exited with status {status}" if status else "exited normally"
        assert alone["exit"]["description"] == launched["exit"]["description"] == expected
    # Each busy thread may be holding its 512 bytes.
    unfinished = 3 * 512 / MIB if way == "busy_threads" else 0
    assert all(4 <= live_mib(process) <= 4 + unfinished for process in (alone, launched))
    assert {path.stat().st_mode & 0o777 for path in machine.folder.iterdir()} == {0o600}


def test_signals_that_interrupt_hooks_and_an_exit_from_one(machine):
    same_as_untraced(machine, program(machine, "interrupted.c"), status=signal.SIGALRM, env=SMALL_CHUNKS)
    assert machine.device()["driver"]["live_bytes"] in (4 * MIB, 4 * MIB + 512)


def test_a_pending_cancellation(machine):
    same_as_untraced(machine, program(machine, "cancelled.c"))
    assert machine.device()["driver"]["allocations"] == 20_001


def test_allocation_in_thread_local_and_static_destructors(machine):
    assert same_as_untraced(machine, program(machine, "destructors.cpp")) == "kept\n" * 5
    assert live_mib(machine.process()) == 10


def test_the_smallest_thread_stack(machine):
    plugin = library(machine, "small_stack.c", DRIVER)
    same_as_untraced(machine, *in_plugin_loader(machine, plugin), env=SMALL_CHUNKS)
    assert live_mib(machine.process()) == 8


def test_closed_descriptors_and_a_changed_directory(machine):
    output = same_as_untraced(
        machine, program(machine, "closed_descriptors.c"), env={"VRAMWHY_DIR": "recording"}
    )
    assert output == "own file: 0 bytes\n" and machine.device()["driver"]["allocations"] == 20_001


@pytest.mark.parametrize("what, words", [("descriptors", "Too many open files"), ("memory", "memory")])
def test_a_process_that_runs_out_of_host_resources(machine, what, words):
    same_as_untraced(machine, program(machine, "resource_limits.c"), what, stops=words)
    process = machine.process()
    assert words in process["notes"][0] and process["devices"][0]["driver"]["live_bytes"] == 4 * MIB


def test_a_panic_in_the_shim_stops_the_recording_and_nothing_else(machine):
    binary = program(machine, "broken_clock.c", "-rdynamic")
    same_as_untraced(machine, binary, "from the start", status=3, stops="an internal error")
    assert same_as_untraced(machine, binary, status=3, stops="an internal error") == "child 0, free 0\n"
    process = machine.process()
    assert "an internal error" in process["notes"][0]
    assert process["devices"][0]["driver"]["live_bytes"] >= 4 * MIB


@pytest.mark.parametrize("pipes", [signal.SIG_DFL, signal.SIG_IGN])
def test_the_launcher_hands_on_the_signals_that_it_was_told_to_ignore(machine, pipes):
    def set_up():
        signal.signal(signal.SIGPIPE, pipes)
        signal.signal(signal.SIGXFSZ, pipes)

    command = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
    assert machine.run(*command, preexec_fn=set_up).stdout == machine.call(*command, preexec_fn=set_up).stdout


def test_the_job_outlives_a_killed_launcher_and_is_still_recorded(machine):
    command = [machine.binary, "run", "-o", machine.folder, program(machine, "steady.c"), "echo; read line"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=machine.environ(), cwd=machine.directory, **pipes) as launcher:
        launcher.stdout.readline()
        launcher.kill()
        launcher.wait()
        assert machine.process()["exit"]["kind"] == "running"
        assert launcher.communicate("go on\n", timeout=60) == ("done\n", "")
    process = machine.process()
    assert (process["exit"]["status"], process["devices"][0]["driver"]["allocations"]) == (3, 20_001)

    def helpers_left():
        """The sampler and the sentinel both have this test's folder among their arguments."""
        return subprocess.run(["grep", "-qsFf", "-", *commands()], input=os.fsencode(machine.directory))

    def commands():
        return [f"/proc/{pid}/cmdline" for pid in os.listdir("/proc") if pid.isdigit()]

    deadline = time.monotonic() + 30
    while helpers_left().returncode == 0:
        assert time.monotonic() < deadline
        time.sleep(0.05)
