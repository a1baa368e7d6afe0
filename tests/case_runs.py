"""The entries of every expected.json under cases/, and how one is recorded."""

import json
import shutil

from harness import ROOT

CASES = {
    case["name"]: (listing.parent, case)
    for listing in sorted((ROOT / "tests" / "cases").rglob("expected.json"))
    for case in json.loads(listing.read_text())
}


def packages_of(case):
    return case.get("packages", "torch-2.11")


def prepare(machine, name):
    """Copies the case's folder to the machine, and builds what it needs."""
    folder, case = CASES[name]
    for source in filter(lambda path: path.is_file(), folder.iterdir()):
        shutil.copy(source, machine.directory)
    if "build" in case:
        machine.call(*case["build"], check=True, packages=packages_of(case))


def record(machine, name, *options, **how):
    prepare(machine, name)
    return trace(machine, name, *options, **how)


def trace(machine, name, *options, packages=None, command=None, **settings):
    """Runs a prepared case traced. `options` go to `vramwhy run`, and `settings` into the environment."""
    case = CASES[name][1]
    command, env = command or case["command"], {**case.get("env", {}), **settings}
    how = {"packages": packages or packages_of(case), "env": env}
    return machine.vramwhy("run", "-o", machine.folder, *options, "--", *command, **how)


def program_of(machine, case):
    """The machine's copy of the case's Python program."""
    (program,) = (word for word in case["command"] if word.endswith(".py"))
    return machine.directory / program
