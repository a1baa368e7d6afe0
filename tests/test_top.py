"""`vramwhy top` in a pseudo-terminal, read through a terminal emulator."""

import contextlib
import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import pyte
import pytest
from harness import PROGRAMS, ROOT

PATIENCE_SECONDS = 120
ENTER_SCREEN, LEAVE_SCREEN = b"\x1b[?1049h", b"\x1b[?1049l"
UP, DOWN, END, HOME, PAGE_DOWN = "\x1b[A", "\x1b[B", "\x1b[F", "\x1b[H", "\x1b[6~"


class Top:
    def __init__(self, machine, arguments, size, env):
        self.master, self.slave = os.openpty()
        self.screen, self.output = pyte.Screen(*size), b""
        self.stream = pyte.ByteStream(self.screen)
        self.resize(*size)
        self.modes = termios.tcgetattr(self.slave)
        self.process = subprocess.Popen(
            [machine.binary, "top", *arguments],
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            cwd=machine.directory,
            env=machine.environ(**{"NO_COLOR": "", **env}),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        self.screen.erase_in_display(2)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def press(self, keys):
        os.write(self.master, keys.encode())

    @property
    def text(self):
        return "\n".join(self.screen.display)

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (result := condition()):
            assert time.monotonic() < deadline, self.text
            if select.select([self.master], [], [], 0.05)[0]:
                news = os.read(self.master, 1 << 16)
                self.output += news
                self.stream.feed(news)
        return result

    def wait_for(self, *patterns):
        """Waits until all are on the screen together, and returns the match of the first."""

        def matches():
            assert self.process.poll() is None, self.output[-2000:]
            found = [re.search(pattern, self.text, re.MULTILINE) for pattern in patterns]
            return all(found) and found[0]

        return self.until(matches)

    def ends(self, status=0):
        self.until(lambda: self.process.poll() is not None and LEAVE_SCREEN in self.output)
        assert self.process.returncode == status
        assert termios.tcgetattr(self.slave) == self.modes and not self.screen.cursor.hidden

    def bytes_read(self):
        return int(re.search(r"rchar: (\d+)", Path(f"/proc/{self.process.pid}/io").read_text())[1])

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)


class DriverRepl(subprocess.Popen):
    def do(self, code):
        self.stdin.write(f"{code}\n".encode())
        assert self.stdout.readline() == b"\n"
        return self


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def top(machine, cleanup):
    def start(arguments=("recording",), size=(100, 30), **env):
        return cleanup.enter_context(contextlib.closing(Top(machine, arguments, size, env)))

    return start


