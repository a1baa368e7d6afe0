"""No secret reaches a recording, or comes out of an older one. Every secret here is made up."""

import gzip
import json
import os
import subprocess
import sys

import chunk_files
import pytest
from harness import PROGRAMS

SECRET = "x7" * 17
# It has the length of the secret, but does not look like one, so it is not masked.
PLACEHOLDER = "placeholder_for_the_text_to_plant_"
JOB = """
import ctypes, os, sys
status = ctypes.CDLL("libcudart.so.12").cudaMalloc(ctypes.byref(ctypes.c_void_p()), 1 << 20)
print(status, sys.argv[1:], sorted(value for value in os.environ.values() if "x7x7" in value))
"""
FAILING_JOB = """
import ctypes, time
def take(mib, note):
    size = ctypes.c_size_t(mib << 20)
    return ctypes.CDLL("libcudart.so.12").cudaMalloc(ctypes.byref(ctypes.c_void_p()), size)
take(4, "{0}")
time.sleep(1.5)
if take(8192, "{0}"):
    raise RuntimeError("CUDA out of memory while serving {0}")
"""
KEYED_CACHE = """
import torch
sessions = {{}}
for number in range(100):
    sessions[f"{0}{{number:02}}-and-a-long-tail"] = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
"""


def in_folder(machine):
    return b"".join(path.read_bytes() for path in machine.folder.iterdir())


def all_outputs(machine, formats=("perfetto", "pprof", "jsonl")):
    """Every command's output for the recording, to search for the secret."""
    commands = [["report"], ["report", "--json", "--details"], ["report", "--html", "-"], ["check"]]
    commands += [["export", "--format", name, "-o", "-"] for name in formats]
    outputs = []
    for name, *options in commands:
        result = machine.vramwhy(name, machine.folder, *options, text=False)
        assert result.returncode in (0, 1) and result.stdout, result.stderr
        outputs.append(gzip.decompress(result.stdout) if "pprof" in options else result.stdout)
    return b"".join(outputs)


def plant_secret(machine):
    """Makes the recording what a release that masked less would have written."""
    for path in machine.folder.iterdir():
        if path.suffix == ".vw":
            parts = [
                [it.replace(PLACEHOLDER.encode(), SECRET.encode()) for it in part]
                for part in chunk_files.read(path)
            ]
            chunk_files.write(path, *parts)
        else:
            path.write_bytes(path.read_bytes().replace(PLACEHOLDER.encode(), SECRET.encode()))


def fail_beside_a_neighbour(machine, text):
    (machine.directory / "job.py").write_text(FAILING_JOB.format(text))
    command = [sys.executable, PROGRAMS / "tenant.py", "12288", "--patient", "Jane", text]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=machine.environ(), **pipes) as neighbour:
        neighbour.stdout.readline()
        machine.run(sys.executable, "job.py", text, status=1)


def test_no_spelling_is_recorded_and_the_job_still_gets_it(machine):
    listing = machine.call(sys.executable, PROGRAMS / "secret_spellings.py", SECRET, check=True)
    commands = json.loads(listing.stdout)
    (machine.directory / "job.py").write_text(JOB)
    (machine.directory / "python").symlink_to(sys.executable)
    env = {"PATH": f"{machine.directory}:{os.environ['PATH']}"}
    for command in commands:
        traced = machine.run(*command, env=env)
        assert traced.stdout == machine.call(*command, env=env, check=True).stdout
        assert "x7x7" not in traced.stderr, command
    assert len(machine.report()["processes"]) == len(commands) == 35
    assert b"x7x7" not in in_folder(machine) + all_outputs(machine, ["jsonl"])
    assert b"pretrained=meta/llama,token=***" in in_folder(machine)


def test_source_lines_errors_and_neighbours_are_masked_as_they_are_recorded(machine):
    fail_beside_a_neighbour(machine, SECRET)
    recorded = in_folder(machine)
    assert b"x7x7" not in recorded and b"Jane" not in recorded
    assert b"while serving ***" in recorded and rb"take(4, \"***\")" in recorded and b" tenant.py" in recorded


def test_an_older_recording_is_masked_as_it_is_read(machine):
    fail_beside_a_neighbour(machine, PLACEHOLDER)
    (samples,) = machine.folder.glob("*.gpus.jsonl")
    samples.write_text(
        samples.read_text().replace(" tenant.py", f" /app/tenant.py --patient Jane {PLACEHOLDER}")
    )
    plant_secret(machine)
    for pattern in "*.vw", "*.run.json", "*.names.json", "*.gpus.jsonl":
        assert SECRET.encode() in next(machine.folder.glob(pattern)).read_bytes()
    outputs = all_outputs(machine)
    assert b"x7x7" not in outputs and b"Jane" not in outputs
    assert b'take(8192, "***")' in outputs and b" tenant.py" in outputs and b"job.py ***" in outputs


@pytest.mark.parametrize("key", [SECRET, PLACEHOLDER], ids=["when recording", "when reading"])
def test_a_dictionary_key_is_masked(machine, key):
    (machine.directory / "serve.py").write_text(KEYED_CACHE.format(key))
    machine.run("python", "serve.py", packages="torch-2.11", status=1)
    assert "sessions" in machine.text() and b"x7x7" not in in_folder(machine)
    plant_secret(machine)
    assert b"x7x7" not in all_outputs(machine, ["pytorch", "perfetto", "pprof", "jsonl"])
