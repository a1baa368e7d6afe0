"""Walks from variables to tensors, breadth first, and writes the paths that it took."""

from __future__ import annotations

import gc
import types
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from vramwhy_census import objects
from vramwhy_census.output import Output

_PATHS_PER_TENSOR = 3
# Of a container this long, only the ends are searched at first, so that a dataset cannot use up the budget.
_LONG = 50_000
_GLIMPSE = 2_000


class Step:
    """One object, and how it was reached. A root has a label and a sort of its own."""

    __slots__ = ("value", "parent", "label", "root", "number", "labels")

    def __init__(
        self, value: object, parent: Step | None, label: str | None = None, root: str | None = None
    ) -> None:
        self.value, self.parent, self.label, self.root = value, parent, label, root
        self.number: int | None = None
        self.labels: dict[int, str] | None = None

    def lineage(self) -> list[Step]:
        steps = [self]
        while (parent := steps[-1].parent) is not None:
            steps.append(parent)
        return steps

    def label_of(self, child: object) -> str:
        if self.labels is None:
            parent = self.parent
            is_namespace = parent is not None and self.label is None and parent.label_of(self.value) == ""
            is_cache = parent is not None and objects.sort_of(parent.value) == "cache"
            self.labels = objects.edge_labels(self.value, is_namespace and not is_cache)
        return self.labels.get(id(child), "")


class Walk:
    """`found` is given each tensor and storage. Objects in `closed` are never entered."""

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
        self._holds_memory = (objects.torch._C.TensorBase, objects.torch._C.StorageBase)
        self._is_leaf: dict[int, bool] = {}

    def _visit(
        self, value: object, parent: Step | None, queue: deque[Step], step: Step | None = None
    ) -> None:
        is_leaf = self._is_leaf.get(id(type(value)))
        if is_leaf is None:
            is_leaf = self._is_leaf[id(type(value))] = any(
                objects.is_a(value, base) for base in self._holds_memory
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
        objects.is_a(value, type) and not objects.is_users_class(value)
    )


class Paths:
    """Writes each step once, when a path first needs it."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self.steps: list[Step] = []

    def number(self, last: Step) -> int:
        for step in reversed(last.lineage()) if last.number is None else ():
            if step.number is None:
                step.number = len(self.steps)
                self.steps.append(step)
                parent = step.parent
                length, limit = objects.length_and_limit(step.value)
                self._output.write(
                    "node",
                    parent=parent and parent.number,
                    label=parent.label_of(step.value) if parent and step.label is None else step.label,
                    root=step.root,
                    sort=objects.sort_of(step.value),
                    type=objects.type_name(type(step.value)),
                    length=length,
                    limit=limit,
                )
        assert last.number is not None
        return last.number
