"""`vramwhy diff`, on programs that are edited between their runs."""

# ruff: noqa: F811
import json
import shutil

import pytest
from harness import MIB
from recordings import CONTROLS, capped_run, hostile_run, is_plain_text, pytorch_run, ranks_run, record  # noqa: F401

OLD = """start()
def load():
    weights = cu.raw.cuMemAlloc_v2(out(), 64 * MIB)
    cu.raw.cuMemAlloc_v2(out(), WIDTH * MIB)
    cu.raw.cuMemAlloc_v2(out(), WIDTH * MIB)
def step():
    batch = cu.raw.cuMemAlloc_v2(out(), 32 * MIB)
def warm_up():
    scratch = cu.raw.cuMemAlloc_v2(out(), 6 * MIB)
WIDTH = 8
load(), step(), warm_up()
"""
# Every line has moved, most of them to where another was.
NEW = """start()
WIDTH = 10
def load():
    weights = cu.raw.cuMemAlloc_v2(out(), 64 * MIB)
    cu.raw.cuMemAlloc_v2(out(), WIDTH * MIB)
    cu.raw.cuMemAlloc_v2(out(), WIDTH * MIB)
def step():
    batch = cu.raw.cuMemAlloc_v2(out(), 128 * MIB)
def remember():
    cache = cu.raw.cuMemAlloc_v2(out(), 20 * MIB)
load(), step(), remember()
"""


def diff(machine, *arguments):
    """The JSON and the text, after checking the invariants of every comparison."""
    results = [machine.vramwhy("diff", *arguments, *form) for form in (["--json"], [])]
    assert [result.returncode for result in results] == [0, 0], results[0].stderr
    assert all(is_plain_text(result.stdout) for result in results)
    value, text = json.loads(results[0].stdout), results[1].stdout
    assert max(map(len, text.splitlines())) <= 80
    for pair in value["devices"]:
        for side in "before", "after":
            total = pair[side]["in_use_bytes"]
            assert pair[f"{side}_bytes"] == total
            assert [sum(row[f"{side}_bytes"] for row in pair[key]) for key in ("lines", "roles")] == [
                total
            ] * 2
    return value, " ".join(text.split())


