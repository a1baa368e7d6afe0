"""Real PyTorch on the simulated GPU, with its own counters and snapshot as the oracle."""

import json
import signal

import pytest
from harness import CONTEXT, MIB, PROGRAMS, line_of, outside_bytes, row_bytes

VERSIONS = ["torch-2.4", "torch-2.11", "torch-2.16"]
STATUS = {"exit": 0, "oom": 1, "kill": -signal.SIGKILL}


def as_pytorch_describes(segment):
    def block(each):
        # PyTorch rounds requests under 512 bytes without a call that the shim can see.
        return (
            each["address"],
            each["size"],
            each["requested_size"] if each["requested_size"] >= 512 else None,
        )

    blocks = [block(each) for each in segment["blocks"] if each["state"] == "active_allocated"]
    keys = "address", "total_size", "stream", "segment_type", "is_expandable"
    return *(segment[key] for key in keys), blocks


def as_we_describe(segment):
    blocks = [(each["address"], each["bytes"], each["requested_bytes"]) for each in segment["blocks"]]
    return *(segment[key] for key in ("address", "bytes", "stream", "pool", "expandable")), blocks


@pytest.mark.parametrize("ending", STATUS)
@pytest.mark.parametrize("expandable", [False, True], ids=["fixed", "expandable"])
@pytest.mark.parametrize("version", VERSIONS)
def test_figures_and_segments_equal_pytorchs_own(machine, version, expandable, ending):
    # The small cap makes several chunks, so the figures also pass through their ledgers.
    env = {"PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{expandable}", "VRAMWHY_MAX_SIZE": "2MiB"}
    program = PROGRAMS / "train_transformer.py"
    machine.run("python", program, ending, packages=version, env=env, status=STATUS[ending])
    truth = json.loads((machine.directory / "pytorch.json").read_text())
    process = machine.process("--details")
    (device,) = process["devices"]

    assert len(list(machine.folder.glob("*.vw"))) > 1
    assert device["tensors"] == {
        "live_bytes": truth["stats"]["allocated_bytes.all.current"],
        "peak_bytes": truth["stats"]["allocated_bytes.all.peak"],
        "allocations": truth["stats"]["allocation.all.allocated"],
        "reserved_bytes": truth["stats"]["reserved_bytes.all.current"],
        "peak_reserved_bytes": truth["stats"]["reserved_bytes.all.peak"],
    }
    end = device["moments"]["end"]
    assert list(map(as_we_describe, end["segments"])) == sorted(map(as_pytorch_describes, truth["segments"]))
    holes = [
        block["size"]
        for each in truth["segments"]
        for block in each["blocks"]
        if block["state"] == "inactive"
    ]
    assert (end["cache"]["idle_bytes"], end["cache"]["largest_hole_bytes"]) == (sum(holes), max(holes))
    assert row_bytes(device["moments"]["peak"], "tensors") == device["tensors"]["peak_bytes"]
    assert outside_bytes(end) == CONTEXT and process["notes"] == []

    if ending == "oom":
        assert process["exit"]["exception"] == "OutOfMemoryError"
        assert process["oom"]["count"] == truth["stats"]["num_ooms"] == 1
        assert process["oom"]["sites"][0]["line"] == line_of(program.name, "2000, 500")
        assert process["oom"]["free_bytes"] == row_bytes(device["moments"]["oom"], "free")
    else:
        assert process["oom"] is None
        assert process["exit"]["signal"] == (9 if ending == "kill" else None)


@pytest.mark.parametrize("version", VERSIONS)
def test_backward_allocations_are_tied_to_their_own_call(machine, version):
    machine.run("python", PROGRAMS / "backward_calls.py", packages=version)
    blocks = [
        block
        for each in machine.device("--details")["moments"]["end"]["segments"]
        for block in each["blocks"]
    ]

    def own_lines(mib, backward=True):
        (block,) = (
            each for each in blocks if (each["requested_bytes"], each["backward"]) == (mib * MIB, backward)
        )
        return [
            frame["line"] for frame in block["python_stack"] if frame["file"].endswith("backward_calls.py")
        ]

    for mib, comments in {
        2: ["scalar loss"],
        4: ["given gradient"],
        6: ["first thread"],
        8: ["second thread"],
        10: ["checkpointed"],
        14: ["custom function", "calls the custom one"],
    }.items():
        assert own_lines(mib) == [line_of("backward_calls.py", f"# {comment}") for comment in comments]
    assert own_lines(16, backward=False) == [line_of("backward_calls.py", "afterwards")]


def test_pytorch_on_the_cpu_leaves_no_recording(machine):
    code = "import torch; torch.ones(1 << 20).mul(2).sum()"
    result = machine.run("python", "-c", code, packages="torch-2.11")
    assert "No process used CUDA" in result.stderr and not list(machine.folder.glob("*.vw"))