@pytest.fixture
def repl(machine, cleanup):
    def start(code, *arguments, launcher=(), **env):
        if not launcher:
            env.update(LD_PRELOAD=machine.library(), VRAMWHY_DIR=machine.folder)
        process = DriverRepl(
            [*launcher, sys.executable, PROGRAMS / "driver_repl.py", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            cwd=machine.directory,
            env=machine.environ(PYTHONPATH=ROOT / "tests" / "sim", **env),
        )
        cleanup.enter_context(process)
        cleanup.callback(process.terminate)
        return process.do(code)

    return start


def test_without_a_terminal_it_points_to_report(machine):
    result = machine.vramwhy("top")
    assert (result.returncode, result.stdout) == (2, "")
    assert "needs a terminal" in result.stderr and "vramwhy report" in result.stderr


def test_it_follows_the_latest_run_from_before_cuda_to_its_death(machine, top, repl):
    job = repl("pass", launcher=[machine.binary, "run", "--"])
    screen = top(arguments=[])
    screen.wait_for("Waiting for a process to use CUDA", "vramwhy-runs/")
    job.do("start(); take(4096)")
    screen.wait_for(
        "1 running",
        r"GPU-51a00000 +\[█+░+·+\] 4.00 GiB of 16.0 GiB",
        "4.00 GiB in use +▒ 0 B idle cache +░ ~?400 MiB outside +· ~?11.6 GiB free",
        r"4.00 GiB +1 × cuMemAlloc\w* +\S*sim_harness.py:\d+",
    )
    job.do("fail_to_take(14000)")
    screen.wait_for("Out of memory: ", "1 running")
    job.stdin.write(b"os.kill(os.getpid(), 9)\n")
    screen.wait_for(
        "was killed by SIGKILL", "1 ended", "no recorded process is on it now", "At its end: █ 4.00 GiB"
    )


def test_gpus_are_joined_by_uuid_and_ranks_are_not_their_own_neighbours(top, repl):
    screen = top()
    screen.wait_for("Waiting")
    repl("start(1); take(1024)", SIMGPU_COUNT=2, RANK=0)
    second = repl("start(); take(2048)", SIMGPU_COUNT=2, RANK=1, CUDA_VISIBLE_DEVICES=1)
    repl("start(); take(512)", SIMGPU_COUNT=2, RANK=2)
    screen.wait_for(
        r"GPU-51a00001 .* 3.00 GiB of .*\n> rank 0 .* 1.00 GiB .*\n  rank 1 .* 2.00 GiB .*\n"
        r"GPU-51a00000 .* 512 MiB of .*\n  rank 2",
        "2.78 GiB outside +· ~?12.2 GiB free",
    )
    second.stdin.write(b"sys.exit(3)\n")
    screen.wait_for("rank 1 +exited with status 3", "GPU-51a00001 .* 1.00 GiB of", "outside: not measured")


def test_a_leak_has_a_rate_and_a_finding_and_a_sawtooth_is_steady(top, repl):
    repl("start(); take(1024); train()", RANK=0)
    repl("start(); train(leak_mib=2)", RANK=1)
    top().wait_for(r"rank 0 .* steady", r"> rank 1 .* \+[\d.]+ MiB/s", r"lost on every cycle \(rank 1\)")


@pytest.mark.parametrize("is_spooled", [False, True])
def test_the_trend_has_the_peak_from_before_it_started_and_new_chunks_are_followed(
    machine, top, repl, is_spooled
):
    settings = {"VRAMWHY_MAX_SIZE": "2MiB", **({"VRAMWHY_SPOOL": machine.directory} if is_spooled else {})}
    job = repl("start(); take(100); churn(3000); spike(8000); churn(6000)", **settings)
    assert len(list(machine.folder.glob("*.vw"))) > 3
    screen = top()
    screen.wait_for(r"█.* peak 7.91 GiB", r"> pid .* 100 MiB .*█")
    job.do("churn(3000); take(200)")
    screen.wait_for("300 MiB in use", "peak 7.91 GiB")
    job.do("take(300)")
    screen.wait_for("600 MiB in use")


def test_a_quiet_job_is_not_read_again(machine, top, repl):
    repl("start(); churn(20000); fail_to_take(20000)")
    screen = top()
    age = int(screen.wait_for(r"peak \S+ MiB in (\d+) s", "1 finding")[1])
    before = screen.bytes_read()
    screen.until(lambda: int(screen.wait_for(r"peak \S+ MiB in (\d+) s")[1]) > age + 2)
    assert screen.bytes_read() - before < sum(it.stat().st_size for it in machine.folder.iterdir()) / 10


def test_1024_ranks_can_be_scrolled(top, repl):
    repl("ranks(1024)")
    screen = top(size=(80, 24))
    screen.wait_for("1,024 ended", "^> rank 0 ")
    for keys, rank in [(f"jjk{DOWN}", 2), (END + UP, 1022), ("jjj", 1023), (HOME + "k" + "j" * 99, 99)]:
        screen.press(keys)
        screen.wait_for(f"^> rank {rank} ", f"── rank {rank}, pid", "^GPU-51a00000")
    screen.wait_for("100 MiB in use")
    screen.press(PAGE_DOWN)
    screen.wait_for(r"^> rank 10\d ")


def test_it_survives_every_size(top, repl):
    repl("start(); take(1024); fail_to_take(20000)", RANK=7)
    screen = top(size=(1, 1))
    screen.until(lambda: "…" in screen.text)
    screen.resize(80, 18)
    screen.wait_for("Out of memory")
    for size in [(1, 40), (200, 1), (2, 2), (3, 5), (10, 3), (24, 4), (37, 6), (45, 9), (60, 10), (300, 90)]:
        screen.resize(*size)
        screen.wait_for("> rank 7" if size[0] >= 10 else "…")
    screen.resize(40, 8)
    screen.wait_for("> rank 7 +1.00 GiB")
    screen.press("q")
    screen.ends()


@pytest.mark.parametrize("way", ["q", "\x1b", "\x03", signal.SIGTERM])
def test_it_quits_and_restores_the_terminal_while_a_read_hangs(machine, top, cleanup, way):
    machine.folder.mkdir()
    # A lease on the file makes `top` block in open(). The signal that asks us to release it is ignored.
    leased = cleanup.enter_context(open(machine.folder / "slow.run.json", "w"))
    fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGURG)
    fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    screen = top()
    screen.until(lambda: fcntl.fcntl(leased, fcntl.F_GETLEASE) != fcntl.F_WRLCK)
    screen.wait_for("Reading…")
    assert ENTER_SCREEN in screen.output and termios.tcgetattr(screen.slave) != screen.modes
    if isinstance(way, str):
        screen.press(way)
        screen.ends()
    else:
        screen.process.send_signal(way)
        screen.ends(-way)


def test_no_color_is_respected(top, repl):
    repl("start(); take(4096)")
    for setting, has_colour in [("", True), ("1", False)]:
        screen = top(NO_COLOR=setting)
        screen.wait_for(r"> pid \d+ +\[█+░+·+\]")
        colours = {cell.fg for row in screen.screen.buffer.values() for cell in row.values()}
        assert (colours != {"default"}) == has_colour


def test_strings_from_a_recording_cannot_control_the_terminal(top, repl):
    hostile = "\x1b]0;x\x07\x9b2J\u202e"
    repl(f"start(); exec(compile('cu.raw.cuMemAlloc_v2(out(), MIB)', {hostile!a}, 'exec'))", hostile)
    screen = top(size=(200, 30))
    screen.wait_for(r"cuMemAlloc\w* +\\u\{1b\}\]0;x")
    assert not any(piece.encode() in screen.output for piece in ["\x1b]", "\x07", "\x9b", "\u202e"])


def test_a_damaged_recording_is_not_shown_as_the_present(machine, top, repl):
    repl("start(); take(1024)")
    screen = top()
    screen.wait_for("1.00 GiB of")
    (chunk,) = machine.folder.glob("*.vw")
    with open(chunk, "r+b") as file:
        file.write(b"junk")
    screen.wait_for("cannot be followed: .* is damaged")
    assert "1.00 GiB of" not in screen.text
