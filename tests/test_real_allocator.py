"""What real drivers and libraries make PyTorch's allocator do: falling addresses, delayed frees, MemPools
and cuDNN's benchmark. Each answer is held against PyTorch, run again that way."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from harness import CONTEXT, MIB, PROGRAMS
from test_whatif import DRIVER_CLIENT, ask
from whatif_check import launch


@pytest.fixture(scope="module")
def runs(vramwhy, tmp_path_factory):
    def with_commands(run):
        return SimpleNamespace(
            **run,
            json=lambda *options: ask(vramwhy, run["folder"], "--json", *options),
            text=lambda *options: ask(vramwhy, run["folder"], *options),
            report=lambda: ask(vramwhy, run["folder"], "--json", command="report"),
        )

    directory = tmp_path_factory.mktemp("allocator")
    output = launch.python(vramwhy, "torch-2.11", directory, str(PROGRAMS / "allocator_features.py"))
    return {name: with_commands(run) for name, run in json.loads(output).items()}


def device_of(run):
    (process,) = run.report()["processes"]
    (device,) = process["devices"]
    return device


def test_each_run_is_reproduced_and_its_ledger_equals_pytorchs(runs):
    for name, run in runs.items():
        answer, tensors = run.json(), device_of(run)["tensors"]
        assert (answer["fits"], answer["peak_reserved_bytes"]) == (run.finished, run.peak_reserved), name
        assert (tensors["peak_reserved_bytes"], tensors["allocations"]) == (
            run.peak_reserved,
            run.allocations,
        )
        assert "own count" not in str(run.report()["processes"][0]["notes"]), name


@pytest.mark.parametrize(
    "source, rerun",
    [
        ("tie, expandable", "falling"),
        ("delayed", "delayed, short"),
        ("delayed, short later", "delayed, later"),
        ("MemPool", "MemPool, expandable"),
        ("MemPool", "MemPool, short"),
        ("benchmark", "benchmark, small card"),
    ],
)
def test_a_prediction_equals_the_rerun(runs, source, rerun):
    real = runs[rerun]
    answer = runs[source].json("--conf", real.conf or "default", "--capacity", real.card)
    assert (answer["fits"], answer["peak_reserved_bytes"]) == (real.finished, real.peak_reserved)


def test_addresses_fall_unless_the_recording_shows_them_rising(runs):
    assert (runs["falling"].peak_reserved, runs["rising"].peak_reserved) == (600 * MIB, 400 * MIB)
    assert runs["rising"].json("--capacity", "8G")["peak_reserved_bytes"] == 400 * MIB


def test_a_delayed_block_is_reserved_and_not_in_use(runs):
    assert (runs["at once"].peak_reserved, runs["delayed"].peak_reserved) == (502 * MIB, 1502 * MIB)
    assert device_of(runs["delayed"])["peak_in_use_bytes"] == 501 * MIB
    assert runs["delayed"].json()["smallest_card_bytes"] == pytest.approx(502 * MIB + CONTEXT, rel=0.005)
    assert "Up to 0.98 GiB of freed blocks waited for other streams" in runs["delayed"].text()
    assert "estimated" not in runs["delayed"].text()
    assert "ended some of those waits early" in runs["delayed, short"].text()


@pytest.mark.parametrize("name", ["at once", "unrelated events"])
def test_a_block_that_the_next_request_may_use_is_not_delayed(runs, name):
    assert "waited" not in runs[name].text()


def test_a_mem_pool_keeps_its_memory_until_it_is_dropped(runs):
    assert runs["MemPool"].peak_reserved == 1300 * MIB
    assert not runs["MemPool, short"].finished


@pytest.mark.parametrize("name", ["benchmark", "older interface"])
def test_a_workspace_is_no_part_of_the_peak_or_the_forecast(vramwhy, runs, name):
    run, plain = runs[name], runs["no benchmark"]
    assert device_of(run)["tensors"]["peak_bytes"] > 12_000 * MIB
    assert device_of(run)["peak_in_use_bytes"] == device_of(plain)["peak_in_use_bytes"] < 800 * MIB
    (finding,), (expected,) = run.report()["findings"], plain.report()["findings"]
    assert (finding["severity"], finding["summary"]) == ("note", expected["summary"])
    assert "cuDNN's benchmark took a workspace of up to 11.7 GiB" in run.report()["processes"][0]["notes"][0]
    assert run.json()["smallest_card_bytes"] == pytest.approx(plain.peak_reserved + CONTEXT, rel=0.01)
    subprocess.run([vramwhy, "check", run.folder, "--max-peak", "800M"], check=True)


def test_a_workspace_hides_no_outlier(runs):
    assert runs["benchmark, outlier"].report()["findings"][0]["kind"] == "outlier-request"


def test_a_tensor_that_only_looks_like_a_workspace_counts(runs):
    assert device_of(runs["like a workspace"])["peak_in_use_bytes"] == 12_001 * MIB


def test_cards_have_less_than_they_are_sold_with(machine):
    machine.run(sys.executable, "-c", DRIVER_CLIENT, 22_500, env={"SIMGPU_MIB": 40_000})

    def whatif(capacity, *options):
        return ask(machine.binary, machine.folder, "--capacity", capacity, *options)

    for name, mib in [("L4", 22_562), ("NVIDIA GeForce RTX 4090", 24_074), ("a100_40gb", 40_326)]:
        assert whatif(name, "--json")["capacity_bytes"] == mib * MIB
    assert [whatif(name, "--json")["fits"] for name in ("L4", "rtx3090")] == [False, True]
    warning = "Too small: L4 (22.0 GiB), A10G (22.1 GiB). Too close to call: RTX 4090 (23.5 GiB). Give"
    assert warning in whatif("24GB")
    assert "sold as" not in whatif("48G") + whatif("25G") + whatif("L40S")
    refusal = machine.vramwhy("whatif", machine.folder, "--capacity", "A100")
    assert refusal.returncode == 2 and "A100-40GB" in refusal.stderr and "A100-80GB" in refusal.stderr


@pytest.mark.parametrize(
    "version, workloads",
    [
        ("torch-2.16", ["mem_pool", "prefetch"]),
        pytest.param("torch-2.11", ["mem_pool", "prefetch", "fsdp"], marks=pytest.mark.slow),
        pytest.param("torch-2.4", ["prefetch", "fsdp"], marks=pytest.mark.slow),
        pytest.param("torch-2.16", ["fsdp"], marks=pytest.mark.slow),
    ],
)
def test_predictions_equal_reruns(vramwhy, tmp_path, version, workloads):
    comparisons = launch.matrix(vramwhy, version, tmp_path, "--short", *workloads)
    assert [(each.case, each.fault()) for each in comparisons if each.fault()] == []
    assert {each.verdict for each in comparisons} >= {"fits", "does-not-fit"}
