"""The list of nodes while it is being made, with the memory that their steps need."""

from collections.abc import Callable
from dataclasses import dataclass

from anabranch.codegen.cuda.launch import Work
from anabranch.codegen.cuda.lowering import copy
from anabranch.engines.cuda.control import MOST_OPERATIONS, Operation
from anabranch.engines.cuda.driver import Device, Memory, Product
from anabranch.engines.cuda.steps import Control, Kernels, Lane, Node, Step
from anabranch.engines.cuda.table import VECTOR_BYTES
from anabranch.engines.cuda.views import View, stretches

MOST_STAGED_AHEAD = 256 << 20
"""Beyond this many bytes, only the operands of loops get a block to themselves."""


@dataclass
class Cursor:
    """The end of a stream."""

    nodes: list[Node]
    after: tuple[Node, ...]
    lane: Lane
    in_loop: bool = False


class Builder:
    def __init__(
        self, device: Device, allocate: Callable[[int], int], fills: list[Node], guarded: bool
    ) -> None:
        self.device, self.allocate, self.guarded = device, allocate, guarded
        self.memory: list[Memory] = []
        """What users' functions have allocated during their capture."""
        self.start = Cursor(list(fills), tuple(fills), Lane())
        self.products: dict[object, tuple[Product, int | None]] = {}
        """Equal products share their algorithm. Each is kept with its bytes of workspace."""
        self._fills = tuple(fills)
        self._staged: dict[tuple[View, tuple[int, ...]], tuple[View, tuple[Node, ...]]] = {}
        self._staged_bytes = 0
        self._awaited: tuple[Node, ...] = ()
        """Copies that the next outermost node has to follow, since they are for it or its body."""

    def add(self, at: Cursor, step: Step) -> None:
        if at.nodes is self.start.nodes:
            at.after, self._awaited = (*at.after, *self._awaited), ()
        at.nodes.append(Node(step, at.after))
        at.after = (at.nodes[-1],)

    def add_work(self, at: Cursor, work: Work) -> None:
        at.lane.scratch_bytes = max(at.lane.scratch_bytes, work.scratch_bytes)
        if work.calls:
            self.add(at, Kernels(work.calls, at.lane))

    def add_control(self, at: Cursor, operations: list[Operation]) -> None:
        """They join the control kernel that they follow, if there is nothing else to wait for."""
        if len(at.after) != 1 or not join_control(at.after[0], operations):
            self.add(at, Control(operations))

    def copy(self, at: Cursor, source: View, target: View) -> None:
        if source.nbytes:
            work = copy(source.operand, target.operand, source.extents, guarded=self.guarded)
            self.add_work(at, work)

    def stages_ahead(self, at: Cursor, view: View) -> bool:
        return view.is_steady and (
            at.in_loop or self._staged_bytes + view.nbytes <= MOST_STAGED_AHEAD
        )

    def stage_ahead(self, view: View, strides: tuple[int, ...], size: int) -> View:
        """A copy that is made once per call, beside the other work."""
        if (view, strides) not in self._staged:
            self._staged_bytes += size
            staged = view.placed(self.allocate(size), strides)
            lane = self.start.lane.branch(-len(self._staged) - 1)
            ahead = Cursor([], self._fills, lane)
            self.copy(ahead, view, staged)
            self.start.nodes += ahead.nodes
            self._staged[view, strides] = staged, ahead.after
        staged, copies = self._staged[view, strides]
        self._awaited += copies
        return staged

    def stand_ins(self, views: list[View]) -> dict[View, View]:
        """Views at fixed addresses, with the same strides and overlaps. Nothing is copied yet."""
        families: dict[object, list[View]] = {}
        for view in views:
            families.setdefault(view.pointer.address.terms, []).append(view)
        found = {}
        for family in families.values():
            homes = stretches(view.span for view in family)
            shifts = {
                # The remainder keeps each element as aligned as it was.
                start: self.allocate(length + start % VECTOR_BYTES) - start + start % VECTOR_BYTES
                for start, length in dict.fromkeys(homes.values())
            }
            for view in family:
                address = view.pointer.address.constant + shifts[homes[view.span[0]][0]]
                found[view] = view.placed(address, view.strides)
        return found

    def finish(self) -> list[Node]:
        for lane in self.start.lane.family():
            lane.scratch = self.allocate(lane.scratch_bytes) if lane.scratch_bytes else 0
        return self.start.nodes


def join_control(node: Node, operations: list[Operation]) -> bool:
    step = node.step
    if isinstance(step, Control) and len(step.operations) + len(operations) <= MOST_OPERATIONS:
        step.operations.extend(operations)
        return True
    return False
