"""Whether the running code is going to call backward() on a value.

That tells a step which is still being computed from graphs that nobody will use. The value is
followed through the bytecode that remains, one statement at a time, and out through each return.
"""

from __future__ import annotations

import dis
import functools
import types
from collections.abc import Iterator

from vramwhy_census import liveness, objects, user_code
from vramwhy_census.roots import Running

# The result of these has no autograd graph.
_DETACHING = {".item", ".detach", ".tolist", ".numpy", ".shape", ".size"}
_INSERTS = {".append", ".appendleft", ".extend", ".insert", ".add", ".update"}
# PyTorch, Accelerate, Fabric and DeepSpeed use the first name, and Lightning the others.
_BACKWARD = {".backward", ".manual_backward", "._backward_fn"}
_RESULTS = ("RETURN_VALUE", "YIELD_VALUE")


class Statement:
    def __init__(self, instructions: list[dis.Instruction]) -> None:
        self.reads: set[str] = set()
        self.overwrites: set[str] = set()
        # The containers and attributes that it puts something into.
        self.fills: set[str] = set()
        self.returns = instructions[-1].opname in _RESULTS
        latest: list[str] = []
        for instruction in instructions:
            reads, writes = liveness.accesses(instruction)
            if reads & _DETACHING and latest:
                latest.pop()
                continue
            if reads & _INSERTS:
                self.fills.update(latest[-1:])
            elif instruction.opname == "STORE_SUBSCR":
                self.fills.update(latest[-2:])
            elif instruction.opname == "STORE_ATTR":
                self.fills.add(f".{instruction.argval}")
            # An instruction may load two names, and the one on top comes last.
            is_pair = type(instruction.argval) is tuple and len(reads) > 1
            latest += instruction.argval if is_pair else reads
            self.overwrites |= writes
        self.reads = set(latest)


def _calls_backward(names: set[str]) -> bool:
    return {".autograd", ".grad"} <= names or not names.isdisjoint(_BACKWARD)


def _ends_statement(instruction: dis.Instruction, following: dis.Instruction | None) -> bool:
    operation = instruction.opname
    if following is None or operation in ("POP_TOP", "RETURN_CONST", *_RESULTS):
        return True
    if operation.startswith("STORE_"):
        return not following.opname.startswith("STORE_")
    return operation.startswith("POP_JUMP") and bool(following.starts_line)


@functools.cache
def _statements(code: types.CodeType) -> tuple[liveness.Flow, dict[int, Statement]]:
    """Each statement, by the index of its last instruction."""
    flow = liveness.Flow(code)
    statements = {}
    first = 0
    for index, (each, following) in enumerate(zip(flow.instructions, [*flow.instructions[1:], None])):
        if _ends_statement(each, following):
            statements[index] = Statement(flow.instructions[first : index + 1])
            first = index + 1
    return flow, statements


def _callees(statement: Statement, names: dict[str, object]) -> Iterator[types.FunctionType]:
    """The functions that a statement names, and the methods that it names of the objects that it does."""
    for value in (names[name] for name in statement.reads if name in names):
        classes = map(objects.class_members, objects.bases(type(value)))
        methods = [members.get(name[1:]) for members in classes for name in statement.reads if name[0] == "."]
        yield from (each for each in (value, *methods) if type(each) is types.FunctionType)


@functools.cache
def _names_if_it_calls_backward(code: types.CodeType) -> set[str]:
    if not any("backward" in name or name == "grad" for name in code.co_names):
        return set()
    names = liveness.names_in([code])
    return names if _calls_backward(names) else set()


class _Frame:
    """What becomes of some values in one running function."""

    def __init__(self, running: Running) -> None:
        frame, offset = running
        self.flow, self.statements = _statements(frame.f_code)
        self.here = self.flow.index_at(offset)
        self.names = {**frame.f_globals, **objects.variables(frame)}
        self.reaches_backward = False
        self.is_returned = False
        self.attributes: set[str] = set()

    def follow(self, holders: set[str], is_in_statement: bool) -> None:
        """`holders` are the names that lead to the values. The empty name is the statement in progress."""
        states = {self.here: frozenset(holders | {""} if is_in_statement else holders)}
        pending = [self.here]
        while pending and not self.reaches_backward:
            index = pending.pop()
            state = states[index]
            if index in self.statements:
                state = self._after(self.statements[index], state)
            for successor in self.flow.successors(index):
                merged = states.get(successor, state) | state
                if merged and states.get(successor) != merged:
                    states[successor] = merged
                    pending.append(successor)

    def _after(self, statement: Statement, holders: frozenset[str]) -> frozenset[str]:
        has_value = "" in holders or not holders.isdisjoint(statement.reads)
        for function in _callees(statement, self.names):
            if names := _names_if_it_calls_backward(function.__code__):
                self.reaches_backward |= has_value or not holders.isdisjoint(names)
        if not has_value:
            return holders - statement.overwrites
        self.reaches_backward |= _calls_backward(statement.reads)
        self.is_returned |= statement.returns
        self.attributes |= {name for name in statement.fills if name[0] == "."}
        return (holders | statement.overwrites | statement.fills) - {""}


def _follow(stack: list[Running], name: str | None, value: object) -> bool:
    is_returned = name is None
    attributes = {name} if name and name[0] == "." else set()
    for running in reversed(stack):
        frame = _Frame(running)
        own = {name} if name in frame.names and frame.names[name] is value else set()
        frame.follow(attributes | own, is_returned)
        if frame.reaches_backward:
            return True
        is_library = not user_code.is_users_file(running[0].f_code.co_filename)
        # Inside a call whose result is in flight, a library may hand it on in ways that are not followed.
        is_returned = frame.is_returned or (name is None and is_library)
        attributes |= frame.attributes
    return False


def is_result_awaited(stack: list[Running]) -> bool:
    """Whether what the innermost function is computing goes to backward()."""
    return _follow(stack, None, None)


def is_awaited(stack: list[Running], name: str, value: object) -> bool:
    """As that, for the variable `name` that has `value`. A name that begins with a dot is an attribute."""
    return _follow(stack, name, value)
