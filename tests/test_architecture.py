"""No import cycle joins a crate's top-level modules, or the child modules of any one folder.

This reads paths from the source text. Unit tests may import what they like, and a child may use an item
that its folder's own mod.rs defines.
"""

import re
from collections import defaultdict

import pytest
from harness import ROOT

COMMENT_OR_LITERAL = re.compile(r'//.*|r#"(?s:.*?)"#|"(?:\\[\s\S]|[^"\\])*"|\'\\?"\'')
UNIT_TESTS = re.compile(r"^#\[cfg\(test\)\]\nmod \w+ \{.*?^\}", re.MULTILINE | re.DOTALL)
INNERMOST_GROUP = re.compile(r"\b((?:\w+::)+)\{([^{}]*)\}")
PATH = re.compile(r"\b(?:\w+::)+(?:\w+|\*)")
USE = re.compile(r"\buse ([^;]+);")
PUBLIC_ITEM = re.compile(r"^pub\S* (?:(?:const|unsafe|static|struct|enum|trait|type|fn) )+(\w+)", re.M)


def expand_groups(code):
    """Turns `a::{b, c::{d, e}}` into `a::b, a::c::d, a::c::e`."""

    def expand(group):
        prefix, members = group.groups()
        return ", ".join(prefix + member.strip() for member in members.split(",") if member.strip())

    while INNERMOST_GROUP.search(code):
        code = INNERMOST_GROUP.sub(expand, code)
    return code


def read_modules(source):
    """The code of each module, by its path: ("model", "job") for model/job.rs, and () for lib.rs."""
    modules = {}
    for file in sorted(source.rglob("*.rs")):
        module = file.relative_to(source).with_suffix("").parts
        if module[-1] in ("lib", "mod"):
            module = module[:-1]
        if "tests" not in module:
            code = COMMENT_OR_LITERAL.sub("", file.read_text())
            modules[module] = expand_groups(UNIT_TESTS.sub("", code))
    return modules


def absolute(path, module):
    """`path`, which is written in `module`, as seen from the crate's root."""
    names = path.split("::")
    if names[0] == "crate":
        return tuple(names[1:])
    while names and names[0] == "super":
        names = names[1:]
        module = module[:-1]
    return (*module, *(name for name in names if name != "self"))


def children_by_name(folder, modules):
    """The child that each name in `folder` stands for: the child itself, or an item imported from it."""
    children = {module[-1]: module[-1] for module in modules if module and module[:-1] == folder}
    names = dict(children)
    for imported in ",".join(USE.findall(modules[folder])).split(","):
        path, _, alias = imported.strip().partition(" as ")
        target = absolute(path, folder)
        child = target[: len(folder) + 1]
        if child[:-1] != folder or child[-1] not in children:
            continue
        if target[-1] == "*":
            items = PUBLIC_ITEM.findall(modules[target[:-1]])
        else:
            items = [alias or target[-1]]
        names.update(dict.fromkeys(items, child[-1]))
    return names


def imports_among_children(folder, modules):
    """For each child of `folder`, the siblings that it or any module inside it imports."""
    names = children_by_name(folder, modules)
    depth = len(folder)
    imports = defaultdict(set)
    for module, code in modules.items():
        if module == folder or module[:depth] != folder:
            continue
        for path in PATH.findall(code):
            target = absolute(path, module)
            if target[:depth] == folder and len(target) > depth and target[depth] in names:
                imports[module[depth]].add(names[target[depth]])
    return {child: siblings - {child} for child, siblings in imports.items()}


def shortest_cycle(start, imports):
    """The modules on the shortest way from `start` back to itself, or None."""
    routes = [[start]]
    seen = set()
    for route in routes:
        for imported in sorted(imports.get(route[-1], set()) - seen):
            if imported == start:
                return route
            seen.add(imported)
            routes.append([*route, imported])
    return None


def find_cycles(source):
    """A cycle through each module that is on one, such as "crate::model: job -> ranks -> job"."""
    modules = read_modules(source)
    cycles = set()
    for folder in modules:
        imports = imports_among_children(folder, modules)
        for child in imports:
            if cycle := shortest_cycle(child, imports):
                first = cycle.index(min(cycle))
                route = " -> ".join(cycle[first:] + cycle[: first + 1])
                cycles.add(f"{'::'.join(['crate', *folder])}: {route}")
    return sorted(cycles)


@pytest.mark.parametrize("source", ["src", "shim/src", "shim/format/src"])
def test_there_is_no_import_cycle(source):
    cycles = find_cycles(ROOT / source)
    assert not cycles, "\n".join(cycles)


ACYCLIC_CRATE = {
    "lib.rs": "mod cli; mod model; mod trace;",
    "cli.rs": "use crate::model::Job;",
    "trace.rs": "",
    "model/mod.rs": "pub use event::*; pub use job::{Job, load as load_job}; pub struct Options;",
    "model/job.rs": "use super::{Event, Options}; use crate::trace::Chunk;",
    "model/event.rs": "pub struct Event;\n",
}
IN_MODEL = ["crate::model: event -> job -> event"]


@pytest.mark.parametrize(
    "file, planted, cycles",
    [
        ("trace.rs", "fn f() { crate::model::load_job() }", ["crate: model -> trace -> model"]),
        (
            "trace.rs",
            "use crate::{\n    cli::{self, main},\n};",
            ["crate: cli -> model -> trace -> cli"],
        ),
        ("model/event.rs", "use super::job::Job;", IN_MODEL),
        ("model/event.rs", "use super::Job;", IN_MODEL),
        ("model/event.rs", "use crate::model::{Options, load_job};", IN_MODEL),
        ("model/event/decode.rs", "use super::super::Job;", IN_MODEL),
        ("model/event.rs", "use super::Options;", []),
        ("model/event.rs", '/// See [`super::Job`].\nconst NAME: &str = "super::Job";', []),
        ("model/event.rs", "#[cfg(test)]\nmod tests {\n    use crate::model::Job;\n}", []),
    ],
)
def test_a_planted_cycle_is_found(tmp_path, file, planted, cycles):
    files = {**ACYCLIC_CRATE, file: ACYCLIC_CRATE.get(file, "") + planted}
    for name, code in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(code)
    assert find_cycles(tmp_path) == cycles
