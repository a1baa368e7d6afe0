"""The paths from variables to tensors, and how they are written."""

from __future__ import annotations

from vramwhy_census import edges, objects, tensors
from vramwhy_census.edges import Edge
from vramwhy_census.output import Output


class PathNode:
    """One object, and how it was reached. A root has an edge and a sort of its own, and a running
    function's variable has the number of its thread."""

    __slots__ = ("value", "parent", "edge", "root", "thread", "number", "edges")

    def __init__(
        self,
        value: object,
        parent: PathNode | None,
        edge: Edge = None,
        root: str | None = None,
        thread: int | None = None,
    ) -> None:
        self.value, self.parent, self.edge, self.root, self.thread = value, parent, edge, root, thread
        self.number: int | None = None
        self.edges: dict[int, Edge] | None = None

    def to_root(self) -> list[PathNode]:
        steps = [self]
        while (parent := steps[-1].parent) is not None:
            steps.append(parent)
        return steps

    def edge_to(self, child: object) -> Edge:
        if self.edges is None:
            parent = self.parent
            is_namespace = parent is not None and self.edge is None and self.incoming_edge() == edges.WITHIN
            is_store = parent is not None and objects.category_of(parent.value) in ("cache", "thread_local")
            self.edges = edges.edges_from(self.value, is_namespace and not is_store)
        return self.edges.get(id(child), edges.WITHIN)

    def incoming_edge(self) -> Edge:
        """The edge that leads here."""
        return self.parent.edge_to(self.value) if self.parent and self.edge is None else self.edge


def _state(value: object, sort: str) -> dict[str, object]:
    if sort == "module":
        members = objects.attributes(value)
        flags = {"training": "training", "checkpointing": "gradient_checkpointing"}
        return {"module": {"address": id(value), **{key: members.get(flags[key]) is True for key in flags}}}
    if tensors.is_parameter(value):
        return {"parameter": {"requires_grad": tensors.field(value, "requires_grad")}}
    return {}


class Paths:
    """Writes each step once, when a path first needs it."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self.steps: list[PathNode] = []

    def number(self, last: PathNode) -> int:
        for step in reversed(last.to_root()) if last.number is None else ():
            if step.number is None:
                step.number = len(self.steps)
                self.steps.append(step)
                length, limit = objects.length_and_limit(step.value)
                sort = objects.category_of(step.value)
                fields = {
                    "parent": step.parent and step.parent.number,
                    "edge": step.incoming_edge(),
                    "root": step.root,
                    "thread": step.thread,
                    "sort": sort,
                    "type": objects.type_name(type(step.value)),
                    "length": length,
                    "limit": limit,
                    **_state(step.value, sort),
                }
                self._output.write("node", **{key: each for key, each in fields.items() if each is not None})
        assert last.number is not None
        return last.number
