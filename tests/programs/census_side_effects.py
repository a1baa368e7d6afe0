"""Runs out of memory in the scenario named by argv[1], goes on, and prints what a census could disturb."""

import builtins
import ctypes
import fcntl
import gc
import os
import pathlib
import signal
import sys
import tempfile
import threading
import time
import weakref

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

PID = os.getpid()


def touched(what):
    """Leaves a trace if any process but this one runs the program's code."""
    if os.getpid() != PID:
        open(f"ran-in-another-process-{what}", "w").close()


def overflow():
    try:
        torch.empty(1 << 40, device="cuda")
    except torch.cuda.OutOfMemoryError:
        return 1


def layers():
    return nn.Sequential(*[nn.Sequential(nn.Linear(64, 64), nn.Tanh()) for _ in range(4)]).cuda()


def thread_in_backward():
    def train():
        model = layers()
        for _ in range(300):
            model(torch.ones(8, 64, device="cuda")).sum().backward()

    thread = threading.Thread(target=train)
    thread.start()
    print(sum(overflow() for _ in range(200)))
    thread.join()
    # PyTorch aborts, traced or not, if its own thread still wants the GIL when Python shuts down.
    time.sleep(0.5)


def long_graph():
    value = torch.ones(8, device="cuda", requires_grad=True)
    for _ in range(60_000):
        value = value.sin()
    overflow()
    value.sum().backward()


def checkpointing():
    model = layers()
    model[0].register_forward_hook(lambda *_: touched("hook") or print("forward"))
    inputs = torch.ones(8, 64, device="cuda", requires_grad=True)
    outputs = [checkpoint(model, inputs, use_reentrant=reentrant) for reentrant in (True, False)]
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: touched("unpack") or x):
        outputs.append(model(inputs))
    overflow()
    sum(outputs).sum().backward()


def loader_with_workers():
    for batch in torch.utils.data.DataLoader(torch.arange(64.0), 16, num_workers=2):
        print(batch.cuda().shape, overflow())


def hooks_and_finalizers():
    class Cyclic:
        def __getattribute__(self, name):
            touched("getattribute")
            return object.__getattribute__(self, name)

    importer = builtins.__import__
    builtins.__import__ = lambda *a, **k: touched("import") or importer(*a, **k)
    os.register_at_fork(after_in_child=lambda: touched("fork"), before=lambda: print("fork"))
    signal.signal(signal.SIGCHLD, lambda *_: print("SIGCHLD"))
    gc.disable()
    cyclic = Cyclic()
    cyclic.itself, cyclic.tensor = cyclic, torch.empty(1 << 24, device="cuda")
    cyclic.folder = tempfile.TemporaryDirectory(dir=".")
    path, alive = cyclic.folder.name, weakref.ref(cyclic)
    del cyclic
    overflow()
    try:
        os.wait()
    except ChildProcessError:
        print("no child to wait for")
    (census,) = pathlib.Path(os.environ["VRAMWHY_DIR"]).glob("*.holders")
    with open(census) as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        print("the census saw the cycle" if '"edges":[{"attribute":"itself"}]' in file.read() else "")
    sys.addaudithook(lambda event, _: event == "exec" and touched("audit"))
    overflow()
    print(os.path.isdir(path), alive() is not None)


def worker_without_the_gil():
    """An extension that keeps the GIL while it waits for a thread of its own."""
    torch.empty(1, device="cuda")
    library = ctypes.CDLL(os.path.join(os.path.dirname(torch.__file__), "lib", "libtorch_cpu.so"))
    print(ctypes.PyDLL("./worker.so").overflow_on_worker(library.aoti_torch_empty_strided))


def many_and_then_fatal():
    print(sum(overflow() for _ in range(200)))
    hoard = []
    while True:
        batch = torch.empty(1 << 26, device="cuda")
        hoard.append(batch * 2)


def many_caught_in_a_thread():
    def serve(number):
        request = {number: torch.empty((32 + number) << 18, device="cuda")}
        overflow()
        return len(request)

    global weights
    weights = torch.empty(16 << 20, device="cuda")
    thread = threading.Thread(target=lambda: print(sum(map(serve, range(11)))))
    thread.start()
    thread.join()


def lock_held_by_another_thread():
    """In the census process, the audit hook wants a lock whose owner was not forked with it."""
    lock = threading.Lock()
    lock.acquire()
    sys.addaudithook(lambda event, _: event == "sys._current_frames" and lock.acquire())
    print(overflow())


globals()[sys.argv[1]]()
