"""How one object refers to another. An edge is written as it stands here, as JSON."""

from __future__ import annotations

import gc
import types
from typing import Any

from vramwhy_census import objects
from vramwhy_census.objects import is_a

Edge = Any

# A step that needs no writing, as from an object to its own dictionary.
WITHIN: Edge = "within"
# A root that no variable leads to. A frame's stack of values holds it, or native code does.
UNNAMED: Edge = "unnamed"

_LONGEST_KEY = 40
# nn.Module keeps its members in these dictionaries, and shows them as attributes.
_MODULE_MEMBERS = ("_modules", "_parameters", "_buffers")


def attribute(name: str) -> Edge:
    return {"attribute": name}


def variable(frame: types.FrameType, name: str) -> Edge:
    return {"variable": {"function": frame.f_code.co_name, "name": name}}


def global_variable(module: str, name: str) -> Edge:
    return {"global": {"module": module, "name": name}}


def _literal(key: Any) -> str:
    if type(key) in (str, bytes):
        return repr(key[:_LONGEST_KEY])
    if type(key) in (bool, float, type(None)) or (type(key) is int and abs(key) < 1 << 64):
        return repr(key)
    if is_a(key, tuple) or is_a(key, list):
        return ", ".join(_literal(part) for part in gc.get_referents(key)[::-1][:4] if not is_a(part, type))
    return f"<{objects.type_name(type(key))}>"


def _of_member(name: str) -> Edge:
    if name in _MODULE_MEMBERS:
        return WITHIN
    return {"index": int(name)} if name.isascii() and name.isdigit() and len(name) < 10 else attribute(name)


def edges_from(parent: Any, is_namespace: bool) -> dict[int, Edge]:
    """The edge to each thing that `parent` refers to, by id. `is_namespace` says that a dictionary's
    keys are attributes."""
    edges: dict[int, Edge] = {}
    if is_a(parent, dict):
        for key, value in dict.items(parent):
            edges[id(key)] = "keys"
            edges[id(value)] = (
                _of_member(key) if is_namespace and type(key) is str else {"key": _literal(key)}
            )
    for base in objects.SEQUENCES:
        if is_a(parent, base):
            edges.update({id(item): {"index": index} for index, item in enumerate(base.__iter__(parent))})
    frame = parent if type(parent) is types.FrameType else objects.suspended_frame(parent)
    if frame is not None:
        edges.update({id(value): variable(frame, name) for name, value in objects.variables(frame).items()})
    elif type(parent) is types.FunctionType:
        edges.update({id(value): {"captured": name} for name, value in objects.captured(parent)})
    elif is_a(parent, type):
        edges.update({id(value): attribute(name) for name, value in objects.class_members(parent).items()})
    elif type(parent) is objects.LRU_CACHE:
        # A bounded cache lists each entry's key and then its result.
        entries = gc.get_referents(parent)
        for key, value in zip(entries, entries[1:]):
            if type(key) in (str, int, tuple):
                edges[id(value)] = {"call": _literal(key)}
    elif type(parent) not in (dict, types.TracebackType):
        edges.update(_member_edges(parent))
    return edges


def _member_edges(parent: object) -> dict[int, Edge]:
    edges = {}
    for cls in objects.bases(type(parent)):
        for name, descriptor in objects.class_members(cls).items():
            if type(descriptor) is types.MemberDescriptorType:
                try:
                    edges[id(descriptor.__get__(parent))] = attribute(name)
                except AttributeError:
                    pass
    own = objects.attributes(parent)
    return {**edges, **(edges_from(own, is_namespace=True) if own else {}), id(own): WITHIN}
