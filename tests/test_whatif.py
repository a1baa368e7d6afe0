"""`vramwhy whatif` says what real PyTorch then does. scripts/whatif-check goes further."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from harness import CONTEXT, GIB, MIB, PROGRAMS, ROOT
from whatif_check import launch

EXPANDABLE = "expandable_segments:True"


def ask(binary, folder, *options, command="whatif"):
    """JSON is parsed, and text has its line wrapping undone."""
    output = subprocess.check_output([binary, command, folder, *map(str, options)], text=True)
    if "--json" in options:
        return json.loads(output)
    assert command != "whatif" or max(map(len, output.splitlines())) <= 80
    return " ".join(output.split())


@pytest.mark.parametrize(
    "version, workloads",
    [
        ("torch-2.4", ["streams", "survivors", "other_library"]),
        ("torch-2.11", ["convnet", "graphs"]),
        ("torch-2.16", ["server", "transformer"]),
    ],
)
def test_predictions_equal_reruns(vramwhy, tmp_path, version, workloads):
    comparisons = launch.matrix(vramwhy, version, tmp_path, "--short", *workloads)
    assert [(each.case, each.fault()) for each in comparisons if each.fault()] == []
    assert {each.kind for each in comparisons} == {"recorded", "predicted", "after death"}
    assert {each.verdict for each in comparisons} >= {"fits", "does-not-fit"}


@pytest.fixture(scope="module")
def runs(vramwhy, tmp_path_factory):
    def with_commands(run):
        return SimpleNamespace(
            **run,
            json=lambda *options: ask(vramwhy, run["folder"], "--json", *options),
            text=lambda *options: ask(vramwhy, run["folder"], *options),
            verdict=lambda: ask(vramwhy, run["folder"], "--json", command="report")["findings"][0],
        )

    directory = tmp_path_factory.mktemp("whatif")
    output = launch.python(vramwhy, "torch-2.11", directory, str(PROGRAMS / "whatif_scenarios.py"))
    return {name: with_commands(run) for name, run in json.loads(output).items()}


def test_awkward_runs_are_reproduced(runs):
    for name, run in runs.items():
        if name != "unmodelled" and "gap" not in name:
            answer = run.json()
            assert (answer["fits"], answer["peak_reserved_bytes"]) == (run.finished, run.peak_reserved), name
            assert (answer["schema"], answer["whole_run"]) == (1, run.finished), name


@pytest.mark.parametrize(
    "source, rerun",
    [
        ("limit", "limit, smaller card"),
        ("limit", "limit, expandable"),
        ("server", "rounding"),
        ("server", "pair"),
        ("set in code", "fragmented"),
        ("pinned pages", "pinned pages, expandable"),
    ],
)
def test_less_usual_settings_equal_reruns(runs, source, rerun):
    real = runs[rerun]
    answer = runs[source].json("--conf", real.conf, "--capacity", real.card)
    assert (answer["fits"], answer["peak_reserved_bytes"]) == (real.finished, real.peak_reserved)


def test_a_limit_grows_with_the_card(runs):
    assert runs["limit"].json()["smallest_card_bytes"] == pytest.approx(1400 * MIB * 8, rel=0.01)
    limited = runs["limit in code"]
    assert [limited.json("--capacity", card)["verdict"] for card in ("15G", "24G")] == [
        "does-not-fit",
        "fits",
    ]
    assert "limits itself to 6.1% of the card or more" in limited.text()


def test_a_limit_is_read_from_the_error(machine):
    machine.run("python", ROOT / "tests/cases/shared_box.py", packages="torch-2.11", status=1)
    assert "limits itself to 25.0% of the card," in ask(machine.binary, machine.folder)


def test_a_caught_error_is_no_failure(runs):
    assert "caught 2 out-of-memory errors" in runs["caught"].text()
    assert "would go another way" not in runs["caught"].text()
    assert "would go another way" in runs["caught"].text("--capacity", "24G")


def test_each_gpu_is_replayed_and_the_worst_decides(runs):
    answer = runs["two gpus"].json("--capacity", "1200M")
    assert [gpu["predictions"][0]["verdict"] for gpu in answer["gpus"]] == ["fits", "does-not-fit"]
    assert (answer["fits"], answer["smallest_card_bytes"]) == (False, 1200 * MIB + CONTEXT)


def test_a_neighbour_counts(runs):
    answer = runs["neighbour"].json()
    assert answer["gpus"][0]["outside_bytes"] == 1000 * MIB + 2 * CONTEXT
    assert answer["smallest_card_bytes"] == pytest.approx(2400 * MIB + 2 * CONTEXT, rel=0.005)


@pytest.mark.parametrize("name", ["gap", "gap, expandable"])
def test_after_a_gap_it_starts_there_and_keeps_the_earlier_peak(runs, name):
    answer = runs[name].json()
    (gpu,) = answer["gpus"]
    assert (answer["fits"], answer["whole_run"]) == (True, False)
    assert gpu["from_seconds"] > 0 and 0 < gpu["allocations"] < runs[name].allocations
    assert all(each["smallest_card_bytes"] > 3000 * MIB + CONTEXT for each in gpu["predictions"])
    assert "starts after the last gap" in runs[name].text()
    assert runs[name].json("--capacity", "3G")["fits"] is False


def test_settings_made_in_code_are_recognised(runs):
    assert runs["set in code"].json()["gpus"][0]["recorded_conf"] == EXPANDABLE
    assert "sets them in code" in runs["set in code"].text()


def test_a_run_that_died_gives_a_lower_bound_and_tested_advice(runs):
    died, rerun = runs["fragmented"], runs["fragmented, expandable"]
    assert not died.finished and rerun.allocations > died.allocations
    text = died.text("--conf", EXPANDABLE)
    assert "would have succeeded" in text and "lower bound" in text and "fits" not in text
    verdict = died.verdict()
    assert verdict["kind"] == "fragmentation"
    assert f"{EXPANDABLE}. In a replay with that, this request succeeds," in verdict["fix"]


def test_a_setting_that_would_not_help_is_not_advised(runs):
    assert not runs["pinned pages, expandable"].finished
    verdict = runs["pinned pages"].verdict()
    assert verdict["kind"] == "fragmentation"
    assert "still runs out with expandable_segments" in verdict["fix"] and EXPANDABLE not in verdict["fix"]


def test_nothing_is_predicted_from_a_run_that_cannot_be_reproduced(runs):
    run = runs["unmodelled"]
    answer = run.json("--conf", EXPANDABLE)
    assert (answer["fits"], answer["peak_reserved_bytes"], answer["gpus"][0]["predictions"]) == (
        None,
        None,
        [],
    )
    assert run.text().startswith("No prediction") and "roundup_power2_divisions:4" in run.text()
    assert "untested, since a replay does not reproduce" in run.verdict()["fix"]


DRIVER_CLIENT = """
import ctypes, os, sys
driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
driver.cuInit(0)
driver.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0)
driver.cuCtxSetCurrent(handle)
for mib in map(int, sys.argv[1:]):
    if mib == 0:
        os.kill(os.getpid(), 9)
    if driver.cuMemAlloc_v2(ctypes.byref(handle), ctypes.c_size_t(mib << 20)):
        sys.exit(1)
    driver.cuMemFree_v2(handle)
