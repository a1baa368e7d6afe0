"""Leaks until the card is full, under names that would be markup or commands if they were not escaped."""

import os
import sys
import time

MARKUP = "</script><img src=x onerror=console.log(1)>\"'&amp;"
CONTROLS = "\x1b[2J\x1b]0;x\x07\x9b2J\u202e\u2066\u200f\r\n"
SOURCE = f"""
def make():
    return torch.empty(1 << 27, dtype=torch.uint8, device="cuda")  # <b>\x1b[5m\x9b\u202e{"語" * 40}

def leak(kept, key):
    for _ in range(200):
        kept[key].append(make())
"""

# The first file is real, so that its line is quoted. It must be older than the process, which starts again.
real = os.path.abspath("<i>\x1b[2J\x9b\u202e'\".py")
if not os.path.exists(real):
    with open(real, "w") as file:
        file.write(SOURCE)
    time.sleep(0.1)
    os.execv(sys.executable, ["python", *sys.argv])
import torch  # noqa: E402, F401

exec(compile(SOURCE, real, "exec"))
leak = globals()["leak"]
names = {"co_name": "<u>\x1b[7m\x9b\u202e", "co_varnames": (MARKUP + CONTROLS, "key", "_")}
leak.__code__ = leak.__code__.replace(co_filename=os.fsdecode(b"<q>\xff") + "名" * 45 + ".py", **names)
KEY = "<s>`\x1b[8m\x9b\u202e\udcff"
leak({KEY: []}, KEY)
