"""Disks that fill, folders that go away, and a stderr that cannot be written."""

import os
import resource

import pytest
from harness import KIB, MIB
from safety import STOPPED, live_mib, on_overlay, on_own_disk, program, same_as_untraced

SMALL_CHUNKS = {"VRAMWHY_MAX_SIZE": "4MiB"}
FILL = "cat /dev/zero > disk/ballast 2>&- || true"


@pytest.fixture
def steady(machine):
    return program(machine, "steady.c")


def size_limit(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def assert_stopped_midway(machine, words):
    process = machine.process()
    driver = process["devices"][0]["driver"]
    assert "Recording stopped at" in process["notes"][0] and words in process["notes"][0]
    assert driver["live_bytes"] in (4 * MIB, 4 * MIB + 512) and 1 < driver["allocations"] < 20_001


@pytest.mark.parametrize("settings", [{}, {"VRAMWHY_MAX_SIZE": "1MiB"}], ids=["growing", "next chunk"])
def test_a_disk_that_fills(machine, steady, settings):
    under, env = on_own_disk(machine, "-t tmpfs -o size=8m"), {"VRAMWHY_DIR": "disk", **settings}
    same_as_untraced(machine, steady, FILL, status=3, under=under, env=env, stops="No space left")
    assert_stopped_midway(machine, "No space left")


def test_a_disk_that_is_full_already(machine, steady):
    under = on_own_disk(machine, "-t tmpfs -o size=64k", then="fallocate -l 64k disk/ballast")
    same_as_untraced(
        machine, steady, status=3, under=under, env={"VRAMWHY_DIR": "disk"}, stops="the free space"
    )
    assert os.listdir(machine.folder) == ["ballast"]


def test_a_spool_that_fills(machine, steady):
    under, env = on_own_disk(machine, "-t tmpfs -o size=8m"), {"VRAMWHY_SPOOL": "disk"}
    same_as_untraced(machine, steady, FILL, status=3, under=under, env=env, stops="No space left")
    assert_stopped_midway(machine, "No space left")


def test_a_disk_that_fills_behind_a_spool(machine, steady):
    under = on_own_disk(machine, "-t tmpfs -o size=8m")
    env = {"VRAMWHY_DIR": "disk", "VRAMWHY_SPOOL": machine.directory, **SMALL_CHUNKS}
    same_as_untraced(machine, steady, FILL, status=3, under=under, env=env, stops="No space left")
    assert_stopped_midway(machine, "No space left")


def test_a_filesystem_that_is_not_known_to_be_safe_is_never_mapped(machine, steady):
    spool = machine.directory / "spool"
    spool.mkdir()
    # The shell's parent is the program.
    check = f"! grep -q /disk/ /proc/$PPID/maps && (test -z $LD_PRELOAD || grep -q {spool} /proc/$PPID/maps)"
    env = {"VRAMWHY_DIR": "disk", "TMPDIR": spool, **SMALL_CHUNKS}
    same_as_untraced(machine, steady, check, status=3, under=on_own_disk(machine, "-t ramfs"), env=env)
    assert live_mib(machine.process()) == 4 and machine.device()["driver"]["allocations"] == 20_001
    assert os.listdir(spool) == []


# With no limit on its inodes, a tmpfs counts none, as btrfs does.
@pytest.mark.parametrize("options, place", [("nr_inodes=0", "/spool/"), ("nr_inodes=1k", "/disk/")])
def test_an_overlay_is_mapped_unless_it_may_copy_on_write(machine, steady, options, place):
    spool = machine.directory / "spool"
    spool.mkdir()
    check = f"test -z $LD_PRELOAD || grep -q {place} /proc/$PPID/maps"
    env = {"VRAMWHY_DIR": "disk", "TMPDIR": spool}
    same_as_untraced(machine, steady, check, status=3, under=on_overlay(machine, options), env=env)
    assert live_mib(machine.process()) == 4


def test_a_file_size_limit(machine, steady):
    same_as_untraced(machine, steady, status=3, preexec_fn=size_limit(100 * KIB), stops="File too large")
    assert_stopped_midway(machine, "File too large")


def test_a_file_size_limit_of_nothing_spares_the_launcher_too(machine, steady):
    machine.library()
    result = machine.run(steady, status=3, preexec_fn=size_limit(0), env={"SIMGPU_STATE": ""})
    assert result.stdout == "done\n" and result.stderr.count(STOPPED) == 1


@pytest.mark.parametrize("folder", ["recording", "recording/new"])
def test_a_folder_that_the_user_may_not_write(machine, steady, folder):
    machine.folder.mkdir(0o555)
    not_root = ["unshare", "--user", "--map-user=1000"]
    same_as_untraced(
        machine, steady, status=3, under=not_root, env={"VRAMWHY_DIR": folder}, stops="Permission denied"
    )
    assert os.listdir(machine.folder) == []


def test_a_read_only_filesystem(machine, steady):
    under = on_own_disk(machine, "-t tmpfs -o ro")
    same_as_untraced(machine, steady, status=3, under=under, env={"VRAMWHY_DIR": "disk"}, stops="Read-only")


def test_a_folder_that_is_deleted(machine, steady):
    # `run` may be adding a file of its own at that instant, which makes one `rm` fail.
    delete = "until rm -rf recording 2>&-; do :; done"
    same_as_untraced(machine, steady, delete, status=3, stops="No such file")
    assert machine.run(steady, delete, status=3).stdout == "done\n"
    assert not machine.folder.exists()


def test_a_file_that_takes_a_chunks_name_is_left_alone(machine, steady):
    replace = 'for chunk in recording/*.vw; do if rm "$chunk" 2>&-; then echo own > "$chunk"; fi; done'
    same_as_untraced(machine, steady, replace, status=3, stops=".vw")
    assert [path.read_text() for path in machine.folder.glob("*.vw")] == ["own\n"]


def test_a_second_run_in_a_folder_that_is_in_use(machine, steady):
    machine.run(steady, f"{machine.binary} run -o recording {steady}; test $? = 3", status=3)
    allocations = [each["devices"][0]["driver"]["allocations"] for each in machine.report()["processes"]]
    assert allocations == [20_001] * 2


def test_a_working_directory_that_is_deleted(machine, steady):
    under = ["sh", "-c", 'mkdir gone && cd gone && rmdir ../gone && exec "$@"', "sh"]
    same_as_untraced(machine, steady, status=3, under=under)
    assert live_mib(machine.process()) == 4


def test_the_warning_does_not_kill_a_job_whose_stderr_is_a_closed_pipe(machine, steady):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as stderr:
        streams = {"capture_output": False, "stdout": -1, "stderr": stderr}
        same_as_untraced(machine, steady, status=3, preexec_fn=size_limit(100 * KIB), **streams)
    assert_stopped_midway(machine, "File too large")


def test_the_warning_does_not_kill_a_job_whose_log_is_at_the_size_limit(machine, steady):
    with open(machine.directory / "log", "a") as stderr:
        stderr.truncate(100 * KIB)
        streams = {"capture_output": False, "stdout": -1, "stderr": stderr}
        same_as_untraced(machine, steady, status=3, preexec_fn=size_limit(100 * KIB), **streams)
    assert_stopped_midway(machine, "File too large")


def test_the_warning_does_not_hold_up_a_job_whose_stderr_nobody_reads(machine, steady):
    reader, writer = os.pipe()
    with open(reader), open(writer, "wb", buffering=0) as stderr:
        os.set_blocking(writer, False)
        while stderr.write(bytes(4096)):
            pass
        os.set_blocking(writer, True)
        streams = {"capture_output": False, "stdout": -1, "stderr": stderr, "timeout": 20}
        same_as_untraced(machine, steady, status=3, preexec_fn=size_limit(100 * KIB), **streams)


def test_the_warning_stays_out_of_a_file_that_took_the_place_of_stderr(machine):
    binary = program(machine, "closed_descriptors.c")
    assert same_as_untraced(machine, binary, preexec_fn=size_limit(100 * KIB)) == "own file: 0 bytes\n"
    assert_stopped_midway(machine, "File too large")
