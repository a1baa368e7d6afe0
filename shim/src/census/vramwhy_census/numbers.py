"""Reads named numbers from objects. Text is never read, since it may be a secret."""

from __future__ import annotations

from typing import Any

from vramwhy_census import objects, tensors

Numbers = dict[str, list[float]]

_LARGEST = 1 << 53
_LONGEST = 8

_of_classes: dict[tuple[int, tuple[str, ...]], Numbers] = {}


def of_value(value: Any) -> list[float] | None:
    """A number or a flag, a tuple of them, or a tensor's shape."""
    if tensors.is_tensor(value):
        value = tensors.layout(value).get("shape")
    items = value if type(value) in (tuple, list) and len(value) <= _LONGEST else [value]
    if all(type(item) in (bool, int, float) and abs(item) < _LARGEST for item in items):
        return [+item for item in items]
    return None


def of_members(members: dict[str, Any], names: tuple[str, ...]) -> Numbers:
    """A name such as `config.max_length` goes on into an attribute, or a dictionary's key."""
    found = {}
    for name in names:
        first, _, rest = name.partition(".")
        value: Any = dict.get(members, first)
        if rest:
            value = dict.get(value if objects.is_a(value, dict) else objects.attributes(value), rest)
        if value is not None and (numbers := of_value(value)) is not None:
            found[rest or first] = numbers
    return found


def of_object(value: object, names: tuple[str, ...]) -> Numbers:
    key = (id(type(value)), names)
    if key not in _of_classes:
        _of_classes[key] = {}
        for base in reversed(objects.bases(type(value))):
            _of_classes[key].update(of_members(dict(objects.class_members(base)), names))
    return {**_of_classes[key], **of_members(objects.attributes(value), names)}
