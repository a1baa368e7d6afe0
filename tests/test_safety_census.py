"""The jobs in programs/census, which a census could disturb, run and end as they do untraced."""

import contextlib
import os
import signal
import subprocess
import time

import census_files
import pytest
from census_files import COMPLETE
from harness import MIB, PROGRAMS
from safety import on_own_disk, same_as_untraced

JOBS, PAUSE_CENSUS = PROGRAMS / "census", PROGRAMS / "pause_census.py"
TORCH = "torch-2.11"
DEADLOCK_RUNS = int(os.environ.get("VRAMWHY_TEST_DEADLOCK_RUNS", 10))


@contextlib.contextmanager
def started(machine, *command, traced=True, under=()):
    """A job with pipes, in a process group of its own."""
    preload = [f"LD_PRELOAD={machine.library()}"] if traced else []
    with subprocess.Popen(
        list(map(str, [*under, "env", *preload, *command])),
        env=machine.environ(TORCH, VRAMWHY_DIR=machine.folder),
        cwd=machine.directory,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as job:
        try:
            yield job
        finally:
            resume_census(machine)
            job.kill()


def resume_census(machine):
    (machine.directory / "resume").touch()


def send_newline(job):
    print(file=job.stdin, flush=True)


def set_available(machine, mib):
    """Writes in place, since the file may be mounted."""
    with open(os.open(machine.directory / "meminfo", os.O_WRONLY | os.O_CREAT), "w") as file:
        file.write(f"MemAvailable: {mib << 10:12} kB\n")


def on_small_host(machine, mib):
    set_available(machine, mib)
    script = 'mount --bind meminfo /proc/meminfo && exec "$@"'
    return ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, "sh"]


def test_a_dataset_does_not_change_the_verdict(machine):
    same_as_untraced(machine, "python", JOBS / "dataset_leak.py", 15_000, packages=TORCH, status=1)
    report = machine.report()
    verdict = report["findings"][0]
    assert (verdict["kind"], report["processes"][0]["notes"]) == ("retained-graph", [])
    assert verdict["holders"][0].startswith("validate(): losses")


def test_exit_does_not_wait_for_the_census_and_leaves_it_nothing_of_the_jobs(machine):
    for traced in False, True:
        (machine.directory / "resume").unlink(missing_ok=True)
        with started(machine, "python", PAUSE_CENSUS, JOBS / "preempt.py", traced=traced) as job:
            assert job.stdout.readline() == "ready\n"
            job.terminate()
            # The end of the output shows that the census process does not hold the pipe.
            assert (job.stdout.read(), job.wait()) == ("checkpoint saved\n", 0)
            if traced:
                census, process = census_files.wait_until_paused(machine.folder)
                assert (process["descriptors"], process["shared"]) == ([0, 1, 2, 3], [])
                assert census_files.is_running(census)
    assert census_files.finished(census)[-1] == COMPLETE


def test_ctrl_c_ends_the_launchers_wait_and_keeps_the_jobs_status(machine):
    command = [machine.binary, "run", "-o", machine.folder, "--", "python", PAUSE_CENSUS, JOBS / "preempt.py"]
    with started(machine, *command, traced=False) as launcher:
        assert launcher.stdout.readline() == "ready\n"
        launcher.terminate()
        census, _ = census_files.wait_until_paused(machine.folder)
        job = census.name.split("-")[-2]
        # A signal that comes just as the job ends counts as the job's, so keep sending them.
        while launcher.poll() is None:
            if not os.path.exists(f"/proc/{job}"):
                os.killpg(launcher.pid, signal.SIGINT)
            time.sleep(0.05)
        assert launcher.wait() == 0 and census_files.is_running(census)
    assert census_files.finished(census)[-1] == COMPLETE


def test_a_census_survives_a_kill_of_the_jobs_process_group(machine):
    with started(machine, "python", PAUSE_CENSUS, JOBS / "copy_on_write.py", "tensor") as job:
        census, _ = census_files.wait_until_paused(machine.folder)
        os.killpg(job.pid, signal.SIGKILL)
        assert job.wait() == -signal.SIGKILL
    lines = census_files.finished(census)
    assert lines[-1] == COMPLETE and '"name":"weights"' in census.read_text()


def test_psutil_finds_no_child_even_of_a_job_that_adopts_orphans(machine):
    output = same_as_untraced(machine, "python", JOBS / "psutil_children.py", "subreaper", packages=TORCH)
    assert output == "children: []\ncleaned up 1\n"
    assert census_files.finished(census_files.paths(machine.folder)[0])[-1] == COMPLETE


