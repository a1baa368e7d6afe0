"""PyTorch's memory snapshots, wherever a recording is taken."""

import gzip
import json
import os
import pickle
import random
import zipfile

import pytest
from harness import MIB, PROGRAMS, check_sums
from snapshot_files import Snapshot, frame, leaking, own_line

GIB = 1 << 30


def ask(machine, command, *arguments):
    result = machine.vramwhy(command, *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def device_of(machine, path, *arguments):
    report = ask(machine, "report", path, *arguments)
    check_sums(report)
    ((device,),) = [process["devices"] for process in report["processes"]]
    return device


def words(machine, *arguments, status=0):
    result = machine.vramwhy(*arguments)
    assert result.returncode == status, result.stderr
    return " ".join((result.stdout + result.stderr).split())


@pytest.fixture
def file(machine):
    return machine.directory / "snapshot.pickle"


@pytest.mark.parametrize(
    "seed, expandable",
    [
        (1, False),
        (2, True),
        *(pytest.param(seed, seed % 2 == 0, marks=pytest.mark.slow) for seed in range(3, 9)),
    ],
)
def test_a_recording_its_export_and_pytorchs_own_snapshot_agree(machine, file, seed, expandable):
    env = {"PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{expandable}"}
    run = machine.run("python", PROGRAMS / "random_tensors.py", seed, packages="torch-2.11", env=env)
    machine.vramwhy("export", machine.folder, "--format", "pytorch", "-o", file, check=True)
    recorded, imported = machine.device("--details"), device_of(machine, file, "--details")
    assert imported["tensors"] == recorded["tensors"]

    def layout(device, when):
        segments = device["moments"][when]["segments"]
        # A recording does not have the request of a block of the smallest size.
        blocks = [
            (it["address"], it["bytes"], max(512, it["requested_bytes"] or 0))
            for each in segments
            for it in each["blocks"]
        ]
        return [(each["address"], each["bytes"], each["stream"], each["pool"]) for each in segments], blocks

    assert [layout(imported, when) for when in ("peak", "end")] == [
        layout(recorded, when) for when in ("peak", "end")
    ]
    own = device_of(machine, "own.pickle", "--details")
    figures = [own["tensors"][key] for key in ("live_bytes", "reserved_bytes", "peak_reserved_bytes")]
    assert figures == list(map(int, run.stdout.split())) and layout(own, "end") == layout(recorded, "end")
    assert [
        gpu["reason"] for path in (file, "own.pickle") for gpu in ask(machine, "whatif", path)["gpus"]
    ] == [None] * 2


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_way_of_saving_reads_the_same(machine, file, protocol, pack):
    file.write_bytes(pack(pickle.dumps(leaking(400).data(), protocol)))
    tensors = device_of(machine, file)["tensors"]
    assert (tensors["live_bytes"], tensors["peak_bytes"]) == (9000 * MIB, 9100 * MIB)


def test_the_format_of_2023_and_a_bare_list_of_segments(machine, file):
    blocks = [
        {"size": 4 * MIB, "state": "inactive", "requested_size": MIB},
        {
            "size": 16 * MIB,
            "state": "active_allocated",
            "history": [{"real_size": 15 * MIB, "frames": own_line(3)}],
        },
    ]
    file.write_bytes(pickle.dumps([{"device": 1, "address": GIB, "total_size": 20 * MIB, "blocks": blocks}]))
    device = device_of(machine, file, "--details")
    ((block,),) = [segment["blocks"] for segment in device["moments"]["end"]["segments"]]
    assert (device["index"], block["address"], block["requested_bytes"]) == (1, GIB + 4 * MIB, 15 * MIB)
    assert [site["line"] for site in block["python_stack"]] == [3]
    assert "no trace" in words(machine, "report", file) and "no trace" in words(machine, "whatif", file)
    assert "no trace" in words(machine, "check", file, status=2)


def test_what_was_there_before_the_trace_counts_towards_the_peak(machine, file):
    snapshot = Snapshot()
    old = snapshot.allocate(500, own_line(2))
    snapshot.trace.clear()
    snapshot.allocate(100, own_line(3))
    snapshot.free(old)
    tensors = device_of(machine, snapshot.save(file))["tensors"]
    assert (tensors["peak_bytes"], tensors["peak_reserved_bytes"], tensors["live_bytes"]) == (
        600 * MIB,
        600 * MIB,
        100 * MIB,
    )
    assert "cover only the trace" in words(machine, "report", file)


def test_the_size_of_the_card_is_asked_for_and_never_guessed(machine, file):
    leaking(200).save(file)
    report = ask(machine, "report", file)
    (growth,) = report["findings"]
    assert (growth["severity"], growth["bytes_per_step"], growth["steps_left"]) == ("note", 20 * MIB, None)
    assert device_of(machine, file)["total_bytes"] is None
    assert words(machine, "report", file).count("vramwhy run") == 1
    assert "--capacity" in words(machine, "report", file) and "--capacity" in words(machine, "whatif", file)
    assert "--capacity" in words(machine, "check", file, status=2)
    answer = ask(machine, "whatif", file)
    assert (answer["verdict"], answer["gpus"][0]["predictions"][0]["capacity_bytes"]) == (None, None)

    (growth,) = ask(machine, "report", file, "--capacity", "6GiB")["findings"]
    assert (growth["severity"], growth["steps_left"], growth["sites"][0]["line"]) == ("warning", 52, 7)
    assert "Failed" in words(machine, "check", file, "--capacity", "6GiB", status=1)
    assert [ask(machine, "whatif", file, "--capacity", card)["fits"] for card in ("4GiB", "6GiB")] == [
        False,
        True,
    ]
    assert "at least 4.98 GiB" in words(machine, "report", file, "--capacity", "4GiB", status=2)


def test_an_error_is_explained_as_it_stood_though_the_dump_came_later(machine, file):
    snapshot = leaking(200)
    snapshot.refuse(100, 30, own_line(5))
    for address in list(snapshot.live)[1:]:
        snapshot.free(address)
    verdict = ask(machine, "report", snapshot.save(file))["findings"][0]
    assert (verdict["severity"], verdict["kind"], verdict["bytes"]) == (
        "cause",
        "growing-container",
        4000 * MIB,
    )
    assert device_of(machine, file)["total_bytes"] is None
    assert "a tensor of 100 MiB, with 30.0 MiB free." in words(machine, "report", file)


def test_a_block_that_waits_for_another_stream_is_not_in_use(machine, file):
    program = """
import torch
torch.cuda.memory._record_memory_history(stacks="python")
side, counter = torch.cuda.Stream(), torch.empty(1, device="cuda")
for _ in range(10):
    torch.empty(500 << 20, dtype=torch.uint8, device="cuda").record_stream(side)
    counter.add_(1)
torch.cuda.memory._dump_snapshot("snapshot.pickle")
"""
    machine.run("python", "-c", program, packages="torch-2.11", env={"SIMGPU_LAG": 3})
    recorded, imported = machine.device(), device_of(machine, file)
    assert imported["peak_in_use_bytes"] == recorded["peak_in_use_bytes"] == 500 * MIB + 512
    answer = ask(machine, "whatif", file)
    assert (answer["peak_reserved_bytes"], answer["smallest_card_bytes"] >> 20) == (1502 * MIB, 502)


def test_a_models_layers_are_not_iterations(machine, file):
    snapshot = Snapshot()
    for _ in range(48):
        temporary = snapshot.allocate(100, [frame("/work/model.py", 5, "forward"), *own_line(9)])
        snapshot.allocate(20, [frame("/work/model.py", 6, "forward"), *own_line(9)])
        snapshot.free(temporary)
    assert ask(machine, "report", snapshot.save(file), "--capacity", "2GiB")["findings"] == []


def test_windows_paths_and_backward_without_frames(machine, file):
    torch = "C:\\env\\Lib\\site-packages\\torch\\"
    script = [
        frame("D:\\work\\train.py", 9, "<module>"),
        frame("C:\\Python311\\Lib\\runpy.py", 1, "_run_code"),
    ]
    snapshot = Snapshot()
    snapshot.allocate(40, [frame(torch + "nn\\modules\\module.py", 1, "_call_impl"), *script])
    begins = [frame(torch + "autograd\\__init__.py", 2, name) for name in ("_make_grads", "backward")]
    snapshot.free(snapshot.allocate(20, [*begins, *script]))
    snapshot.allocate(60, [])
    end = device_of(machine, snapshot.save(file))["moments"]["end"]
    rows = [(row["bytes"] >> 20, row["backward"], row["site"]["file"]) for row in end["rows"]]
    assert rows == [(60, True, "D:/work/train.py"), (40, False, "D:/work/train.py")]
    assert [each["role"] for each in end["made_in"]] == ["made in backward", "made in a forward pass"]


def test_a_folder_of_ranks_in_every_command(machine):
    machine.folder.mkdir()
    for rank in range(3):
        leaking(3).save(machine.folder / f"rank{rank}_memory_snapshot.pickle")
    failing = leaking(200)
    failing.refuse(100, 30, own_line(5))
    failing.save(machine.folder / "rank3_memory_snapshot.pickle")
    (machine.folder / "._rank0_memory_snapshot.pickle").write_bytes(b"\0\5\26\7")
    report = machine.report()
    assert [process["rank"] for process in report["processes"]] == [0, 1, 2, 3]
    assert not any(process["is_worker"] for process in report["processes"])
    assert (report["findings"][0]["rank"], report["findings"][0]["severity"]) == (3, "cause")
    assert "pid 0" not in machine.text() and machine.text().count("vramwhy run") == 1
    assert [gpu["reproduced"] for gpu in ask(machine, "whatif", machine.folder)["gpus"]] == [True] * 4
    assert "Passed" in words(machine, "check", machine.folder, "--rank", "1", "--max-peak", "2GiB")
    assert "over the limit" in words(
        machine, "check", machine.folder, "--rank", "1", "--max-peak", "1GiB", status=1
    )
    first, last = (machine.folder / f"rank{rank}_memory_snapshot.pickle" for rank in (0, 3))
    assert "3.85 GiB more is in use" in words(machine, "diff", first, last)
    assert 'id="data-rank-3"' in machine.vramwhy("report", machine.folder, "--html", "-", check=True).stdout
    rows = machine.vramwhy(
        "export", machine.folder, "--format", "jsonl", "-o", "-", check=True
    ).stdout.splitlines()
    assert [row["rank"] for row in map(json.loads, rows) if row["event"] == "oom"] == [3]


def test_a_folder_whose_names_give_no_ranks_is_not_taken_for_ranks(machine):
    machine.folder.mkdir()
    for step in 100, 200:
        leaking(3).save(machine.folder / f"step_{step}.pickle")
    assert "Name one of them" in words(machine, "report", machine.folder, status=2)


def test_one_that_contradicts_itself_gets_a_note(machine, file):
    data = leaking(5).data()
    del data["segments"][2:4]
    file.write_bytes(pickle.dumps(data))
    assert "contradicts itself in 4 places" in words(machine, "report", file)
    assert "contradicts itself" in words(machine, "check", file, status=2)


class Payload:
    def __reduce__(self):
        return os.mkdir, ("was-run",)


WHOLE = pickle.dumps(leaking(50).data())
REFUSED = {
    "a class": (pickle.dumps({"segments": [Payload()]}), "Nothing in it was run"),
    "a class in protocol 2": (pickle.dumps({"segments": [Payload()]}, 2), "Nothing in it was run"),
    "cut short": (WHOLE[:-200], "is cut short"),
    "gzip cut short": (gzip.compress(WHOLE)[:-200], "is cut short"),
    "empty": (b"", "is empty"),
    "text": (b"loss 0.3\n", "not one of PyTorch's memory snapshots"),
    "other data": (pickle.dumps({"weights": [1.0]}), "no list of `segments`"),
    "an old checkpoint": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "not one of PyTorch's memory snapshots"),
    "nested": (b"\x80\x04" + b"]" * 100 + b"a" * 99 + b".", "limit of 32 levels"),
    "marks": (b"\x80\x04" + b"(" * 100, "limit of 32 levels"),
    "a long string": (b"\x80\x04X\xff\xff\xff\x7f", "limit of 16 MiB"),
    "many devices": (
        pickle.dumps({"segments": [], "device_traces": [leaking(1).trace] * 300}),
        "256 devices",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_no_snapshot_is_refused(machine, file, name):
    content, reason = REFUSED[name]
    file.write_bytes(content)
    message = words(machine, "report", file, status=2)
    assert reason in message and str(file) in message
    assert not (machine.directory / "was-run").exists()


def test_a_checkpoint_and_an_enormous_file_are_refused(machine, file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("model/data.pkl", WHOLE)
    assert "checkpoint" in words(machine, "report", file, status=2)
    file.write_bytes(WHOLE)
    os.truncate(file, 9 * GIB)
    assert "limit of 8 GiB" in words(machine, "report", file, status=2)


@pytest.mark.parametrize("expandable", [False, True])
def test_changed_bytes_are_read_or_refused(machine, file, expandable):
    snapshot = leaking(8, expandable)
    snapshot.refuse(100, 30, own_line(5))
    choice, statuses = random.Random(expandable), set()
    for _ in range(100):
        content = bytearray(pickle.dumps(snapshot.data(last=50)))
        content[choice.randrange(2, len(content))] = choice.randrange(256)
        file.write_bytes(content)
        result = machine.vramwhy(choice.choice(["report", "whatif"]), file, errors="replace")
        assert "panicked" not in result.stderr
        statuses.add(result.returncode)
    assert statuses == {0, 2}
