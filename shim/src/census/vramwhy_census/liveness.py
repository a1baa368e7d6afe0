"""Which of a running frame's variables its code can still read.

An object that only such dead variables keep is one that the program has finished with. Where the
bytecode leaves doubt, a variable counts as live.
"""

from __future__ import annotations

import dis
import types
from collections.abc import Iterable

_ENDS_FLOW = (
    "RETURN_VALUE RETURN_CONST RAISE_VARARGS RERAISE JUMP_FORWARD JUMP_BACKWARD JUMP_ABSOLUTE"
    " JUMP_BACKWARD_NO_INTERRUPT"
).split()
_VARIABLE_KINDS = ("FAST", "NAME", "GLOBAL", "DEREF", "CLOSURE")
# These reach variables by their names as strings.
_READS_ANYTHING = {"locals", "globals", "vars", "eval", "exec", "getattr", ".__dict__"}


def accesses(instruction: dis.Instruction) -> tuple[set[str], set[str]]:
    """The names that an instruction reads, attributes with a dot, and those that it overwrites."""
    operation = instruction.opname
    argument = instruction.argval
    if operation in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
        return {f".{argument}"}, set()
    if not any(kind in operation for kind in _VARIABLE_KINDS) or operation == "IMPORT_NAME":
        return set(), set()
    names = list(argument) if type(argument) is tuple else [argument]
    if operation.startswith("LOAD"):
        return set(names), set()
    return (set(names[1:]), set(names[:1])) if "LOAD" in operation else (set(), set(names))


class Flow:
    """A function's instructions, and which can follow which when nothing is raised."""

    def __init__(self, code: types.CodeType) -> None:
        self.instructions = list(dis.get_instructions(code))
        self._places = {instruction.offset: index for index, instruction in enumerate(self.instructions)}

    def index_at(self, offset: int) -> int:
        return max((index for at, index in self._places.items() if at <= offset), default=0)

    def successors(self, index: int) -> list[int]:
        instruction = self.instructions[index]
        goes_on = instruction.opname not in _ENDS_FLOW and index + 1 < len(self.instructions)
        following = [index + 1] if goes_on else []
        if instruction.opcode in dis.hasjrel or instruction.opcode in dis.hasjabs:
            following.append(self._places[instruction.argval])
        return following


def _statement_reads(instructions: list[dis.Instruction], last: int) -> set[str]:
    """What a statement has loaded before `last`. Those values are in use, though read already."""
    reads: set[str] = set()
    line = _line(instructions, last)
    for index in range(last, -1, -1):
        instruction = instructions[index]
        reads |= accesses(instruction)[0]
        ends_statement = instruction.opname.startswith(("STORE_", "POP_TOP", "DELETE_"))
        if ends_statement and index < last and _line(instructions, index) != line:
            break
    return reads


def _line(instructions: list[dis.Instruction], index: int) -> object:
    starts = (each for each in reversed(instructions[: index + 1]) if each.starts_line)
    return next((getattr(each, "line_number", each.starts_line) for each in starts), None)


def names_still_read(code: types.CodeType, offset: int) -> set[str]:
    """The names that `code`, now at `offset`, may read before it overwrites them."""
    flow = Flow(code)
    instructions = flow.instructions
    here = flow.index_at(offset)
    if instructions[here].opname == "RAISE_VARARGS":
        # The program raised an exception of its own. Where it would have gone instead is unknown.
        return names_in([code]) | {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    live = _statement_reads(instructions, here)
    # For each instruction, the names that every path to it has overwritten.
    overwritten: dict[int, frozenset[str]] = {here: frozenset()}
    pending = [here]
    while pending:
        index = pending.pop()
        instruction = instructions[index]
        reads, writes = accesses(instruction)
        live |= reads - overwritten[index]
        if instruction.opname == "FOR_ITER" and index <= here:
            live |= _statement_reads(instructions, index)
        after = overwritten[index] | writes
        for successor in flow.successors(index):
            merged = overwritten.get(successor, after) & after
            if overwritten.get(successor) != merged:
                overwritten[successor] = merged
                pending.append(successor)
    return live | set(code.co_cellvars) | set(code.co_freevars) | names_in(_inner_code(code, anonymous=True))


def _inner_code(code: types.CodeType, anonymous: bool) -> list[types.CodeType]:
    inner = [constant for constant in code.co_consts if type(constant) is types.CodeType]
    return [each for each in inner if not anonymous or each.co_name.startswith("<")]


def names_in(codes: Iterable[types.CodeType]) -> set[str]:
    """Every global or attribute that these functions, and those inside them, read."""
    names: set[str] = set()
    for code in codes:
        local_names = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
        names |= {name for each in dis.get_instructions(code) for name in accesses(each)[0]} - local_names
        names |= names_in(_inner_code(code, anonymous=False))
    return names


def reads_anything(names: set[str]) -> bool:
    return not names.isdisjoint(_READS_ANYTHING)
