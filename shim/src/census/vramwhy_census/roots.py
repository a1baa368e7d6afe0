"""Where a walk begins: the variables of every running function, and the program's globals."""

from __future__ import annotations

import sys
import types
from typing import Any

from vramwhy_census import objects
from vramwhy_census.walk import Step

# A frame, and the offset of the instruction that it is at.
Running = tuple[types.FrameType, int]


def _stack(frame: types.FrameType | None) -> list[Running]:
    """Outermost first, without the census's own frames."""
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    own = "vramwhy_census"
    return [(each, each.f_lasti) for each in reversed(frames) if each.f_globals.get("__package__") != own]


def _unwound(error: BaseException) -> list[Running]:
    stack, level = [], BaseException.__dict__["__traceback__"].__get__(error)
    while level:
        stack.append((level.tb_frame, level.tb_lasti))
        level = level.tb_next
    return stack


class Roots:
    def __init__(self, at_exit: bool, handled: object) -> None:
        self.stacks = [_stack(frame) for frame in sys._current_frames().values()]
        exceptions: list[Any] = [handled]
        for each in getattr(sys, "_current_exceptions", dict)().values():
            exceptions.append(each[1] if type(each) is tuple else each)
        # The frames that the last exception unwound stand in for those that were running.
        last = vars(sys).get("last_value")
        self.fatal = last if at_exit and objects.is_a(last, BaseException) else None
        if self.fatal is not None:
            self.stacks.insert(0, _unwound(self.fatal))
            exceptions.append(BaseException.__dict__["__context__"].__get__(last))
        self.exceptions = [
            Step(each, None, f"the {objects.type_name(type(each))} being handled", "user")
            for each in exceptions
            if each is not None
        ]
        if self.fatal is None and last is not None:
            self.exceptions.append(Step(last, None, "sys.last_value", "user"))

        self.modules = {name: objects.attributes(module) for name, module in list(sys.modules.items())}
        self.user_globals = {
            id(names): ("" if names is self.modules.get("__main__") else f"{name}.", names)
            for name, names in self.modules.items()
            if name == "__main__" or objects.is_users_file(names.get("__file__"))
        }
        for frame, _ in self.frames():
            if objects.is_users_file(frame.f_code.co_filename) and "__file__" not in frame.f_globals:
                self.user_globals.setdefault(id(frame.f_globals), ("", frame.f_globals))

    def frames(self) -> list[Running]:
        return [running for stack in self.stacks for running in stack]

    def closed(self) -> list[object]:
        """What is a root already, or ours, and so must not be reached as part of a longer path."""
        frames = [frame for frame, _ in self.frames()]
        globals_ = [names for _, names in self.user_globals.values()]
        return [*frames, *globals_, *self.modules.values(), self.fatal, sys.modules]

    def locals(self, wanted: str) -> list[Step]:
        """The variables of the "user"'s functions, of "library" ones, or of any inside a "forward"."""
        roots = []
        for stack in self.stacks:
            in_forward = False
            for frame, _ in stack:
                code = frame.f_code
                in_forward = in_forward or code.co_name == "forward"
                sort = (
                    "forward"
                    if in_forward
                    else "user"
                    if objects.is_users_file(code.co_filename)
                    else "library"
                )
                if sort == wanted:
                    named = objects.variables(frame).items()
                    roots += [Step(value, None, f"{code.co_name}(): {name}", sort) for name, value in named]
        return roots

    def globals(self) -> list[Step]:
        scopes = self.user_globals.values()
        return [
            Step(value, None, f"{prefix}{name}", "user")
            for prefix, names in scopes
            for name, value in names.items()
        ]

    def library_globals(self) -> list[Step]:
        scopes = (
            (module, names)
            for module, names in self.modules.items()
            if not module.startswith("vramwhy_census")
        )
        return [
            Step(value, None, f"{module}.{name}", "library")
            for module, names in scopes
            for name, value in list(names.items())
        ]
