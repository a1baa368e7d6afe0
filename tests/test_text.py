"""The text report's timeline, colour and width, and the text of error messages."""

import os
import re
import sys

import pytest
from harness import PROGRAMS, ROOT
from terminal import CONTROLS, check_text, on_terminal

COLOUR = re.compile(r"\x1b\[[\d;]+m")


def test_the_timeline_keeps_a_spike_and_marks_the_failure(machine):
    steps = "start(); take(1024); time.sleep(0.2); spike(11264); time.sleep(0.2); fail_to_take(20000)\n"
    env = {"PYTHONPATH": ROOT / "tests" / "sim"}
    machine.run(sys.executable, PROGRAMS / "driver_repl.py", input=steps, env=env)
    text = machine.vramwhy("report", machine.folder, check=True).stdout
    check_text(text)
    top, middle, bottom, axis = (row[1:] for row in re.findall("[┤│└].*", text))
    assert "   12.0 GiB ┤" in text and top == middle and top.strip() in ("█", "██")
    assert "▂" in bottom[: top.index("█")] and bottom.endswith("▂")
    assert len(axis) == len(bottom) == 66 and axis.index("×") > top.index("█")


def test_colour_is_only_for_a_terminal_that_wants_it(machine):
    run = ["run", "-o", machine.folder, machine.compile("lifecycle.c", "-l:libcuda.so.1"), "kill"]
    assert "\x1b[1;31mThe process was killed" in on_terminal(machine, *run, stream="stderr")
    plain = machine.vramwhy("report", machine.folder, env={"NO_COLOR": "", "TERM": "xterm"}).stdout
    coloured = on_terminal(machine, "report", machine.folder)
    assert "\x1b" not in plain and coloured != plain == COLOUR.sub("", coloured)
    for env in {"NO_COLOR": "1"}, {"TERM": "dumb"}:
        assert on_terminal(machine, "report", machine.folder, **env) == plain
    assert "\x1b" not in on_terminal(machine, "report", machine.folder, "--json")
    assert "\x1b" not in on_terminal(machine, *run, stream="stderr", NO_COLOR="1")
    # What counts for `run` is its standard error, which here is a file.
    script = '"$0" "$@" 2> log'
    binary, machine.binary = machine.binary, "sh"
    on_terminal(machine, "-c", script, binary, *run)
    log = (machine.directory / "log").read_text()
    assert "SIGKILL" in log and "\x1b" not in log


@pytest.mark.parametrize(
    "arguments",
    [
        ["report", "{}"],
        ["report", "--at", "{}"],
        ["report", "--{}"],
        ["report", "--html", "{}/page.html"],
        ["run", "--", "{}"],
        ["run", "-o", "{}", "--", "./lifecycle", "return"],
        ["{}"],
    ],
)
@pytest.mark.parametrize("ending", ["", os.fsdecode(b"\xff")])
def test_a_name_in_a_message_cannot_control_the_terminal(machine, arguments, ending):
    if "./lifecycle" in arguments:
        machine.compile("lifecycle.c", "-l:libcuda.so.1")
    hostile = [it.format("a\x1b]0;x\x07\x9b\u202e" + ending) for it in arguments]
    message = COLOUR.sub("", on_terminal(machine, *hostile, stream="stderr"))
    assert r"a\u{1b}]0;x\u{7}\u{9b}\u{202e}" in message and not CONTROLS.search(message)
