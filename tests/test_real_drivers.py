"""The documented behaviour of real drivers and libraries, as the simulated GPU imitates it."""

import json
import sys

import pytest
from harness import CARD, CONTEXT, GIB, MIB, PROGRAMS, ROOT, line_of, row_bytes

CASES = ROOT / "tests" / "cases"
TORCH = "torch-2.11"
SPILLING = {"SIMGPU_MIB": 8192, "SIMGPU_SPILL_MIB": 16384}


def run(machine, *arguments, status=0, **env):
    env = {"PYTHONPATH": ROOT / "tests" / "sim", **env}
    machine.run(sys.executable, PROGRAMS / "driver_behaviour.py", *arguments, env=env, status=status)


def kinds(machine):
    return [(finding["kind"], finding["severity"]) for finding in machine.report()["findings"]]


def whatif(machine, *arguments):
    return json.loads(machine.vramwhy("whatif", machine.folder, "--json", *arguments).stdout)


def run_python(machine, code, packages=TORCH, status=0, **env):
    (machine.directory / "job.py").write_text(code)
    return machine.run("python", "job.py", packages=packages, env=env, status=status)


@pytest.mark.parametrize("packages", [TORCH, pytest.param("torch-2.4", marks=pytest.mark.slow)])
def test_on_mig_the_assertion_about_nvml_is_pytorchs_out_of_memory_error(machine, packages):
    case = CASES / "scan_volumes.py"
    result = machine.run("python", case, packages=packages, env={"SIMGPU_MIG": 1}, status=1)
    assert "NVML_SUCCESS == r INTERNAL ASSERT FAILED" in result.stderr
    report = machine.report()
    verdict, oom = report["findings"][0], report["processes"][0]["oom"]
    assert (verdict["kind"], verdict["severity"]) == ("fragmentation", "cause") and verdict["holders"]
    assert "the largest hole is" in verdict["summary"] and "INTERNAL ASSERT FAILED" in verdict["summary"]
    assert (oom["layer"], oom["count"], report["processes"][0]["notes"]) == ("pytorch", 1, [])
    answer = whatif(machine)
    assert (answer["fits"], answer["gpus"][0]["died_of_bytes"]) == (False, oom["requested_bytes"])


@pytest.mark.slow
def test_on_mig_the_doctor_finds_that_pytorch_works(machine):
    result = machine.vramwhy("doctor", packages=TORCH, env={"SIMGPU_MIG": 1})
    text = " ".join(result.stdout.split())
    assert result.returncode == 0 and "named a tensor's line and variable" in text
    assert "does not list the processes" in text


def test_memory_that_is_paused_and_resumed_counts_once(machine):
    run(machine, "pause_and_resume", "resumed", status=2)
    device = machine.device()
    oom = device["moments"]["oom"]
    assert device["peak_in_use_bytes"] == 12 * GIB + 2 * MIB and "own count" not in machine.text()
    assert [row_bytes(oom, kind) for kind in ("tensors", "idle-cache", "driver")] == [12 * GIB, GIB, 0]
    assert oom["apart"] == [] and "other-library" not in dict(kinds(machine))


@pytest.mark.parametrize("tensors", [1, 3000], ids=["one chunk", "a chunk begins in the pause"])
def test_paused_tensors_are_not_in_use(machine, tensors):
    run(machine, "pause_and_resume", "paused", tensors, status=2, VRAMWHY_MAX_SIZE="2M")
    assert (len(list(machine.folder.glob("*.vw"))) > 1) == (tensors > 1)
    device = machine.device()
    oom = device["moments"]["oom"]
    assert (device["peak_in_use_bytes"], oom["in_use_bytes"]) == (12 * GIB, 8 * GIB)
    assert sum(row["bytes"] for row in oom["apart"]) == 12 * GIB
    assert machine.report()["findings"][0]["bytes"] == 8 * GIB + 9 * GIB
    assert "over the limit" not in machine.vramwhy("check", machine.folder, "--max-peak", "12G").stdout


@pytest.mark.parametrize(
    "name",
    "cuStreamCreate cuStreamCreateWithPriority cuEventCreate cuKernelSetAttribute cuIpcGetMemHandle "
    "cuMulticastAddDevice cuMemSetAccess".split(),
)
def test_a_call_that_names_no_size_can_run_out_of_memory(machine, name):
    run(machine, "full_card", name, status=1, SIMGPU_FAIL=f"{name}:2")
    oom = machine.process()["oom"]
    assert (oom["api"], oom["free_bytes"]) == (name, CARD - CONTEXT - 15 * GIB)
    assert oom["sites"][1]["line"] == line_of("driver_behaviour.py", "cu.status(name, out(), 0, 0, 0)")
    assert kinds(machine) == [("working-set", "cause")]


def test_an_uncaught_out_of_memory_error_from_an_untraced_call_is_diagnosed_at_the_end(machine):
    run(machine, "full_card", "cuGraphCreate", status=1, SIMGPU_FAIL="cuGraphCreate:2")
    assert kinds(machine) == [("working-set", "cause")]
    assert machine.device()["moments"]["oom"]["in_use_bytes"] == 15 * GIB
    assert "The call that failed was not traced" in machine.text()
    assert whatif(machine)["fits"] is None


