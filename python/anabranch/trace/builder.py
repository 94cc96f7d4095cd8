"""Puts nodes, regions and symbols into an IR graph, and notes where each node came from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from anabranch import _native, ops
from anabranch._native.limits import MOST_TRACED_NODES, MOST_TRACED_OPERATIONS
from anabranch.trace.entries import Origin
from anabranch.trace.frames import under_handler, user_frames
from anabranch.trace.refusals import OutOfMemory, OverBudget, Unrecordable
from anabranch.trace.views import (
    Offset,
    Operand,
    Region,
    View,
)


class Builder:
    def __init__(self, location: str) -> None:
        """`location` is that of a node which no line of the user's leads to."""
        self.graph = _native.Graph(ops.table())
        self.origins: list[Origin] = []
        self.origin: Origin | None = None
        """That of the user's operation being recorded."""
        self.refusal: Unrecordable | None = None
        self.most_nodes, self.most_operations = MOST_TRACED_NODES, MOST_TRACED_OPERATIONS
        self.open_contexts = 0
        """How many context managers written in Python have been entered and not left."""
        self.stream: str | None = None
        """The label that `ab.stream` gives to new nodes."""
        self.scope = ""
        """The path that `ab.scope` gives to new nodes."""
        self.scopes: list[str] = []
        """That of each origin."""
        self.group = 0
        """Given to new branches. Those of one group share a stream switch where they can."""
        self.region = self._top = Region()
        self.symbol_regions: dict[int, Region] = {}
        self._start, self.node_count = location, 0

    def location(self) -> str:
        frame = next(user_frames(), None)
        return self._start if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"

    def refuse(self, reason: str, kind: type[Unrecordable] = Unrecordable) -> NoReturn:
        # Remembered, in case the function swallows the exception with a bare `except`.
        self.refusal = self.refusal or kind(reason, self.location())
        raise self.refusal

    def refuse_under_handler(self, name: str) -> None:
        """An error in mid-run comes after the Python has finished, too late for its `except`."""
        if under_handler():
            self.refuse(f"{name} can fail inside a try statement")
        if self.open_contexts:
            self.refuse(f"{name} can fail inside a with statement")

    def require_budget(self, operations: int, nodes: int = 0) -> None:
        if operations > self.most_operations:
            reason = f"its loops unroll into more than {self.most_operations:,} operations"
            self.refuse(reason, OverBudget)
        if nodes > self.most_nodes:
            self.refuse(f"its operations make more than {self.most_nodes:,} nodes", OverBudget)

    @contextmanager
    def operation(self, name: str) -> Iterator[Origin]:
        """Makes nodes those of the user's current line, unless they already have an origin."""
        outer, self.origin = self.origin, self.origin or Origin(self.location(), name)
        try:
            yield self.origin
        finally:
            self.origin = outer

    @contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        """Makes nodes go to the end of a region."""
        if region.handle is None:
            try:
                self.graph.open_region()
            except RecursionError as cause:
                # Recursion through `cond` gets here, though plain Python would stop in time.
                self.refuse(str(cause))
        else:
            self.graph.reopen_region(region.handle)
        outer, self.region, region.is_open = self.region, region, True
        try:
            yield
        finally:
            self.region, region.is_open = outer, False
            region.handle = self.graph.close_region()

    @contextmanager
    def before_regions_in(self, outer: Region) -> Iterator[None]:
        """Makes nodes go to an open region, ahead of the branch or loop that is being traced."""
        inner = []
        while self.region is not outer:
            inner.append((self.region, self.graph.close_region()))
            self.region.is_open, self.region = False, self.region.parent
        try:
            yield
        finally:
            for self.region, handle in reversed(inner):
                self.graph.reopen_region(handle)
                self.region.is_open = True

    def is_visible(self, view: View) -> bool:
        """Whether a node may use the view here."""
        return view.storage.region.is_open and self.are_bound(view.symbols)

    def are_bound(self, symbols: Sequence[int]) -> bool:
        return all(self.symbol_regions[symbol].is_open for symbol in symbols)

    def fits(self, view: View) -> bool:
        """Whether the planner can prove that the view stays in its buffer."""
        return self.graph.fits(_fields(view.as_native()))

    def may_overlap(self, first: View, second: View) -> bool:
        return self.graph.may_overlap(_fields(first.as_native()), _fields(second.as_native()))

    def add_symbol(self, extent: int, region: Region, below: Offset | None = None) -> int:
        """A number that is bound in the region. It is less than `extent`, and than `below`."""
        symbol = self.graph.add_symbol(0, extent - 1)
        self.symbol_regions[symbol] = region
        if below is not None and below[1]:
            self.graph.add_fact(below[0] - 1, (*below[1], (symbol, -1)))
        return symbol

    def bounds(self, form: Offset) -> tuple[int, int]:
        """The least and the most that it can be, given how its symbols bound each other."""
        return self.graph.bounds(*form) if form[1] else (form[0], form[0])

    def load(self, symbol: int, value: View) -> None:
        """Bind a symbol to a value that is sure to be in its range."""
        self.graph.add_node("index", None, symbol, [_fields(value)], [], self._number("load"))

    def add_if(self, predicate: View, if_true: Region, if_false: Region) -> None:
        regions = _handles(if_true, if_false)
        self.graph.add_if(_fields(predicate), *regions, self.group, self._number("if"))

    def add_while(self, predicate: View, condition: Region, body: Region) -> None:
        self.graph.add_while(_fields(predicate), *_handles(condition, body), self._number("while"))

    def add_for(self, symbol: int, trips: Offset, body: Region) -> None:
        self.graph.add_for(symbol, trips, _handles(body)[0], self._number("for"))

    def add_node(
        self,
        kind: str,
        inputs: Sequence[Operand],
        outputs: Sequence[View],
        op: str | None,
        attribute: int,
        origin: Origin | None,
    ) -> int:
        """Returns the number of its origin. Only `Record.add` keeps track of what it writes."""
        number = self._number(kind, origin)
        try:
            self.graph.add_node(
                kind, op, attribute, [*map(_fields, inputs)], [*map(_fields, outputs)], number
            )
        except MemoryError:
            self.refuse("too little memory is left to trace this call", OutOfMemory)
        return number

    def _number(self, kind: str, origin: Origin | None = None) -> int:
        """Count a node, and give the number of its origin."""
        self.node_count += 1
        self.require_budget(0, self.node_count)
        origin = origin or self.origin or Origin(self.location(), kind)
        if not self.origins or self.origins[-1] is not origin or kind == "call":
            self.origins.append(origin)
            self.scopes.append(self.scope)
            if self.stream is not None:
                self.graph.label_origin(len(self.origins) - 1, self.stream)
        if kind in ("call", "check", "index", "gather", "scatter"):
            self.refuse_under_handler(origin.name)
        return len(self.origins) - 1


def _handles(*regions: Region) -> tuple[int, int]:
    return tuple(region.handle for region in regions)  # type: ignore[return-value]


def _fields(operand: Operand) -> Any:
    name = ops.DTYPE_NAMES.get(operand.dtype) or operand.dtype.name
    if isinstance(operand, View):
        return operand.storage.buffer, name, *operand[2:]
    return name, operand.tobytes()
