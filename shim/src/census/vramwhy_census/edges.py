"""How one object refers to another. An edge is written as it stands here, as JSON."""

from __future__ import annotations

import functools
import gc
import types
from collections.abc import Iterable
from typing import Any

from vramwhy_census import native, objects
from vramwhy_census.objects import is_a

Edge = Any

# An edge that is not shown, as from an object to its own dictionary.
WITHIN: Edge = "within"
# A root that no variable leads to. A frame's stack of values holds it, or native code does.
UNNAMED: Edge = "unnamed"

_LONGEST_KEY = 40
# A key is masked before it is cut, since half a secret is harder to recognise.
_MASKED_PART = 1000
# A container this long is not read whole, since it may be a dataset with one tensor in it.
_LONG = 10_000
# nn.Module keeps its members in these dictionaries, and shows them as attributes.
_MODULE_MEMBERS = ("_modules", "_parameters", "_buffers")


def attribute(name: str) -> Edge:
    return {"attribute": name}


def variable(frame: types.FrameType, name: str) -> Edge:
    return {"variable": {"function": frame.f_code.co_name, "name": name}}


def global_variable(module: str, name: str) -> Edge:
    return {"global": {"module": module, "name": name}}


@functools.cache
def masked(text: str) -> str:
    return native.mask(text.encode(errors="backslashreplace")).decode(errors="replace")


def _after_name(name: object, value: object) -> object:
    """A cache's key has each keyword argument just after its name, which may show it to be a secret."""
    if type(name) is not str or type(value) is not str or not name.isidentifier():
        return value
    name = name[:_LONGEST_KEY]
    return "***" if masked(f"{name}={value[:_MASKED_PART]}") == f"{name}=***" else value


def _literal(key: Any) -> str:
    if type(key) is str:
        return repr(masked(key[:_MASKED_PART])[:_LONGEST_KEY])
    if type(key) is bytes:
        return repr(native.mask(key[:_MASKED_PART])[:_LONGEST_KEY])
    if type(key) in (bool, float, type(None)) or (type(key) is int and abs(key) < 1 << 64):
        return repr(key)
    if is_a(key, tuple) or is_a(key, list):
        parts = [part for part in gc.get_referents(key)[::-1][:4] if not is_a(part, type)]
        return ", ".join(_literal(_after_name(name, part)) for name, part in zip([None, *parts], parts))
    return f"<{objects.type_name(type(key))}>"


def _of_member(name: str) -> Edge:
    if name in _MODULE_MEMBERS:
        return WITHIN
    if name.isascii() and name.isdigit() and len(name) < 10:
        return {"index": int(name)}
    return attribute(masked(name))


def _entries(container: Any, base: Any) -> Iterable[tuple[Any, Any]]:
    if base in (dict, list, tuple) and base.__len__(container) > _LONG:
        return native.entries(container)
    return dict.items(container) if base is dict else enumerate(base.__iter__(container))


def edges_from(parent: Any, is_namespace: bool) -> dict[int, Edge]:
    """The edge to each thing that `parent` refers to, by id. `is_namespace` says that a dictionary's
    keys are attributes."""
    edges: dict[int, Edge] = {}
    if is_a(parent, dict):
        for key, value in _entries(parent, dict):
            edges[id(key)] = "keys"
            edges[id(value)] = (
                _of_member(key) if is_namespace and type(key) is str else {"key": _literal(key)}
            )
    for base in objects.SEQUENCES:
        if is_a(parent, base):
            edges.update({id(item): {"index": index} for index, item in _entries(parent, base)})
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
