"""Python frames, held against `traceback.extract_stack()` on each CPython."""

import json

import pytest
import testenv
from harness import MIB, PROGRAMS

ALLOCATE = """
import ctypes
cu, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
cu.cuInit(0), cu.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
def allocate(size):
    pointer = ctypes.c_uint64()
    assert cu.cuCtxSetCurrent(context) == cu.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(size)) == 0
    return pointer
"""
SUPPORTED = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.14t"]


def allocations(machine, moment="end"):
    listed = machine.device("--details", "--at", moment)["moments"][moment]["allocations"]
    return [each for each in listed if each["memory"] == "device"]


@pytest.mark.parametrize("version", SUPPORTED)
def test_frames_equal_pythons_own(machine, version):
    machine.run(testenv.cpython(version), PROGRAMS / "python_frames.py")
    expected = json.loads((machine.directory / "expected.json").read_text())
    recorded = {
        str(each["bytes"]): [
            [frame["file"], frame["line"], frame["function"]] for frame in each["python_stack"]
        ]
        for each in allocations(machine)
    }
    assert len(expected) > 800 and recorded == expected


@pytest.mark.parametrize("version", [*SUPPORTED, "3.8"])
def test_the_end_is_when_python_begins_to_shut_down(machine, version):
    code = f"""{ALLOCATE}
import threading
class Buffer:
    def __del__(self, free=cu.cuMemFree_v2):
        free(self.pointer)
buffer = Buffer()
buffer.pointer = allocate(4 << 20)
def churn():
    while True:
        cu.cuMemFree_v2(allocate(512))
threading.Thread(target=churn, daemon=True).start()
raise KeyError("private data")
"""
    machine.run(testenv.cpython(version), "-c", code, status=1)
    process = machine.process()
    assert process["devices"][0]["driver"]["live_bytes"] in (4 * MIB, 4 * MIB + 512)
    assert (process["end"], process["exit"]["exception"], process["exit"]["message"]) == (
        "python-shutdown",
        "KeyError",
        None,
    )


def test_an_unknown_interpreter_gives_no_frames_and_says_so(machine):
    result = machine.run(testenv.cpython("3.8"), "-c", ALLOCATE + "allocate(512)")
    (only,) = allocations(machine)
    assert only["python_stack"] == [] and only["native_stack"]
    assert "There are no Python lines" in result.stderr


def test_python_that_is_loaded_late_and_unloaded(machine):
    home = testenv.cpython("3.12").parent.parent
    program = machine.compile("embedded_python.c", "-l:libcuda.so.1")
    (library,) = (home / "lib").glob("libpython3.12.so.1*")
    machine.run(program, library, ALLOCATE + "allocate(512)", env={"PYTHONHOME": home})
    inside, after = allocations(machine, "peak")
    assert [frame["function"] for frame in inside["python_stack"]] == ["allocate", "<module>"]
    assert after["python_stack"] == []


def test_a_program_that_keeps_making_code_keeps_its_old_stacks(machine):
    code = f"""{ALLOCATE}
def early():
    return allocate(1024)
early()
for index in range(60_000):
    cu.cuMemFree_v2(eval(compile("allocate(512)", f"made-{{index}}", "eval")))
eval(compile("allocate(2048)", "late", "eval"))
"""
    machine.run(testenv.cpython("3.12"), "-c", code, env={"VRAMWHY_MAX_SIZE": "4MiB"})
    early, late = (each["python_stack"][1] for each in allocations(machine))
    assert (early["function"], late["file"]) == ("early", "late")
