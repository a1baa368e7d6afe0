"""Memory by module: against forward hooks, and in each form of the report."""

import json
import subprocess

import pytest
from harness import MIB
from need_check import launch

MODEL_STATE = {"weight", "gradient", "optimizer-state", "ddp-buckets", "fsdp-buffers"}
PROGRAM = """
import sys, torch
from torch import nn

class Block(nn.Module):
    def __init__(self, wide):
        super().__init__()
        up, down = nn.Linear(1024, wide, bias=False), nn.Linear(wide, 1024, bias=False)
        self.mlp = nn.Sequential(up, nn.ReLU(True), down)
    def forward(self, x):
        return self.mlp(x)

def train(rows):
    with torch.device("cuda"):
        model = nn.ModuleDict({"layers": nn.Sequential(*map(Block, [4096, 4096, 16384, 4096, 4096, 4096]))})
    with torch.autocast("cuda", torch.bfloat16, enabled="autocast" in sys.argv):
        loss = model.layers(torch.empty(rows, 1024, device="cuda")).sum()
    torch.empty(1 << (40 if "fails" in sys.argv else 26), device="cuda")
    return model

kept = train(int(sys.argv[1]))
if "forgets" in sys.argv:
    del kept
"""


def test_bytes_by_module_equal_what_forward_hooks_measure(vramwhy, tmp_path):
    runs = json.loads(launch.python(vramwhy, tmp_path, "-m", "need_check.hooks"))
    assert len(runs) == 16
    for name, run in runs.items():
        report = json.loads(subprocess.check_output([vramwhy, "report", run["folder"], "--json"]))
        rows = report["processes"][0]["devices"][0]["moments"]["oom"]["modules"]
        assert sum(row["bytes"] for row in rows) == run["allocated"], name

        def inside(path, test, rows=rows):
            return sum(
                row["bytes"] for row in rows if f"{row['path']}.".startswith(f"{path}.") and test(row["role"])
            )

        kept = {path: inside(path, lambda role: role not in MODEL_STATE) for path in run["kept"]}
        assert max(kept.values()) > 10 * MIB, name
        assert kept == pytest.approx(run["kept"], rel=0.02), name
        weights = {path: inside(path, "weight".__eq__) for path in run["weights"]}
        assert weights == pytest.approx(run["weights"], rel=0.02), name
        roles = {row["role"] for row in rows}
        assert ("ddp-buckets" in roles, "fsdp-buffers" in roles) == (
            name.endswith("ddp"),
            name.endswith("fsdp2"),
        )


def run(machine, *arguments):
    (machine.directory / "train.py").write_text(PROGRAM)
    machine.run("python", "train.py", *arguments, packages="torch-2.11", status=int("fails" in arguments))


def words(text):
    return " ".join(text.split())


def test_alike_layers_are_folded_and_an_odd_one_is_set_apart(machine):
    run(machine, 16384)
    device = machine.device()
    rows = {
        (row["path"], row["class"], row["role"]): row["bytes"] for row in device["moments"]["peak"]["modules"]
    }
    assert rows["layers.2.mlp.0", "Linear", "activations"] == 1024 * MIB
    assert rows["layers.5.mlp.2", "Linear", "weight"] == 16 * MIB
    text = words(machine.text())
    assert "layers.*.mlp activations 5 × " in text and "1.06 GiB layers.2.mlp activations" in text
    # The card, less the context and what was in use.
    assert device["room_bytes"] == (16384 - 400) * MIB - device["peak_in_use_bytes"]
    assert "of room on the card" in text


def test_a_model_that_no_census_saw_is_named_by_its_classes(machine):
    run(machine, 16384, "forgets")
    assert "<Block>.2.<Sequential> activations" in words(machine.text())


def test_autocasts_copies_and_the_largest_tensors_are_named(machine):
    # Each activation here has the size of the copy of the weight that made it.
    run(machine, 1024, "autocast", "fails")
    moment = machine.device()["moments"]["oom"]
    by_role = {
        role: sum(row["bytes"] for row in moment["modules"] if row["role"] == role)
        for role in ("weight", "autocast-copies")
    }
    assert by_role == {"weight": 288 * MIB, "autocast-copies": 144 * MIB}
    largest = moment["largest_tensors"][0]
    assert (largest["name"], largest["shape"], largest["dtype"]) == (
        "model.layers[2].mlp[0].weight",
        [16384, 1024],
        "float32",
    )
    saved = moment["largest_tensors"][-1]
    assert (saved["name"], saved["module"][:12], saved["dtype"]) == (None, "layers.2.mlp", "bfloat16")


def test_diff_compares_modules(machine):
    run(machine, 8192)
    before = machine.folder.rename(machine.directory / "before")
    run(machine, 16384)
    (pair,) = json.loads(machine.vramwhy("diff", before, machine.folder, "--json", check=True).stdout)[
        "devices"
    ]
    largest = pair["modules"][0]
    assert (largest["path"], largest["role"], largest["change_bytes"]) == (
        "layers.*.mlp",
        "activations",
        (9 * 128 + 5 * 32) * MIB,
    )
    assert sum(each["change_bytes"] for each in pair["modules"]) == pair["change_bytes"]
    assert "layers.*.mlp activations" in words(machine.vramwhy("diff", before, machine.folder).stdout)
