"""Allocates from every sort of frame, and writes what traceback saw for each size."""

import asyncio
import ctypes
import gc
import itertools
import json
import sys
import threading
import traceback

cu = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
cu.cuInit(0)
cu.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
sizes = itertools.count(1)
expected = {}
lock = threading.Lock()


def seen():
    """The caller's stack, innermost first, and a new allocation size that identifies it."""
    with lock:
        size = next(sizes)
    expected[size] = [[each.filename, each.lineno, each.name] for each in traceback.extract_stack()[-2::-1]]
    return ctypes.c_size_t(size)


def allocate():
    cu.cuCtxSetCurrent(context)
    assert cu.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), seen()) == 0


def generator():
    allocate()
    yield
    try:
        yield allocate()
    finally:
        allocate()


def delegating():
    yield from generator()


async def coroutine():
    await asyncio.sleep(0)
    allocate()


class Größe:
    def __init__(self):
        allocate()

    def __del__(self):
        allocate()

    @property
    def 属性(self):
        return allocate()


def recurse(depth):
    return recurse(depth - 1) if depth else allocate()


def exercise():
    list(delegating())
    next(generator())
    asyncio.run(coroutine())
    # Often enough for the interpreter to specialise these calls, and inline its own frames.
    for _ in range(40):
        _ = Größe().属性
    [allocate() for _ in range(2)]
    sorted(
        range(2),
        key=lambda _: allocate() or 0,
    )
    recurse(300)
    try:
        raise ValueError
    except ValueError:
        allocate()


def replace_code():
    """Freed code objects give their addresses to others with the same bytecode."""
    addresses = []
    for index in range(300):
        source = (
            "\n" * (index % 7 * 100) + f"def f{index}():\n" + "\n" * (index % 3 * 200) + "    allocate()\n"
        )
        names = {"allocate": allocate}
        exec(compile(source, f"made-\U0001f600-{index}.py", "exec"), names)
        names[f"f{index}"]()
        addresses.append(id(names[f"f{index}"].__code__))
        names.clear()
        if index % 20 == 0:
            gc.collect()
    assert len(set(addresses)) < len(addresses), "no address was reused"


exercise()
threads = [threading.Thread(target=exercise) for _ in range(3)]
for thread in threads:
    thread.start()
replace_code()
for thread in threads:
    thread.join()
sys.settrace(lambda *_: None)
recurse(2)
sys.settrace(None)
with open("expected.json", "w") as file:
    json.dump(expected, file)