@pytest.mark.parametrize(
    "message", ["sqlite: out of memory", "CUDA out of memory. Tried to allocate 2.00 GiB."]
)
def test_an_error_of_the_host_or_of_another_processs_allocator_is_not_taken_for_one(machine, message):
    run(machine, "raises", message, status=1)
    assert (kinds(machine), machine.process()["oom"]) == ([], None)


@pytest.mark.parametrize(
    ("program", "name", "failing"),
    [
        ("first_call", "cudaGetDeviceCount", "cuInit"),
        ("first_call", "cudaMalloc", "cuInit"),
        ("full_card", "cuMemAddressReserve", "cuMemAddressReserve"),
    ],
)
def test_error_2_can_be_about_address_space(machine, program, name, failing):
    run(machine, program, name, status=1, SIMGPU_FAIL=f"{failing}:2")
    assert (kinds(machine), machine.process()["oom"]) == ([("not-memory", "cause")], None)
    (verdict,) = machine.report()["findings"]
    assert "address space" in verdict["title"] and "ulimit -v" in verdict["fix"]
    assert {call["memory"] for call in machine.process()["failed_calls"]} == {"address-space"}


@pytest.mark.parametrize(
    ("name", "code"), [("cuStreamSynchronize", 710), ("cuCtxSynchronize", 700), ("cuEventSynchronize", 716)]
)
def test_a_kernels_error_is_recorded_once_at_a_synchronisation(machine, name, code):
    run(machine, "waits", name, status=1, SIMGPU_FAIL=f"{name}:{code}")
    assert [(call["api"], call["code"]) for call in machine.process()["failed_calls"]] == [(name, code)]
    (verdict,) = machine.report()["findings"]
    assert (verdict["kind"], verdict["severity"]) == ("not-memory", "cause")
    assert "an earlier kernel" in verdict["title"] and "CUDA_LAUNCH_BLOCKING" in verdict["fix"]


def test_memory_that_spills_past_the_card_is_a_warning_with_a_prediction(machine):
    run(machine, "keeps", 5 * 1024, 3, **SPILLING)
    assert kinds(machine) == [("spill", "warning"), ("working-set", "warning")]
    assert machine.report()["findings"][0]["bytes"] == 7 * GIB
    assert machine.device()["moments"]["peak"]["spilled_bytes"] == 7 * GIB
    assert machine.vramwhy("check", machine.folder).returncode == 1
    fits = [whatif(machine, *card)["fits"] for card in ([], ["--capacity", "15G"], ["--capacity", "17G"])]
    assert fits == [False, False, True]
    assert whatif(machine)["gpus"][0]["outside_bytes"] == 15 * GIB + CONTEXT


def test_a_leak_that_spills_is_named(machine):
    run(machine, "keeps", 256, 40, **SPILLING)
    assert kinds(machine) == [("spill", "warning"), ("native-leak", "warning")]


def test_a_run_that_could_spill_and_does_not_has_no_finding(machine):
    run(machine, "keeps", 2048, 3, **SPILLING)
    assert kinds(machine) == []


@pytest.mark.slow
def test_a_cache_that_spills_is_told_from_tensors_that_do(machine):
    code = "import torch\nfor gib in 4, 5, 6:\n    torch.empty(gib << 30, dtype=torch.uint8, device='cuda')\n"
    run_python(machine, code, **SPILLING)
    (finding,) = machine.report()["findings"]
    assert (finding["kind"], finding["bytes"]) == ("spill", 7 * GIB)
    assert "set_per_process_memory_fraction" in finding["fix"]
    answer = whatif(machine)
    assert (answer["fits"], answer["peak_reserved_bytes"]) == (True, 6 * GIB)


@pytest.mark.slow
def test_a_setting_that_came_too_late_is_not_said_to_be_on(machine):
    code = """import os, torch
first = torch.empty(10 << 30, dtype=torch.uint8, device="cuda")
os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
second = torch.empty(10 << 30, dtype=torch.uint8, device="cuda")
"""
    run_python(machine, code, status=1)
    advice = machine.report()["findings"][0]["advice"]
    assert "had no effect" in advice and "on already" not in advice


def library(machine, name):
    return machine.compile("library_buffers.c", "-shared", "-fPIC", "-lcuda", output=name)


def test_the_plans_of_cufft_under_pytorch_get_pytorchs_remedy(machine):
    run(machine, "steps_with_library", library(machine, "libcufft.so.11"), 1, 1)
    (finding,) = machine.report()["findings"]
    assert finding["kind"] == "native-leak" and "cufft_plan_cache.max_size" in finding["fix"]


@pytest.mark.parametrize(("every", "expected"), [(20, []), (2, ["native-leak"])])
def test_nccl_may_connect_late_but_not_without_end(machine, every, expected):
    run(machine, "steps_with_library", library(machine, "libnccl.so.2"), 48, every)
    assert [kind for kind, _ in kinds(machine)] == expected


def test_with_foreign_pids_a_large_context_is_not_taken_for_a_neighbour(machine):
    run(machine, "alone", status=2, SIMGPU_CONTEXT_MIB=4000, SIMGPU_NVML_FOREIGN_PIDS=1)
    assert kinds(machine) == [("working-set", "cause")]
    assert row_bytes(machine.device()["moments"]["oom"], "context") == 4000 * MIB