def lines(pair):
    def number(site):
        return site and site["line"]

    return [
        (number(it["before_site"]), number(it["after_site"]), it["matched"], it["change_bytes"] // MIB)
        for it in pair["lines"]
    ]


@pytest.mark.parametrize("old, new", [("p.py", "p.py"), ("main/p.py", "branch/p.py"), ("v1.py", "v2.py")])
def test_lines_are_followed_through_an_edit(machine, old, new):
    record(machine, OLD, old, "a")
    record(machine, NEW, new, "b")
    (machine.directory / new).write_text("# edited again since\n")
    value, text = diff(machine, "a", "b")
    assert lines(value["devices"][0]) == [
        (8, 9, "edited", 96),
        (None, 11, None, 20),
        (10, None, None, -6),
        (5, 6, "moved", 2),
        (6, 7, "moved", 2),
        (4, 5, "moved", 0),
    ]
    assert text.startswith("114 MiB more is in use: 118 MiB → 232 MiB") and value["notes"] == []
    assert ("v2.py:9 (was v1.py:8)" if new == "v2.py" else "p.py:9 (was line 8)") in text
    assert "was: batch = cu.raw.cuMemAlloc_v2(out(), 32 * MIB)" in text


def test_without_the_old_text_lines_are_paired_by_order_and_it_says_so(machine):
    (saved,) = record(machine, OLD, "p.py", "a").glob("*.names.json")
    saved.unlink()
    record(machine, NEW, "p.py", "b")
    value, text = diff(machine, "a", "b")
    paired = {(old, new) for old, new, matched, _ in lines(value["devices"][0]) if matched == "guessed"}
    assert paired == {(4, 5), (5, 6), (6, 7), (8, 9)} and "paired by order" in text


def test_two_moments_of_one_run_by_role(machine, pytorch_run):
    gpu = machine.process()["devices"][0]
    value, text = diff(machine, "recording@0", "recording@oom")
    (pair,) = value["devices"]
    assert (pair["before_bytes"], pair["after_bytes"]) == (0, gpu["moments"]["oom"]["in_use_bytes"])
    roles = {role["role"]: role["change_bytes"] for role in pair["roles"]}
    assert roles["weight"] == roles["gradient"] == 2 * 4 * (1024 * 1024 + 1024)
    assert "+8.01 MiB 0 B → 8.01 MiB gradients" in text and value["findings"] == []
    assert [line["after_bytes"] for line in pair["lines"] if line["role"] == "weight"] == [roles["weight"]]
    idle = gpu["moments"]["oom"]["cache"]["idle_bytes"]
    assert {"kind": "idle-cache", "before_bytes": 0, "after_bytes": idle, "change_bytes": idle} in pair[
        "overheads"
    ]

    for arguments in ["recording@0", "@oom"], ["recording", "--from", "0", "--to", "oom"]:
        assert json.loads(machine.vramwhy("diff", *arguments, "--json").stdout) == value
    latest = machine.vramwhy("diff", "--from=0", "--json", env={"VRAMWHY_DIR": "recording"})
    assert json.loads(latest.stdout)["after"] == {"folder": "recording", "moment": "end", "unpaired": []}


def test_a_missing_census_is_not_taken_for_a_change(machine, pytorch_run):
    shutil.copytree(machine.folder, machine.directory / "b@2", ignore=shutil.ignore_patterns("*.holders"))
    value, text = diff(machine, "recording", "b@2")
    assert {row["change_bytes"] for pair in value["devices"] for row in pair["lines"] + pair["roles"]} == {0}
    assert text.startswith("The same amount is in use") and "none are known after" in text


def test_ranks_are_compared_with_their_own_kind(machine, ranks_run):
    code = """
for rank in 1, 0:
    if os.fork() == 0:
        os.environ["RANK"] = str(rank)
        start(rank)
        cu.make("cuMemAlloc_v2", (2, 500)[rank] * MIB)
        os._exit(0)
    os.wait()
"""
    record(machine, code, folder="b", SIMGPU_COUNT=2)
    value, text = diff(machine, "recording", "b", "--at", "end")
    changes = [(it["before"]["rank"], it["after"]["rank"], it["change_bytes"]) for it in value["devices"]]
    assert changes == [(1, 1, 496 * MIB), (0, 0, 0)]
    assert [gpu["rank"] for gpu in value["before"]["unpaired"]] == [2]
    assert "By line (rank 1, GPU 1)" in text and "Only before: rank 2, GPU 2, with 6.00 MiB." in text
    assert [line["change_bytes"] for line in value["devices"][0]["apart"]] == [-MIB]
    alone, _ = diff(machine, "recording", "b", "--rank", "0")
    assert [pair["change_bytes"] for pair in alone["devices"]] == [-98 * MIB]


def test_findings_appear_go_and_stay_and_their_names_stay_text(machine, hostile_run):
    record(machine, OLD, folder="healthy")
    (script,) = hostile_run.glob("*.py")
    record(machine, script.read_text(), script.name, "moved", status=1)
    for before, after, change, words in [
        ("healthy", "recording", "appeared", "New cause: "),
        ("recording", "healthy", "went", "No longer a cause: "),
        ("recording", "moved", "stayed", "Still a cause: "),
    ]:
        value, text = diff(machine, before, after)
        (finding,) = value["findings"]
        assert (
            finding["change"] == change and (finding["before"] or finding["after"])["kind"] == "native-leak"
        )
        assert words in text and r"""<b>"'\u{1b}\u{7}\u{9b}\u{202e}""" in text
    assert finding["after"]["sites"][0]["line"] == finding["before"]["sites"][0]["line"] + 1


def test_source_lines_stay_text(machine):
    comment = f'  # <u>"{CONTROLS}' + "é" * 60
    code = "start(); cu.raw.cuMemAlloc_v2(out(), {} * MIB)" + comment
    record(machine, code.format(2), folder="a")
    record(machine, code.format(4), folder="b")
    value, text = diff(machine, "a", "b")
    assert value["devices"][0]["lines"][0]["before_site"]["source"] == code.format(2)
    assert r'was: start(); cu.raw.cuMemAlloc_v2(out(), 2 * MIB) # <u>"\u{1b}' in text


def test_a_time_among_missing_events_is_flagged(machine, capped_run):
    rows = machine.vramwhy("export", "recording", "--format=jsonl", "-o", "-").stdout.splitlines()
    gaps = [json.loads(row) for row in rows if '"gap"' in row]
    gap = max(gaps, key=lambda it: it["time_seconds"] - it["since_seconds"])
    _, text = diff(machine, "recording", "--from", (gap["since_seconds"] + gap["time_seconds"]) / 2)
    assert "are missing, so the figures are from before then" in text


@pytest.mark.parametrize(
    "arguments, words",
    [
        ("recording", "name two runs"),
        ("recording missing@peak", "missing does not exist"),
        ("recording recording@soon", "after the @ in recording@soon: expected oom"),
        ("recording@peak recording --from end", "has a moment already"),
        ("recording recording --at end --to peak", "cannot be used with"),
        ("recording recording --rank 9", "no process has rank 9"),
        ("recording@oom recording --rank 0", "nothing to compare"),
    ],
)
def test_bad_use_is_explained(machine, ranks_run, arguments, words):
    result = machine.vramwhy("diff", *arguments.split())
    assert (result.returncode, result.stdout) == (2, "") and words in result.stderr