def test_in_a_container_the_launcher_reaps_each_census_and_a_bare_job_gets_none(machine):
    container = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    bare = [*container, "env", f"LD_PRELOAD={machine.library()}", "python", JOBS / "pinned.py"]
    assert (
        machine.call(*bare, packages=TORCH, env={"VRAMWHY_DIR": machine.folder}).stdout == "out of memory\n"
    )
    assert not census_files.paths(machine.folder) and "process 1 of its container" in machine.text()

    machine.folder = machine.directory / "launched"
    script = 'python "$0"; while grep -qs vramwhy-census /proc/*/comm; do sleep 0.05; done'
    launcher = [machine.binary, "run", "-o", machine.folder, "--", "sh", "-c", script]
    result = machine.call(*container, *launcher, JOBS / "psutil_children.py", packages=TORCH, timeout=60)
    assert (result.returncode, result.stdout) == (0, "children: []\ncleaned up 0\n")
    assert census_files.finished(census_files.paths(machine.folder)[0])[-1] == COMPLETE


@pytest.mark.parametrize("state", ["tensor", "bytearray"])
def test_the_jobs_later_writes_count_against_the_budget(machine, state):
    command = ["python", PAUSE_CENSUS, JOBS / "copy_on_write.py", state]
    with started(machine, *command, under=on_small_host(machine, 600)) as job:
        census, _ = census_files.wait_until_paused(machine.folder)
        send_newline(job)
        assert "".join(job.stdout.readline() for _ in range(3)) == "caught\n1\n2\n"
        if state == "tensor":
            resume_census(machine)
        lines = census_files.finished(census)
        send_newline(job)
        assert job.wait() == 0
    if state == "tensor":
        (process,) = (line["resumed"] for line in lines if "resumed" in line)
        assert lines[-1] == COMPLETE and process["private"] < 128 * MIB
        assert machine.call(*command, packages=TORCH, input="\n\n").stdout == "caught\n1\n2\n"
    else:
        assert lines[-1] == {"end": {"problem": "it reached its limit of host memory"}}


def test_a_census_ends_when_host_memory_runs_short_and_the_report_says_so(machine):
    command = ["python", PAUSE_CENSUS, JOBS / "pinned.py"]
    with started(machine, *command, under=on_small_host(machine, 600)) as job:
        assert job.wait() == 1
        set_available(machine, 200)
        assert "is incomplete: host memory was running short." in machine.text()


def test_shared_managed_or_a_little_pinned_memory_leaves_the_census_on(machine):
    memory = ["shared=1024", "managed=1024", "private=1"]
    output = same_as_untraced(machine, "python", JOBS / "pinned.py", *memory, packages=TORCH, status=1)
    report = machine.report()
    assert output == "0\n0\n0\nout of memory\n" and report["processes"][0]["notes"] == []
    verdict = report["findings"][0]
    assert (verdict["kind"], verdict["holders"][0]) == ("stale-object", "checkpoint['weights']")


def test_no_census_copies_much_pinned_memory_and_the_report_says_so(machine):
    same_as_untraced(machine, "python", JOBS / "pinned.py", "private=1536", packages=TORCH, status=1)
    assert not census_files.paths(machine.folder)
    assert "because a fork would have copied more than 512 MiB of pinned host memory" in machine.text()


def test_a_census_keeps_to_its_share_of_a_small_disk(machine):
    code = "import torch; rows = [torch.empty(2048, device='cuda') for _ in range(20_000)]"
    command = [*on_own_disk(machine, "-t tmpfs -o size=32m"), machine.binary, "run", "-o", "disk", "--"]
    machine.call(*command, "python", "-c", code, packages=TORCH, check=True)
    (census,) = census_files.paths(machine.folder)
    assert census_files.finished(census)[-1] == {"end": {"problem": "it reached its share of the disk"}}
    assert sum(path.stat().st_size for path in machine.folder.iterdir()) <= 32 * MIB // 10


def test_an_extension_that_holds_a_lock_across_the_error_does_not_deadlock(machine):
    code = (
        "import site, sysconfig; print(site.getsitepackages()[0], sysconfig.get_path('include'), sep='\\n')"
    )
    packages, headers = machine.call("python", "-c", code, packages=TORCH, check=True).stdout.splitlines()
    flags = ["-std=c++17", "-g0", "-shared", "-fPIC", "-I", headers, "-I", f"{packages}/torch/include"]
    machine.compile(
        "census/pool_ext.cpp", *flags, "-L", f"{packages}/torch/lib", "-lc10", output="pool_ext.so"
    )
    output = same_as_untraced(
        machine, "python", JOBS / "extension_lock.py", DEADLOCK_RUNS, packages=TORCH, timeout=600
    )
    assert output == "full at 15\n" * DEADLOCK_RUNS
    endings = [census_files.finished(path)[-1] for path in census_files.paths(machine.folder)]
    assert endings == [COMPLETE] * DEADLOCK_RUNS
