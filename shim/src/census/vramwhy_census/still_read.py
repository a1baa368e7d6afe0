"""A second walk, from live variables alone, along only the names that live code can use."""

from __future__ import annotations

import gc
import time
import types
from collections.abc import Callable
from typing import Any

from vramwhy_census import liveness, native, objects, user_code
from vramwhy_census.paths import PathNode
from vramwhy_census.roots import Roots
from vramwhy_census.walk import Walk, is_library_code

_SECONDS_FOR_BYTECODE = 2.0


class StillRead:
    def __init__(self, roots: Roots, found: Callable[[PathNode], None]) -> None:
        self._roots = roots
        self._walk = Walk(found, roots.closed(), self._children)
        self._names: set[str] = set()
        self._seconds_left = _SECONDS_FOR_BYTECODE
        # Globals and attributes, each waiting for live code to mention its name.
        self._waiting = [each for _, scope in roots.user_globals.values() for each in scope.items()]
        # A library that is running the program's objects may use any attribute of theirs.
        files = [frame.f_code.co_filename for frame, _ in roots.frames()]
        self._sees_all_callers = all("/torch/" in file or not user_code.is_in_package(file) for file in files)

    def _is_users_function(self, value: Any) -> bool:
        return type(value) is types.FunctionType and id(value.__globals__) in self._roots.user_globals

    def _children(self, value: Any) -> list[Any] | None:
        if self._is_users_function(value):
            # Reading bytecode is slow. In a program too large for it, everything counts as read.
            began = time.process_time()
            self._names |= liveness.names_in([value.__code__]) if self._seconds_left > 0 else {"globals"}
            self._seconds_left -= time.process_time() - began
        members = user_code.members_if_users_own(value) if self._sees_all_callers else {}
        children = objects.children(value)
        if not members:
            return children
        # Python itself calls the special methods.
        named = {id(each): (name, each) for name, each in members.items() if not name.startswith("__")}
        self._waiting += [(name, each) for name, each in members.items() if id(each) in named]
        children = gc.get_referents(value) if children is None else children
        return [each for each in children if id(each) not in named and each is not members]

    def _live_locals(self) -> list[object]:
        values: list[object] = []
        for frame, offset in self._roots.frames():
            named = objects.variables(frame)
            if user_code.is_users_file(frame.f_code.co_filename):
                live = liveness.names_still_read(frame.f_code, offset)
                self._names |= live - set(named)
                if not liveness.reads_anything(live):
                    named = {name: value for name, value in named.items() if name in live}
            values += named.values()
        return values

    def _is_mentioned(self, name: object) -> bool:
        return type(name) is not str or name in self._names or f".{name}" in self._names or name[:2] == "__"

    def explore(self) -> Walk:
        """Returns the walk, which knows what it has reached."""

        def avoid(value: Any) -> bool:
            return is_library_code(value) or objects.category_of(value) == "exception"

        values = self._live_locals()
        while True:
            self._walk.explore([PathNode(value, None) for value in values], avoid, finish_long=True)
            anything = liveness.reads_anything(self._names)
            values = [value for name, value in self._waiting if anything or self._is_mentioned(name)]
            self._waiting = [each for each in self._waiting if not (anything or self._is_mentioned(each[0]))]
            # What leads to no tensor is not visited, but its code may name one.
            code = native.passed_code(self._walk.search)
            values += [each for each in code if objects.is_a(each, type) or self._is_users_function(each)]
            if not values:
                return self._walk
