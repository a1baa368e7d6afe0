"""Tells the program's own files and classes from those of libraries, to know where a walk begins."""

from __future__ import annotations

import functools
import posix
import sys
from collections.abc import Mapping
from typing import Any

from vramwhy_census import objects

_STANDARD_LIBRARY = ("/lib/python3", "/lib64/python3", "<frozen ")

_users_classes: dict[int, bool] = {}


@functools.cache
def _installed_in(folder: str) -> frozenset[str]:
    """The top-level files and folders that the metadata of packages in `folder` lists."""
    names: set[str] = set()
    try:
        for entry in posix.listdir(folder):
            if entry.endswith(".dist-info"):
                with open(f"{folder}/{entry}/RECORD", "rb") as record:
                    names |= {line.split(b",")[0].split(b"/")[0].decode(errors="replace") for line in record}
    except OSError:
        pass
    return frozenset(names)


@functools.cache
def is_in_package(path: str) -> bool:
    if "/site-packages/" in path or "/dist-packages/" in path:
        return True
    folders = [each for each in sys.path if type(each) is str and each and path.startswith(f"{each}/")]
    return any(path[len(folder) + 1 :].split("/")[0] in _installed_in(folder) for folder in folders)


def _is_generated(path: str) -> bool:
    """Inductor names a file `c` and a hash, and puts it in a folder named after the hash's start."""
    folder, _, name = path.removesuffix(".py").rpartition("/")
    is_inductors = len(name) == 52 and name[0] == "c" and folder.endswith(f"/{name[1:3]}")
    return is_inductors or path.startswith("<eval_with_key>")


def is_users_file(path: object) -> bool:
    if type(path) is not str or any(part in path for part in _STANDARD_LIBRARY):
        return False
    return not is_in_package(path) and not _is_generated(path)


def is_users_class(cls: type) -> bool:
    if id(cls) not in _users_classes:
        name = objects.class_members(cls).get("__module__")
        module = sys.modules.get(name) if type(name) is str else None
        is_users_module = module is not None and is_users_file(objects.attributes(module).get("__file__"))
        _users_classes[id(cls)] = name == "__main__" or is_users_module
    return _users_classes[id(cls)]


def members_if_users_own(value: Any) -> Mapping[str, Any]:
    """The attributes of a class, or an instance, that inherits nothing from any library."""
    cls = value if objects.is_a(value, type) else type(value)
    if cls is object or not all(base is object or is_users_class(base) for base in objects.bases(cls)):
        return {}
    members: Mapping[str, Any] = objects.class_members(cls) if value is cls else objects.attributes(value)
    return members if all(type(name) is str for name in members) else {}
