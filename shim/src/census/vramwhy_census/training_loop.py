"""What the running code has given its model, and what it keeps from one part of a step to the next."""

from __future__ import annotations

import itertools
import types
from collections.abc import Iterator
from typing import Any

from vramwhy_census import edges, liveness, objects, tensors
from vramwhy_census.output import Output
from vramwhy_census.roots import Roots, Running, is_module_call

_MOST_INPUTS = 16
_DEEPEST = 3


def _tensors_in(name: str, value: Any, depth: int = 0) -> Iterator[tuple[str, object]]:
    if tensors.is_tensor(value):
        yield name, value
    elif depth < _DEEPEST and objects.is_a(value, dict):
        for key, each in itertools.islice(dict.items(value), _MOST_INPUTS):
            yield from _tensors_in(key if type(key) is str else "", each, depth + 1)
    elif depth < _DEEPEST and type(value) in (list, tuple):
        for each in value[:_MOST_INPUTS]:
            yield from _tensors_in(name, each, depth + 1)


def _inputs(call: types.FrameType) -> list[dict[str, object]]:
    variables = objects.variables(call)
    found = _tensors_in("", [variables.get("args"), variables.get("kwargs")])
    layouts = ((name, tensors.layout(each)) for name, each in itertools.islice(found, _MOST_INPUTS))
    return [
        {"name": edges.masked(name)[:40], "shape": layout["shape"], "dtype": layout["dtype"]}
        for name, layout in layouts
        if layout
    ]


def _stores_result(running: Running) -> bool:
    """Whether it puts the result of the call that it is in into a variable, and calls backward() itself."""
    frame, offset = running
    flow = liveness.Flow(frame.f_code)
    following = flow.instructions[flow.index_at(offset) + 1 :][:1]
    is_stored = any(each.opname.startswith(("STORE_", "UNPACK_")) for each in following)
    return is_stored and "backward" in frame.f_code.co_names


def _zeroes_just_before_backward(code: types.CodeType) -> bool:
    """If so, the last step's gradients are still there during the forward pass."""
    if not {"zero_grad", "backward"} <= set(code.co_names):
        return False
    calls = None
    for instruction in liveness.Flow(code).instructions:
        reads, _ = liveness.accesses(instruction)
        if ".zero_grad" in reads:
            calls = 0
        elif calls is not None and ".backward" in reads:
            return calls <= 1
        elif calls is not None:
            # A gradient scaler's call is not the forward pass.
            calls += instruction.opname.startswith("CALL") - (".scale" in reads)
    return False


def write(roots: Roots, output: Output) -> None:
    stack = roots.failing_stack
    place = next((place for place, (frame, _) in enumerate(stack) if is_module_call(frame.f_code)), 0)
    callers = [each for each in stack[:place] if each[0].f_code.co_name != "_wrapped_call_impl"]
    output.write(
        "loop",
        inputs=_inputs(stack[place][0]) if place else [],
        keeps_output=any(map(_stores_result, callers[-1:])),
        zeroes_late=any(_zeroes_just_before_backward(frame.f_code) for frame, _ in roots.frames()),
    )
