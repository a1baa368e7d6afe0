"""Runs Python programs in forks of a process that has imported their libraries and not yet started CUDA.

Each line of input is a request, in JSON. Each is answered with the program's exit status.
"""

import ast
import gc
import json
import os
import runpy
import signal
import sys
import threading
import traceback
from pathlib import Path

import torch
import torch._dynamo  # The first optimizer imports this, which takes a second.

LIBRARIES = {"torch", "transformers", "lightning", "peft", "trl", "diffusers", "datasets", "accelerate"}


def import_libraries(program):
    for node in ast.parse(program.read_text()).body:
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules = [node.module]
        else:
            continue
        if all(module.partition(".")[0] in LIBRARIES for module in modules):
            exec(ast.unparse(node), {})


def run(request):
    signal.alarm(request["timeout"])
    output = os.open(request["output"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    # PyTorch read this variable when it was imported.
    if conf := os.environ.get("PYTORCH_CUDA_ALLOC_CONF"):
        torch._C._accelerator_setAllocatorSettings(conf)
    sys.argv, sys.path[0] = request["argv"], request["cwd"]
    try:
        runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")
        status = 0
    except SystemExit as exit:
        status = exit.code or 0
        if not isinstance(status, int):
            print(status, file=sys.stderr)
            status = 1
    except BaseException:
        traceback.print_exc()
        status = 1
    threading._shutdown()
    sys.stdout.flush()
    sys.stderr.flush()
    return status


# Libraries may print as they are imported, so the answers get a descriptor of their own.
answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
for line in sys.stdin:
    request = json.loads(line)
    import_libraries(Path(request["cwd"], request["argv"][0]))
    assert not torch.cuda.is_initialized(), "an import started CUDA, which a fork cannot then use"
    # A collection in the fork would copy every page that the imports filled.
    gc.freeze()
    sys.stdout.flush()
    pid = os.fork()
    if pid == 0:
        status = 70
        try:
            answers.close()
            status = run(request)
        finally:
            os._exit(status)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), file=answers, flush=True)