"""


def test_ranks_with_no_pytorch(machine):
    for rank, mib in enumerate([1000, 3600]):
        machine.run(sys.executable, "-c", DRIVER_CLIENT, 500, mib, env={"RANK": rank})

    def answer(*options):
        return ask(machine.binary, machine.folder, "--json", *options)

    assert answer()["smallest_card_bytes"] == pytest.approx(4000 * MIB, rel=0.005)
    assert answer("--rank", 0)["smallest_card_bytes"] == pytest.approx(1400 * MIB, rel=0.005)
    verdicts = [answer("--capacity", f"{mib}MiB") for mib in (3700, 3900, 4100, 4300)]
    assert [(each["fits"], each["verdict"]) for each in verdicts] == [
        (False, "does-not-fit"),
        (False, "too-close"),
        (True, "too-close"),
        (True, "fits"),
    ]
    for size in ("24G", "24GB", "24 GiB", "24576MiB"):
        assert answer("--capacity", size)["capacity_bytes"] == 24 * GIB
    text = ask(machine.binary, machine.folder, "--conf", EXPANDABLE, "--capacity", "4G")
    assert text.startswith("Too close to call") and "settings change nothing" in text and "rank 1" in text


@pytest.mark.parametrize(
    "last, status, words",
    [(20_000, 1, "The request for 19.5 GiB would have succeeded"), (0, -9, "It was not seen to finish")],
    ids=["refused", "killed"],
)
def test_a_program_with_no_pytorch_that_did_not_finish(machine, last, status, words):
    machine.run(sys.executable, "-c", DRIVER_CLIENT, 500, last, status=status)
    text = ask(machine.binary, machine.folder, "--capacity", "24G")
    assert words in text and "lower bound" in text and "The run fits" not in text


@pytest.mark.parametrize(
    "options, complaint",
    [
        (["--conf", "expandable:True"], 'unknown setting "expandable"'),
        (["--conf", "garbage_collection_threshold:0.6"], "is not modelled"),
        (["--capacity", "24"], "Give a unit"),
        (["--capacity", "large"], "expected a size such as 24G"),
        ([], "nothing to replay"),
    ],
)
def test_bad_use_is_named(machine, options, complaint):
    machine.run("true")
    result = machine.vramwhy("whatif", machine.folder, *options)
    assert (result.returncode, result.stdout) == (2, "") and complaint in result.stderr
