"""scripts/bench runs, and the bar of a long reading shows. No time is judged here."""

import fcntl
import re
import shutil
import signal
import sys
import threading
import time

from harness import ROOT
from terminal import on_terminal


def test_a_short_benchmark_gives_its_figures(machine):
    command = [sys.executable, "-m", "bench", "--binary", machine.binary, "--scale", "0.001"]
    result = machine.call(*command, "allocation", "start-up", "scaling", env={"PYTHONPATH": ROOT / "tests"})
    assert result.returncode == 0, result.stderr
    assert re.search(r"vramwhy adds -?\d+ ns.*\n.*recorder adds -?\d+ ns", result.stdout)
    counts = [int(count.replace(",", "")) for count in re.findall(r"([\d,]+) events: ", result.stdout)]
    assert [count // 10_000 for count in counts] == [1, 3, 10]


def test_a_slow_reading_shows_a_bar_on_a_terminal_only(machine):
    shutil.copytree(ROOT / "tests" / "formats" / "v1", machine.folder)

    def slowly(read):
        # A lease on the file makes the report block in open(), so that its reading is slow.
        leased = open(min(machine.folder.glob("*.vw")), "a")
        fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK)

        def let_go():
            with leased:
                while fcntl.fcntl(leased, fcntl.F_GETLEASE) == fcntl.F_WRLCK:
                    time.sleep(0.01)
                time.sleep(0.6)

        threading.Thread(target=let_go, daemon=True).start()
        return read()

    assert re.search(
        r"Reading .* \d+%", slowly(lambda: on_terminal(machine, "report", machine.folder, stream="stderr"))
    )
    assert slowly(lambda: machine.vramwhy("report", machine.folder)).stderr == ""
