"""Looks at the program's objects without running any of its code.

Only `type()`, `gc.get_referents` and the descriptors of built-in types are used. Even `isinstance`
and `getattr` can reach a property or a metaclass of the program's.
"""

from __future__ import annotations

import collections
import functools
import gc
import sys
import types
from collections.abc import Mapping
from typing import Any

_LONGEST_KEY = 40
_LRU_CACHE: Any = type(functools.lru_cache(len))
_SEQUENCES: tuple[Any, ...] = (list, tuple, collections.deque, set, frozenset)
# nn.Module keeps its members in these dictionaries, and shows them as attributes.
_MODULE_MEMBERS = ("_modules", "_parameters", "_buffers")

torch: Any = sys.modules.get("torch")
_mro = type.__dict__["__mro__"].__get__
_class_members = type.__dict__["__dict__"].__get__
type_name = type.__dict__["__name__"].__get__


def is_a(value: object, base: type) -> bool:
    return type.__subclasscheck__(base, type(value))


def is_users_file(path: object) -> bool:
    foreign = ("/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3", "<frozen ")
    return type(path) is str and not any(part in path for part in foreign)


_users_classes: dict[int, bool] = {}


def is_users_class(cls: type) -> bool:
    if id(cls) not in _users_classes:
        _users_classes[id(cls)] = _is_from_users_module(cls)
    return _users_classes[id(cls)]


def _is_from_users_module(cls: type) -> bool:
    name = _class_members(cls).get("__module__")
    module = sys.modules.get(name) if type(name) is str else None
    return name == "__main__" or (module is not None and is_users_file(attributes(module).get("__file__")))


def attributes(value: object) -> dict[str, Any]:
    """The instance dictionary itself, or an empty one."""
    for cls in _mro(type(value)):
        descriptor = _class_members(cls).get("__dict__")
        if type(descriptor) in (types.GetSetDescriptorType, types.MemberDescriptorType):
            found = descriptor.__get__(value)
            return found if is_a(found, dict) else {}
    return {}


def members_if_users_own(value: Any) -> Mapping[str, Any]:
    """The attributes of a class, or an instance, that inherits nothing from any library."""
    cls = value if is_a(value, type) else type(value)
    if cls is object or not all(base is object or is_users_class(base) for base in _mro(cls)):
        return {}
    members: Mapping[str, Any] = _class_members(cls) if value is cls else attributes(value)
    return members if all(type(name) is str for name in members) else {}


def variables(frame: types.FrameType) -> dict[str, Any]:
    """A function's local variables. Those of a module are its globals, and are left out."""
    is_function = frame.f_code.co_flags & 1
    return dict(frame.f_locals) if is_function else {}


def sort_of(value: object) -> str:
    for sort, bases in (
        ("module", (torch.nn.Module,)),
        ("optimizer", (torch.optim.Optimizer,)),
        ("exception", (BaseException, types.TracebackType)),
        ("cache", (_LRU_CACHE,)),
        ("mapping", (dict,)),
        ("sequence", _SEQUENCES),
    ):
        if any(is_a(value, base) for base in bases):
            return sort
    return "other"


def length_and_limit(value: Any) -> tuple[int | None, int | None]:
    if type(value) is _LRU_CACHE:
        info = _LRU_CACHE.cache_info(value)
        return info.currsize, info.maxsize
    for base in (dict, *_SEQUENCES):
        if is_a(value, base):
            return base.__len__(value), base.maxlen.__get__(value) if base is collections.deque else None
    return None, None


def _key(key: Any) -> str:
    if type(key) in (str, bytes):
        return repr(key[:_LONGEST_KEY])
    if type(key) in (bool, float, type(None)) or (type(key) is int and abs(key) < 1 << 64):
        return repr(key)
    if is_a(key, tuple) or is_a(key, list):
        return ", ".join(_key(part) for part in gc.get_referents(key)[::-1][:4] if not is_a(part, type))
    return f"<{type_name(type(key))}>"


def edge_labels(parent: Any, is_namespace: bool) -> dict[int, str]:
    """What Python code would write to get from `parent` to each thing that it refers to, by id.

    `is_namespace` says that a dictionary's keys are attributes. An empty label is a step that
    needs no writing, as from an object to its own dictionary.
    """
    labels: dict[int, str] = {}
    if is_a(parent, dict):
        for key, value in dict.items(parent):
            labels[id(key)] = ".keys()"
            if not is_namespace or type(key) is not str:
                labels[id(value)] = f"[{_key(key)}]"
            else:
                labels[id(value)] = (
                    "" if key in _MODULE_MEMBERS else f"[{key}]" if key.isdigit() else f".{key}"
                )
    for base in _SEQUENCES:
        if is_a(parent, base):
            labels.update({id(item): f"[{index}]" for index, item in enumerate(base.__iter__(parent))})
    frame = parent if type(parent) is types.FrameType else suspended_frame(parent)
    if frame is not None:
        function = frame.f_code.co_name
        labels.update({id(value): f" > {function}(): {name}" for name, value in variables(frame).items()})
    elif type(parent) is types.FunctionType:
        labels.update({id(value): f" > {name}" for name, value in captured(parent)})
    elif is_a(parent, type):
        labels.update({id(value): f".{name}" for name, value in _class_members(parent).items()})
    elif type(parent) is _LRU_CACHE:
        # A bounded cache lists each entry's key and then its result.
        entries = gc.get_referents(parent)
        labels.update(
            {
                id(value): f"({_key(key)})"
                for key, value in zip(entries, entries[1:])
                if type(key) in (str, int, tuple)
            }
        )
    elif type(parent) not in (dict, types.TracebackType):
        labels.update(_member_labels(parent))
    return labels


def _member_labels(parent: object) -> dict[int, str]:
    labels = {}
    for cls in _mro(type(parent)):
        for name, descriptor in _class_members(cls).items():
            if type(descriptor) is types.MemberDescriptorType:
                try:
                    labels[id(descriptor.__get__(parent))] = f".{name}"
                except AttributeError:
                    pass
    own = attributes(parent)
    return {**labels, **(edge_labels(own, is_namespace=True) if own else {}), id(own): ""}


def suspended_frame(value: Any) -> types.FrameType | None:
    frame: types.FrameType | None = None
    if type(value) is types.GeneratorType:
        frame = value.gi_frame
    elif type(value) is types.CoroutineType:
        frame = value.cr_frame
    return frame


def captured(function: types.FunctionType) -> list[tuple[str, object]]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or ())
    return [(name, value) for name, cell in cells for value in gc.get_referents(cell)]


def children(value: Any) -> list[Any]:
    """What `value` keeps alive, without the ways out to whole modules that every function has."""
    kind = type(value)
    if kind is types.FunctionType:
        return [each for _, each in captured(value)] + [
            value.__defaults__,
            value.__kwdefaults__,
            value.__dict__,
        ]
    frame = value if kind is types.FrameType else suspended_frame(value)
    if frame is not None:
        exits = (id(frame.f_globals), id(frame.f_builtins), id(frame.f_locals), id(frame))
        hidden = [
            each
            for each in gc.get_referents(value)
            if id(each) not in exits and type(each) is not types.CellType
        ]
        return [*variables(frame).values(), *hidden]
    if is_a(value, type):
        return [*_class_members(value).values(), *_mro(value)]
    return gc.get_referents(value)
