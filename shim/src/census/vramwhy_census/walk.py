"""Walks from variables to tensors, breadth first."""

from __future__ import annotations

import gc
import types
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from vramwhy_census import objects, ownership
from vramwhy_census.output import Output
from vramwhy_census.paths import Step

_PATHS_PER_TENSOR = 3
# Of a container this long, only the ends are searched at first, so that a dataset cannot use up the budget.
_LONG = 50_000
_GLIMPSE = 2_000


class Walk:
    """`found` is given each tensor, storage and CUDA graph. Objects in `closed` are never entered."""

    def __init__(
        self,
        output: Output,
        found: Callable[[Step], None],
        closed: Iterable[object],
        children: Callable[[Any], list[Any]] = objects.children,
    ) -> None:
        self._output, self._found, self._children = output, found, children
        self.seen: dict[int, object] = {id(each): each for each in closed}
        self._arrivals: dict[int, int] = {}
        self._long: list[Step] = []
        self._is_leaf: dict[int, bool] = {}

    def _visit(
        self, value: object, parent: Step | None, queue: deque[Step], step: Step | None = None
    ) -> None:
        is_leaf = self._is_leaf.get(id(type(value)))
        if is_leaf is None:
            is_leaf = self._is_leaf[id(type(value))] = any(
                objects.is_a(value, base) for base in objects.HOLDS_GPU_MEMORY
            )
        if is_leaf:
            arrivals = self._arrivals[id(value)] = self._arrivals.get(id(value), 0) + 1
            if arrivals <= _PATHS_PER_TENSOR:
                step = step or Step(value, parent)
                self._found(step)
        if id(value) not in self.seen and gc.is_tracked(value):
            self.seen[id(value)] = value
            queue.append(step or Step(value, parent))

    def explore(self, roots: Iterable[Step], avoid: Callable[[Any], bool], long_ones: bool = False) -> None:
        queue: deque[Step] = deque(self._long if long_ones else ())
        for root in roots:
            if not avoid(root.value):
                self._visit(root.value, None, queue, root)
        while queue:
            step = queue.popleft()
            children = self._children(step.value)
            if len(children) > _LONG and not long_ones:
                self._long.append(step)
                children = children[:_GLIMPSE] + children[-_GLIMPSE:]
            for child in children:
                self._output.spend()
                if id(child) in self._arrivals or (id(child) not in self.seen and not avoid(child)):
                    self._visit(child, step, queue)


def is_library_code(value: Any) -> bool:
    """Through modules and their classes, every object can be reached from every other."""
    return objects.is_a(value, types.ModuleType) or (
        objects.is_a(value, type) and not ownership.is_users_class(value)
    )
