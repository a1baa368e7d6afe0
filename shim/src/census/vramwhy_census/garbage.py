"""Tells uncollected cycles from temporaries, among the objects that no walk reached.

It counts references as the collector does. The collector cannot be asked, since it runs finalizers.
"""

from __future__ import annotations

import gc
import sys
import types

from vramwhy_census import objects, user_code
from vramwhy_census.edges import Edge
from vramwhy_census.paths import PathNode


class Garbage:
    """`unreached` must be the only place where the census still refers to those objects."""

    def __init__(self, unreached: list[object]) -> None:
        # An object that only this list refers to shows what the counting itself adds.
        unreached.append([])
        counts = [sys.getrefcount(each) for each in unreached]
        outside = {id(each): count - counts[-1] for each, count in zip(unreached, counts)}
        self._objects = {id(each): each for each in unreached}
        self._referrers: dict[int, list[int]] = {}
        for each in unreached:
            for child in map(id, gc.get_referents(each)):
                if child in outside:
                    outside[child] -= 1
                    self._referrers.setdefault(child, []).append(id(each))
        # What has more references than these objects explain is held by native code or by a frame's stack.
        self._held = {key: self._objects.pop(key) for key, count in outside.items() if count > 0}
        held = list(self._held.values())
        while held:
            held += [
                self._objects.pop(id(child))
                for child in gc.get_referents(held.pop())
                if id(child) in self._objects
            ]

    def __contains__(self, value: object) -> bool:
        return id(value) in self._objects

    def held_above(self, value: object) -> object:
        """The nearest object that keeps `value` and is held from outside, as a list being built is."""
        ancestors = [id(value)]
        met = set(ancestors)
        for key in ancestors:
            if key in self._held and key != id(value):
                return self._held[key]
            ancestors += [each for each in self._referrers.get(key, ()) if each not in met]
            met.update(self._referrers.get(key, ()))
        return value

    def cycle_above(self, value: object) -> list[object]:
        """The nearest cycle that keeps `value`, in the order that its members refer to each other."""
        ancestors = [id(value)]
        met = set(ancestors)
        for key in ancestors:
            if cycle := self._cycle_through(key):
                members = [self._objects[each] for each in cycle]
                first = _best_to_name(members)
                return members[first:] + members[:first]
            ancestors += [each for each in self._referrers.get(key, ()) if each not in met]
            met.update(self._referrers.get(key, ()))
        return []

    def _cycle_through(self, start: int) -> list[int]:
        refers_to = {start: start}
        queue = [start]
        for key in queue:
            for referrer in self._referrers.get(key, ()):
                if referrer == start:
                    cycle = [start]
                    while key != start:
                        cycle.append(key)
                        key = refers_to[key]
                    return cycle
                if referrer not in refers_to:
                    refers_to[referrer] = key
                    queue.append(referrer)
        return []


def _best_to_name(members: list[object]) -> int:
    def rank(index: int) -> int:
        kind = type(members[index])
        if objects.category_of(members[index]) == "ctx" or user_code.is_users_class(kind):
            return 0
        return 2 if kind in (dict, list, tuple, types.CellType) else 1

    return min(range(len(members)), key=rank)


def cycle_edges(cycle: list[object]) -> list[Edge]:
    path_node = PathNode(cycle[0], None)
    way = []
    for following in [*cycle[1:], cycle[0]]:
        # A function names what it has captured, so its tuple of cells is passed over.
        is_cells = type(path_node.value) is types.FunctionType and following is path_node.value.__closure__
        if not is_cells and type(following) is not types.CellType:
            way.append(path_node.edge_to(following))
            path_node = PathNode(following, path_node)
    return way


def name_of(value: object) -> str:
    if type(value) is types.FunctionType:
        return f"closure {value.__name__}"
    if type(value) is types.FrameType:
        return f"frame of {value.f_code.co_name}()"
    return str(objects.type_name(type(value)))
