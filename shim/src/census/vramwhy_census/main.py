"""The census, in stages from the safest and most telling to the slowest."""

from __future__ import annotations

import gc
import posix
import sys
import types
from collections import Counter
from typing import Any

from vramwhy_census import garbage, objects
from vramwhy_census.graphs import Graphs
from vramwhy_census.objects import is_a, torch
from vramwhy_census.output import Output, OverBudget
from vramwhy_census.roots import Roots
from vramwhy_census.still_read import StillRead
from vramwhy_census.walk import Paths, Step, Walk, is_library_code

# The whole heap is searched only if more than this share of the live bytes has no holder yet.
_UNEXPLAINED_SHARE = 0.05
_MOST_BLOCKS = 50_000
_MOST_ANCHORS = 200
_STILL_READ_BIT = 1


class Census:
    def __init__(self, blocks: bytes, output: Output, roots: Roots) -> None:
        words = memoryview(blocks).cast("Q").tolist()
        largest = sorted(zip(words[2::3], words[1::3], words[0::3]), reverse=True)[:_MOST_BLOCKS]
        self.serials = {address: serial for _, serial, address in largest}
        self.unexplained = {serial: size for size, serial, _ in largest}
        self.live_bytes = sum(self.unexplained.values())
        self.output, self.roots = output, roots
        self.paths = Paths(output)
        self.walk = Walk(output, self.describe, roots.closed())
        self.graphs = Graphs(output, self.serial_of)
        self.anchors: list[tuple[Step, Any]] = []
        self.never_freed: list[object] = []
        self.weights: set[int] = set()
        self.held_by_user: set[int] = set()
        self.still_read: set[int] = set()
        self.read_tensors: set[int] = set()

    def serial_of(self, value: object) -> int | None:
        try:
            if is_a(value, torch._C.TensorBase):
                return self.serials.get(torch._C._data_address(value))
            if is_a(value, torch._C.StorageBase):
                return self.serials.get(torch._C.StorageBase.data_ptr(value))
        except (RuntimeError, NotImplementedError):
            # Sparse tensors and wrappers have no storage of their own.
            pass
        return None

    @staticmethod
    def field(tensor: object, name: str) -> Any:
        return getattr(torch._C.TensorBase, name).__get__(tensor)

    def gradient_of(self, value: object) -> object:
        return (
            self.field(value, "grad")
            if is_a(value, torch._C.TensorBase) and self.field(value, "is_leaf")
            else None
        )

    def describe(self, step: Step, role: str | None = None) -> None:
        value, is_tensor = step.value, is_a(step.value, torch._C.TensorBase)
        node = self.field(value, "grad_fn") if is_tensor else None
        if node is not None:
            self.anchors.append((step, node))
        serial = self.serial_of(value)
        if serial is None:
            return
        lineage = step.lineage()
        if is_a(value, torch.nn.Parameter):
            role = "weight"
            self.weights.add(serial)
        elif role is None and any(objects.sort_of(each.value) == "optimizer" for each in lineage):
            role = "optimizer"
        self.unexplained.pop(serial, None)
        if lineage[-1].root == "user":
            self.held_by_user.add(serial)
        shape = {}
        if is_tensor and not self.field(value, "is_nested"):
            visible = torch._C.TensorBase.numel(value) * torch._C.TensorBase.element_size(value)
            dtype = str(self.field(value, "dtype")).removeprefix("torch.")
            shape = {"shape": list(self.field(value, "shape")), "dtype": dtype, "visible": visible}
        number = self.paths.number(step)
        self.output.write(
            "tensor", serial=serial, node=number, role=role, has_graph=node is not None, **shape
        )
        if (gradient := self.gradient_of(value)) is not None:
            self.describe(Step(gradient, step, ".grad"), "gradient")

    def name_holders(self) -> None:
        roots = self.roots
        # An object is named after the first variable to reach it, and a model's `self` says the least.
        for tier in (
            roots.globals() + roots.locals("user"),
            roots.locals("library"),
            roots.locals("forward"),
            roots.exceptions,
        ):
            self.walk.explore(tier, is_library_code)
            self.output.flush()

    def note_still_read(self, step: Step) -> None:
        self.read_tensors.add(id(step.value))
        self.still_read.update(filter(None, map(self.serial_of, (step.value, self.gradient_of(step.value)))))

    def follow_graphs(self) -> None:
        """Anchors that one container holds count as that container."""
        branches: dict[int, set[int]] = {}
        for step, _ in self.anchors:
            for each in step.lineage()[:-1]:
                branches.setdefault(id(each.parent), set()).add(id(each))

        def group_of(anchor: Step) -> Step:
            lineage = reversed(anchor.lineage())
            crowded = (each for each in lineage if len(branches.get(id(each), ())) >= 3)
            return next(
                (each for each in crowded if objects.sort_of(each.value) in ("sequence", "mapping", "cache")),
                anchor,
            )

        groups = [group_of(step) for step, _ in self.anchors]
        sizes = Counter(groups)
        bits = {group: 2 << index for index, group in enumerate(list(sizes)[:_MOST_ANCHORS])}
        starts = [
            (node, bits.get(group, 0) | (_STILL_READ_BIT if id(step.value) in self.read_tensors else 0))
            for (step, node), group in zip(self.anchors, groups)
        ]
        by_mask: dict[int, list[int]] = {}
        for serial, mask in self.graphs.blocks_by_anchors(starts).items():
            by_mask.setdefault(mask, []).append(serial)
            self.unexplained.pop(serial, None)
        for mask, serials in by_mask.items():
            anchors = [group for group, bit in bits.items() if mask & bit]
            self.output.write("saved", serials=serials, anchors=[self.paths.number(each) for each in anchors])
            if mask & _STILL_READ_BIT:
                self.still_read.update(serials)
            elif any(each.lineage()[-1].root == "user" for each in anchors):
                self.held_by_user.update(serials)
        uses = sorted(
            filter(None, (max(self.graphs.saves[each], self.graphs.feeds[each]) for each in self.weights))
        )
        self.output.write("passes", count=uses[len(uses) // 2] if uses else 0)
        self.output.flush()

    def search_the_heap(self) -> None:
        self.walk.explore(
            self.roots.library_globals(), lambda value: is_a(value, types.ModuleType), long_ones=True
        )
        unreached = [each for each in gc.get_objects() if id(each) not in self.walk.seen]
        cycles = garbage.Garbage(unreached, self.output)
        self.never_freed.append(unreached)
        strays = [each for each in unreached if is_a(each, torch._C.TensorBase)]
        kinds: dict[str, Step] = {}
        for tensor in strays:
            if id(tensor) in self.walk.seen:
                continue
            cycle = cycles.cycle_above(tensor) if tensor in cycles else []
            if cycle:
                name = garbage.name_of(cycle[0])
                if name not in kinds:
                    kinds[name] = Step(None, None, f"unreachable {name}", "garbage")
                    self.output.write(
                        "cycle", node=self.paths.number(kinds[name]), path=garbage.describe(cycle)
                    )
                self.walk.explore([Step(cycle[0], kinds[name], "")], is_library_code)
        temporaries = [
            Step(each, None, "a temporary", "temporary") for each in strays if id(each) not in self.walk.seen
        ]
        self.walk.explore(temporaries, lambda value: not is_a(value, torch._C.TensorBase))

    def take(self, code_is_running: bool) -> None:
        self.name_holders()
        read = StillRead(self.roots, self.output, self.note_still_read).explore() if code_is_running else None
        self.follow_graphs()
        if read is not None:
            nodes = [step.number for step in self.paths.steps if id(step.value) not in read]
            self.output.write("finished_with", serials=list(self.held_by_user - self.still_read), nodes=nodes)
            self.output.flush()
        if sum(self.unexplained.values()) > _UNEXPLAINED_SHARE * self.live_bytes:
            self.anchors = []
            self.search_the_heap()
            self.output.flush()
            self.follow_graphs()


def main(blocks: bytes, descriptor: int, memory_budget: int, at_exit: bool) -> None:
    """`blocks` holds the address, serial and size of each live block. This never returns, because
    returning would free objects, and so run the program's destructors."""
    output = Output(descriptor, memory_budget)
    try:
        sys.setrecursionlimit(sys.getrecursionlimit() + 1000)
        sys.modules["warnings"].filters.insert(0, ("ignore", None, Warning, None, 0))
        roots = Roots(at_exit, sys.exc_info()[1])
        census = Census(blocks, output, roots)
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            census.take(code_is_running=roots.fatal is not None or not at_exit)
        output.write("end", problem=None)
    except OverBudget:
        output.write("end", problem="it reached its limit of time or memory")
    except BaseException as error:
        where = error.__traceback__
        while where and where.tb_next:
            where = where.tb_next
        place = where and f"{where.tb_frame.f_code.co_name}:{where.tb_lineno}"
        output.write("end", problem=f"{objects.type_name(type(error))} in {place}")
    finally:
        output.flush()
        posix._exit(0)
