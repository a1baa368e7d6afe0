"""`vramwhy check` fails on evidence, and never passes for lack of it."""

# ruff: noqa: F811
import os
import resource
import subprocess
import sys

import pytest
from harness import GIB, MIB, PROGRAMS, ROOT
from recordings import capped_run, hostile_run, is_plain_text, pytorch_run, ranks_run, record  # noqa: F401

TAKE = 'start(); cu.make("cuMemAlloc_v2", 4 * MIB)\n'


def check(machine, status, *arguments):
    """The output, with its line wrapping undone."""
    result = machine.vramwhy("check", "recording", *arguments)
    said, other = (result.stderr, result.stdout) if status == 2 else (result.stdout, result.stderr)
    assert (result.returncode, other) == (status, ""), said + other
    assert is_plain_text(said)
    return " ".join(said.split())


def test_the_limit_is_on_the_reports_peak_to_the_byte(machine, ranks_run):
    peak = max(process["devices"][0]["peak_in_use_bytes"] for process in machine.report()["processes"])
    assert peak == 100 * MIB
    assert "The peak in use was 100 MiB, on GPU 0 of rank 0" in check(machine, 0)
    assert "the limit is 100 MiB" in check(machine, 0, "--max-peak", peak)
    said = check(machine, 1, "--max-peak", peak - 1)
    assert said.count("1 B over the limit") == 3
    said = check(machine, 1, "--max-peak", "90M", "--rank", 1)
    assert "100 MiB was in use on GPU 1 of rank 1: 10.0 MiB over" in said and "rank 0" not in said
    assert "expected a size" in check(machine, 2, "--max-peak", "big")


def test_a_cause_fails_and_its_names_stay_text(machine, hostile_run):
    said = check(machine, 1)
    assert "Cause: " in said and r"""<b>"'\u{1b}\u{7}\u{9b}\u{202e}""" in said
    reading, writing = os.pipe()
    os.close(reading)
    assert machine.vramwhy("check", "recording", capture_output=False, stdout=writing).returncode == 1
    os.close(writing)


def test_with_pytorch_the_peak_leaves_out_its_cache_and_keys_stay_text(machine, pytorch_run):
    device = machine.process()["devices"][0]
    peak = device["peak_in_use_bytes"]
    assert device["tensors"]["peak_bytes"] < peak < device["driver"]["peak_bytes"]
    said = check(machine, 1, "--max-peak", peak)
    assert "over the limit" not in said and "hoarded[" in said and "<i>" in said
    assert "1 B over the limit" in check(machine, 1, "--max-peak", peak - 1)
    sorted(machine.folder.glob("*.vw"))[1].unlink()
    assert "at least " in check(machine, 1, "--max-peak", peak - 1)


def test_a_warning_fails(machine):
    code = """start()
for _ in range(100):
    cu.make("cuMemAlloc_v2", 20 * MIB)
    cu("cuMemFree_v2", cu.make("cuMemAlloc_v2", MIB))
"""
    record(machine, code)
    assert "Warning: " in check(machine, 1)


def test_the_size_cap_does_not_hide_the_drivers_peak(machine, capped_run):
    for chunk in sorted(machine.folder.glob("*.vw"))[1:-1]:
        chunk.unlink()
    assert "1.08 GiB was in use" in check(machine, 1, "--max-peak", GIB)


@pytest.mark.parametrize(
    "code, status, words",
    [
        ("pass", 0, "No process was recorded using CUDA"),
        ("start()", 0, "No GPU memory was allocated"),
        (TAKE + "raise ValueError", 1, "exited with status 1, so it may not have done all its work"),
    ],
)
def test_a_run_that_did_not_do_its_work_is_not_judged(machine, code, status, words):
    record(machine, code, status=status)
    assert words in check(machine, 2, "--max-peak", "1G")


@pytest.mark.parametrize("ending, words", [("exit", "exited with status 3"), ("kill", "without exiting")])
def test_a_shell_cannot_hide_a_failure(machine, ending, words):
    machine.run("sh", "-c", f"{machine.compile('lifecycle.c', '-lcuda')} {ending} | cat")
    assert words in check(machine, 2)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_may_end_its_workers(machine, method):
    code = f"""import multiprocessing
def work(): {TAKE}
if __name__ == "__main__":
    with multiprocessing.get_context("{method}").Pool(1) as pool:
        pool.apply(work)
        pool.apply_async(time.sleep, [60])
        time.sleep(0.1)
"""
    record(machine, code)
    assert "4.00 MiB" in check(machine, 0)


def test_missing_and_damaged_files_are_not_judged(machine, ranks_run):
    assert "does not exist" in machine.vramwhy("check", "missing").stderr
    assert [machine.vramwhy("check", *where).returncode for where in ([], ["missing"])] == [2, 2]
    first, *_ = machine.folder.glob("*.vw")
    whole = first.read_bytes().rstrip(b"\0")
    for content, words in (whole[:-9], "is cut short"), (b"", "is empty"), (b"x" * 99, "not a vramwhy"):
        first.write_bytes(content)
        assert words in check(machine, 2)
    first.unlink()
    assert "WORLD_SIZE is 3, and only these ranks" in check(machine, 2)
    # A limit that is known to be passed fails the check, even if the recording is incomplete.
    check(machine, 1, "--max-peak", "1M")
    check(machine, 0, "--rank", machine.report()["processes"][0]["rank"])


def test_a_recording_that_lacks_its_end_is_not_judged(machine):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB // 4, MIB // 4))

    churn = machine.compile("lifecycle.c", "-lcuda"), "descriptors"
    machine.run(*churn, env={"VRAMWHY_MAX_SIZE": "1MiB"})
    check(machine, 0)
    max(machine.folder.glob("*.vw")).unlink()
    assert "The last events of pid" in check(machine, 2)
    machine.folder.rename(machine.directory / "cut")
    machine.run(*churn, preexec_fn=limit)
    assert "stopped early" in check(machine, 2)


def test_a_running_job_is_exported_and_not_judged(machine):
    env = machine.environ(
        PYTHONPATH=ROOT / "tests" / "sim", LD_PRELOAD=machine.library(), VRAMWHY_DIR=machine.folder
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, PROGRAMS / "driver_repl.py"], env=env, **pipes) as repl:
        print("start(); take(4)", file=repl.stdin, flush=True)
        repl.stdout.readline()
        assert "is still running" in check(machine, 2)
        result = machine.vramwhy("export", "recording", "--format=jsonl", "-o", "-")
        assert f'"delta_bytes":{4 * MIB}' in result.stdout and "still running" in result.stderr
    check(machine, 0)
