"""Runs a case again, untraced, with some advice applied."""

import ast
import json
import re
import subprocess
from dataclasses import dataclass

import testenv
from case_runs import packages_of
from harness import PROGRAMS

TIMEOUT = 300
# The C cases print the driver's code for it, which is 2.
OUT_OF_MEMORY = re.compile(r"out of memory|MemoryError|ALLOC_FAILED|(error|returned|failed with) 2\b")


@dataclass
class Rerun:
    status: int
    output: str

    @property
    def ran_out(self):
        return bool(OUT_OF_MEMORY.search(self.output))


class Reruns:
    """Most of a run is its imports, so Python programs are forks of one server for each set of packages."""

    def __init__(self, directory):
        self.directory, self.servers = directory, {}

    def run(self, machine, case, command, settings):
        """`machine` must have the case's files, and no other run may have used its card."""
        packages, settings = packages_of(case), {**case.get("env", {}), **settings}
        if not can_be_forked(machine, command, settings):
            result = machine.call(*command, packages=packages, env=settings, timeout=TIMEOUT)
            return Rerun(result.returncode, result.stdout + result.stderr)
        output = machine.directory / "output.txt"
        request = {
            "argv": command[1:],
            "cwd": str(machine.directory),
            "env": machine.environ(packages, **settings),
            "output": str(output),
            "timeout": TIMEOUT,
        }
        server = self.server(packages)
        print(json.dumps(request), file=server.stdin, flush=True)
        status = server.stdout.readline()
        assert status, f"the fork server died: {(self.directory / packages / 'log.txt').read_text()}"
        return Rerun(int(status), output.read_text(errors="replace"))

    def server(self, packages):
        if packages not in self.servers or self.servers[packages].poll() is not None:
            home = self.directory / packages
            env = {**testenv.environ(packages, home), "XDG_CACHE_HOME": str(home)}
            # Some libraries ask whether there is a GPU as they are imported, after which no fork can use it.
            env["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            with open(home / "log.txt", "w") as log:
                command = ["python", PROGRAMS / "fork_server.py"]
                self.servers[packages] = subprocess.Popen(command, env=env, cwd=home, stderr=log, **pipes)
        return self.servers[packages]

    def close(self):
        for server in self.servers.values():
            server.communicate()


def can_be_forked(machine, command, settings):
    """False if it is not a Python script, or has a setting that a library reads when it is imported."""
    if command[0] != "python" or not command[1].endswith(".py"):
        return False
    early = re.compile(r"^(TORCH|HF_|PYTHON|PYTORCH_(?!CUDA_ALLOC_CONF)|.*backend:)")
    if any(early.match(f"{name}={value}") for name, value in settings.items()):
        return False
    return not re.search(
        r"environ(\[.*\] =|\.setdefault|\.update)", (machine.directory / command[1]).read_text()
    )


def empty_cache_before(source, line):
    """`source`, changed to call torch.cuda.empty_cache() each time it is about to run that line."""
    call = ast.parse("__import__('torch').cuda.empty_cache()").body[0]
    tree = ast.parse(source)

    def covers(node):
        return node.lineno <= line <= node.end_lineno

    blocks = [
        block
        for node in ast.walk(tree)
        for field in ("body", "orelse", "finalbody")
        if isinstance(block := getattr(node, field, None), list) and any(map(covers, block))
    ]
    # The walk is breadth first, so the last block is the innermost.
    statement = next(filter(covers, blocks[-1]))
    blocks[-1].insert(blocks[-1].index(statement), call)
    # A loop's header, a comprehension and a lambda run many times for one statement.
    if isinstance(statement, (ast.For, ast.While)):
        statement.body.append(call)
    for node in list(ast.walk(statement)):
        if isinstance(node, (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)) and covers(node):
            node.generators[-1].ifs.append(ast.UnaryOp(ast.Not(), call.value))
        elif isinstance(node, ast.Lambda) and covers(node):
            node.body = ast.BoolOp(ast.Or(), [call.value, node.body])
    return ast.unparse(tree)
