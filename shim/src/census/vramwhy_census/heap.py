"""Finds the tensors that no variable of the program leads to."""

from __future__ import annotations

import types

from vramwhy_census import edges, garbage, native, objects, tensors
from vramwhy_census.output import Output
from vramwhy_census.paths import Paths, Step
from vramwhy_census.roots import Roots
from vramwhy_census.walk import Walk, is_library_code

# Freeing an object here would run the program's destructors.
_never_freed: list[object] = []


def search(walk: Walk, roots: Roots, paths: Paths, output: Output) -> None:
    walk.explore([], is_library_code, long_ones=True)
    native.enter_classes(walk.search)
    library_globals = roots.library_globals(lambda names: native.referents(walk.search, names, len(names)))
    walk.explore(library_globals, lambda value: objects.is_a(value, types.ModuleType), long_ones=True)
    unreached = walk.unreached()
    cycles = garbage.Garbage(unreached)
    _never_freed.append(unreached)
    strays = [each for each in unreached if tensors.is_tensor(each)]
    kinds: dict[str, Step] = {}
    for tensor in strays:
        if id(tensor) in walk.seen:
            continue
        if tensor not in cycles:
            holder = cycles.held_above(tensor)
            if holder is not tensor:
                walk.explore([Step(holder, None, edges.UNNAMED, "temporary")], is_library_code)
        elif cycle := cycles.cycle_above(tensor):
            name = garbage.name_of(cycle[0])
            if name not in kinds:
                kinds[name] = Step(None, None, {"unreachable": name}, "garbage")
                output.write("cycle", node=paths.number(kinds[name]), edges=garbage.way_round(cycle))
            walk.explore([Step(cycle[0], kinds[name], edges.WITHIN)], is_library_code)
    bare = [Step(each, None, edges.UNNAMED, "temporary") for each in strays if id(each) not in walk.seen]
    walk.explore(bare, lambda value: not tensors.is_tensor(value))
