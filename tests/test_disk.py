"""A run takes at most a tenth of the free space, and deletes nobody's recording."""

import os
import shutil
import subprocess

import pytest
from harness import GIB, MIB
from safety import DRIVER, STOPPED, on_own_disk, same_as_untraced

DISK = 32 * MIB
SMALL_DISK = f"-t tmpfs -o size={DISK}"
# This job needs nine tenths of the disk.
CHECKPOINT = f"head -c {DISK * 9 // 10} /dev/zero > disk/checkpoint && rm disk/checkpoint && echo saved"
# Prints the most that the disk ever held while "$@" ran, in KiB.
WATCH = """
"$@" & job=$!
most=0
while kill -0 $job 2>&-; do
  used=$(LD_PRELOAD= df -k --output=used disk | tail -1)
  if [ $used -gt $most ]; then most=$used; fi
done
echo $most
wait $job
"""


@pytest.fixture
def churn(machine):
    return machine.compile("churn.c", DRIVER)


def driver_totals(machine):
    drivers = [process["devices"][0]["driver"] for process in machine.report()["processes"]]
    return [(driver["live_bytes"], driver["allocations"]) for driver in drivers]


@pytest.mark.parametrize("processes, steps", [(1, 1_000_000), (16, 60_000)])
def test_the_job_still_has_room_for_its_checkpoint(machine, churn, processes, steps):
    script = f"{churn} {steps} & " * processes + f"wait; {CHECKPOINT}"
    under, env = on_own_disk(machine, SMALL_DISK), {"VRAMWHY_DIR": "disk"}
    assert same_as_untraced(machine, "sh", "-c", script, under=under, env=env) == "saved\n"
    assert driver_totals(machine) == [(8 * MIB, steps + 1)] * processes
    assert all("missing from the middle" in process["notes"][0] for process in machine.report()["processes"])


def test_the_tasks_of_one_job_never_pass_a_tenth_together(machine, churn):
    tasks = f"{machine.binary} run -o disk {churn} 60000 & " * 12 + "wait"
    env = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 12}
    under = on_own_disk(machine, SMALL_DISK)
    result = machine.call(*under, "sh", "-c", WATCH, "sh", "sh", "-c", tasks, env=env, check=True)
    assert MIB < int(result.stdout) * 1024 <= DISK / 10 and STOPPED not in result.stderr
    assert driver_totals(machine) == [(8 * MIB, 60_001)] * 12


def test_processes_that_find_no_room_left_run_unrecorded(machine, churn):
    script = f"for each in $(seq 60); do {churn} 5000 || exit; done; {CHECKPOINT}"
    command = [machine.binary, "run", "-o", "disk", "sh", "-c", script]
    result = machine.call(*on_own_disk(machine, SMALL_DISK), *command, check=True)
    recorded = driver_totals(machine)
    assert result.stdout == "saved\n" and set(recorded) == {(8 * MIB, 5001)}
    assert len(recorded) >= 20 and result.stderr.count("a tenth of the free space") == 60 - len(recorded) > 0


def test_a_recording_gives_room_back_when_the_job_fills_the_disk(machine):
    script = """
import ctypes, os
runtime, pointer = ctypes.CDLL("libcudart.so.12"), ctypes.c_void_p()
for ballast in 0, 200 << 20:
    with open("disk/ballast", "wb") as file:
        file.truncate(0) or ballast and os.posix_fallocate(file.fileno(), 0, ballast)
    for _ in range(200_000):
        assert not runtime.cudaMalloc(ctypes.byref(pointer), 512) and not runtime.cudaFree(pointer)
    print(sum(file.stat().st_size for file in os.scandir("disk") if file.name.endswith(".vw")))
os.remove("disk/ballast")
"""
    command = [machine.binary, "run", "-o", "disk", "python3", "-c", script]
    result = machine.call(*on_own_disk(machine, "-t tmpfs -o size=240m"), *command, check=True)
    before, after = map(int, result.stdout.split())
    assert after <= 40 * MIB / 10 < before and driver_totals(machine) == [(0, 400_000)]


def test_a_later_run_leaves_an_earlier_one_whole(machine, churn):
    run = f"{machine.binary} run -o disk {churn} 200000"
    script = f"{run} && sha256sum disk/*.vw > sums && {run} && sha256sum --check --quiet sums"
    machine.call(*on_own_disk(machine, SMALL_DISK), "sh", "-c", script, check=True)
    assert driver_totals(machine) == [(8 * MIB, 200_001)] * 2


def test_the_spool_is_not_filled_either(machine, churn):
    script = f"{churn} 60000 & " * 16 + "wait"
    under, env = on_own_disk(machine, "-t tmpfs -o size=8m"), {"VRAMWHY_SPOOL": "disk"}
    same_as_untraced(machine, "sh", "-c", script, under=under, env=env)
    assert driver_totals(machine) == [(8 * MIB, 60_001)] * 16


@pytest.mark.parametrize("how", ["run", "run -o", "preloaded"])
def test_git_ignores_the_runs(machine, churn, how):
    project = machine.directory / "project"
    subprocess.run(["git", "init", "--quiet", project], check=True)
    if how == "preloaded":
        machine.preloaded(churn, 1, env={"VRAMWHY_DIR": ""}, cwd=project, check=True)
    else:
        named = ["-o", "vramwhy-runs/named"] * (how == "run -o")
        machine.vramwhy("run", *named, churn, 1, cwd=project, check=True)
    assert list(project.glob("vramwhy-runs/*/*.vw"))
    assert machine.call("git", "status", "--porcelain", cwd=project, check=True).stdout == ""


def test_run_says_when_the_runs_have_grown_large(machine, churn):
    assert "has grown" not in machine.vramwhy("run", churn, 1, check=True).stderr
    (chunk,) = machine.directory.glob("vramwhy-runs/*/*.vw")
    os.truncate(chunk, GIB)
    last_line = machine.vramwhy("run", churn, 1, check=True).stderr.splitlines()[-1]
    assert last_line.startswith("vramwhy: vramwhy-runs has grown to 1.00 GiB") and chunk.stat().st_size == GIB


def test_files_that_other_programs_leave_are_ignored(machine, churn):
    machine.vramwhy("run", churn, 1, check=True)
    (machine.folder,) = machine.directory.glob("vramwhy-runs/*-*")
    expected = machine.report()
    for path in list(machine.folder.iterdir()):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7Mac OS X")
        shutil.copy(path, path.with_name(path.name.replace(".", " (copy).", 1)))
    (machine.folder.parent / ".AppleDouble").mkdir()
    assert machine.report() == expected
    assert machine.vramwhy("report").stdout == machine.vramwhy("report", machine.folder, check=True).stdout
