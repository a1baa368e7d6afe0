"""What a command prints when it has a terminal, and what all printed text must keep to."""

import contextlib
import fcntl
import os
import re
import select
import struct
import subprocess
import termios

from wcwidth import wcswidth

CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")
PATIENCE_SECONDS = 120


def check_text(text):
    assert not CONTROLS.search(text) and max(map(wcswidth, text.splitlines())) <= 80, text


def on_terminal(machine, *arguments, stream="stdout", until=None, **env):
    """Only `stream` is the terminal. Once `until` has been printed, this presses q."""
    master, slave = os.openpty()
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
    streams = {"stdin": slave, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, stream: slave}
    process = subprocess.Popen(
        [machine.binary, *arguments],
        cwd=machine.directory,
        env=machine.environ(**{"NO_COLOR": "", "TERM": "xterm", **env}),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        **streams,
    )
    os.close(slave)
    output = b""
    with process, contextlib.ExitStack() as cleanup, contextlib.suppress(OSError):
        cleanup.callback(os.close, master)
        while True:
            assert select.select([master], [], [], PATIENCE_SECONDS)[0], output
            output += os.read(master, 1 << 16)
            if until and until in output:
                os.write(master, b"q")
                until = None
    return output.decode().replace("\r\n", "\n")
