"""Runs a test's body in a fresh process on the simulated GPU, and gives it the driver through ctypes."""

import ctypes
import functools
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

import testenv  # noqa: E402

MIB = 1 << 20
CONTEXT = 400 * MIB
INVALID_VALUE, OUT_OF_MEMORY = 1, 2
CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED = 900, 901


def simulated(environment=None, **settings):
    """The libraries read their settings once, so each test needs a process of its own."""

    def decorate(body):
        def test(tmp_path):
            code = f"import {body.__module__} as tests; tests.{body.__name__}.body()"
            env = {**testenv.environ(environment, tmp_path), **settings, "PYTHONPATH": str(HERE)}
            python = "python" if environment else sys.executable
            subprocess.run([python, "-c", code], env=env, cwd=tmp_path, check=True, timeout=300)

        test.body = body
        return test

    return decorate


class Books(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_uint64)
        for name in "plain pool vmm array graph managed pinned borrowed".split()
        + "pool_reserved graph_reserved context code charged".split()
    ]


class Library:
    """Integers are passed as 64-bit words. Calls must succeed, except through `status`."""

    def __init__(self, soname):
        self.soname = soname

    @functools.cached_property
    def raw(self):
        return ctypes.CDLL(self.soname)

    def status(self, name, *arguments):
        words = [ctypes.c_uint64(value) if isinstance(value, int) else value for value in arguments]
        return self.raw[name](*words)

    def __call__(self, name, *arguments):
        status = self.status(name, *arguments)
        assert status == 0, f"{name} gave {status}"

    def make(self, name, *arguments):
        """What the call stores through its first argument."""
        result = out()
        self(name, result, *arguments)
        return result[0]

    def ask(self, name, *arguments):
        """What the call stores through its last argument."""
        result = out()
        self(name, *arguments, result)
        return result[0]


cu = Library("libcuda.so.1")


def out():
    return words(0)


def words(*values):
    return (ctypes.c_uint64 * len(values))(*values)


def placement(on_host=False):
    """CUmemAllocationProp or CUmemPoolProps, for device 0 or the host."""
    return (ctypes.c_uint32 * 22)(1, 0, 2 if on_host else 1)


def start(device=0):
    cu("cuInit", 0)
    cu("cuCtxSetCurrent", cu.make("cuDevicePrimaryCtxRetain", device))


def books(device=0):
    result = Books()
    cu("simgpu_books", device, ctypes.byref(result))
    return result


def charged():
    """MiB of device 0 that this process uses, beyond one context."""
    return (books().charged - CONTEXT) / MIB


def in_child(action):
    """Forks, and returns once the child has run `action` and fallen asleep."""
    ready, signal_ready = os.pipe()
    until_parent_ends, _held_open = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            os.close(_held_open)
            action()
            os.write(signal_ready, b"!")
            os.read(until_parent_ends, 1)
        finally:
            os._exit(1)
    os.close(signal_ready)
    assert os.read(ready, 1) == b"!", "the child failed"
    return pid
