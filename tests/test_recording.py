"""What a recording holds after a long run, a spool or damage."""

import json
import shutil
import signal

import pytest
from harness import GIB, MIB, ROOT, row_bytes


@pytest.fixture
def lifecycle(machine):
    return machine.compile("lifecycle.c", "-l:libcuda.so.1")


def chunks(machine):
    return sorted(machine.folder.glob("*.vw"))


def test_children_get_their_own_files_and_only_if_they_use_cuda(machine, lifecycle):
    machine.preloaded(lifecycle, "children", env={"VRAMWHY_DIR": "recording"}, check=True)
    processes = machine.report()["processes"]
    assert sorted(each["devices"][0]["driver"]["live_bytes"] // MIB for each in processes) == [2, 4, 12]
    assert [each["parent_pid"] for each in processes[1:]] == [processes[0]["pid"]] * 2


def test_a_process_that_never_uses_cuda_leaves_nothing(machine):
    machine.preloaded("sh", "-c", "ls | cat", check=True)
    assert not machine.folder.exists()


def test_the_size_cap_keeps_totals_and_the_peak(machine, lifecycle):
    machine.run(lifecycle, "long", env={"VRAMWHY_MAX_SIZE": "1MiB"})
    sizes = [path.stat().st_size for path in chunks(machine)]
    assert sum(sizes) <= MIB and int(chunks(machine)[-1].suffixes[-2][1:]) > 80
    process = machine.process()
    (device,) = process["devices"]
    assert device["driver"] == {"live_bytes": 204 * MIB, "peak_bytes": GIB + 84 * MIB, "allocations": 100_102}
    assert row_bytes(device["moments"]["peak"], "driver") == GIB + 84 * MIB
    assert "missing from the middle" in process["notes"][0]


@pytest.fixture
def spool(machine):
    (machine.directory / "spool").mkdir()
    return machine.directory / "spool"


@pytest.mark.parametrize("scenario, live_mib, allocations", [("long", 204, 100_102), ("late", 0, 5001)])
def test_a_spooled_recording_reaches_the_folder_by_exit(
    machine, lifecycle, spool, scenario, live_mib, allocations
):
    machine.preloaded(
        lifecycle, scenario, env={"VRAMWHY_SPOOL": spool, "VRAMWHY_MAX_SIZE": "16MiB"}, check=True
    )
    process = machine.process()
    driver = process["devices"][0]["driver"]
    assert (driver["live_bytes"], driver["allocations"]) == (live_mib * MIB, allocations)
    assert process["notes"] == [] and list(spool.iterdir()) == []


def test_the_launcher_collects_what_a_killed_process_left_in_its_spool(machine, lifecycle, spool):
    machine.run(lifecycle, "kill", env={"VRAMWHY_SPOOL": spool}, status=-signal.SIGKILL)
    assert list(spool.iterdir()) == [] and machine.process()["notes"] == []
    assert machine.device()["driver"]["live_bytes"] == 4 * MIB


def test_without_the_launcher_the_report_says_where_the_tail_is(machine, lifecycle, spool):
    machine.preloaded(lifecycle, "kill", env={"VRAMWHY_SPOOL": spool})
    assert machine.device()["driver"]["live_bytes"] == 4 * MIB
    shutil.rmtree(spool)
    process = machine.process()
    assert str(spool) in process["notes"][0] and process["host"] in process["notes"][0]


def test_damage_costs_at_most_its_chunk(machine, lifecycle):
    machine.run(lifecycle, "long", env={"VRAMWHY_MAX_SIZE": "16MiB"})
    whole = machine.device()["driver"]
    first, second, third, *_ = chunks(machine)
    first.unlink()
    second.write_bytes(second.read_bytes()[:-100])
    damaged = bytearray(third.read_bytes())
    damaged[-1000] ^= 1
    third.write_bytes(damaged)
    notes = " ".join(machine.process()["notes"])
    assert machine.device()["driver"] == whole
    assert f"{second} is cut short" in notes and f"{third} is damaged" in notes


def test_a_recording_cut_anywhere_is_read_or_refused_in_words(machine, lifecycle):
    machine.preloaded(lifecycle, "exit")
    (path,) = chunks(machine)
    whole = path.read_bytes().rstrip(b"\0")
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        result = machine.vramwhy("report", machine.folder)
        assert result.returncode in (0, 2) and ("cut short" if length else "empty") in " ".join(
            (result.stdout + result.stderr).split()
        )


def test_a_newer_format_says_to_upgrade(machine, lifecycle):
    machine.preloaded(lifecycle, "exit")
    (path,) = chunks(machine)
    path.write_bytes(path.read_bytes()[:8] + b"\x63" + path.read_bytes()[9:])
    result = machine.vramwhy("report", machine.folder)
    assert result.returncode == 2 and "Upgrade vramwhy" in result.stderr


def test_secrets_stay_out_of_the_recording(machine, lifecycle):
    machine.run(lifecycle, "return", "--api-key", "hunter2", env={"AWS_SECRET": "hunter2", "RANK": 5})
    assert not any(b"hunter2" in path.read_bytes() for path in machine.folder.iterdir())
    assert machine.process()["rank"] == 5 and machine.process()["command"][-2:] == ["--api-key", "***"]


@pytest.mark.parametrize(
    "version", sorted(path.name for path in (ROOT / "tests" / "formats").glob("v*")) or ["v1"]
)
def test_a_recording_of_each_released_format_opens_whole(machine, version):
    machine.folder = ROOT / "tests" / "formats" / version
    expected = json.loads((machine.folder / "expected.json").read_text())
    process = machine.process()
    (device,) = process["devices"]
    assert process["notes"] == [] and process["exit"]["description"] == expected["exit"]
    assert {key: device["tensors"][key] for key in expected["tensors"]} == expected["tensors"]
    assert process["oom"]["sites"][0]["source"] == expected["failing_line"]
    assert machine.report()["findings"][0]["holders"][0] == expected["holder"]
