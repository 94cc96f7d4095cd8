"""The contents of arrays that do not depend on the caller's, worked out only if asked for."""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from anabranch.engines import reference
from anabranch.trace.script import Layout, Slot
from anabranch.trace.sites import Causes, Sites
from anabranch.trace.views import Array, Operand, Region, Storage, View

Node = tuple[str, str | None, int, Sequence[Operand], Sequence[View]]

COUNTER = Layout(np.dtype(np.int64), (), ())
_MOST_PINS = 32
_NONE: Causes = frozenset()
_DATA: Causes = frozenset([None])


class Foresight:
    def __init__(self, sites: Sites) -> None:
        self.pinned: dict[Slot, Callable[[], object]] = {}
        """For each run-time scalar, what makes the record hold for its present value only."""
        self.lookups = 0
        self.forgotten: list[Storage] = []
        """The buffers whose contents were known until a region inside theirs wrote them."""
        self._unevaluated: deque[Node] = deque()
        self._sites = sites
        self._causes: dict[Storage | int, Causes] = {}
        """By buffer or symbol. They are followed from the first site on: until then, all that is
        not known is the caller's data."""

    def blame(self, unknown: Storage | int) -> None:
        """Note that only the site being recorded keeps a new buffer or symbol from being known."""
        if self._sites.open:
            self._causes[unknown] = frozenset([self._sites.open[-1][0]])

    def causes(self, view: View) -> Causes:
        own = self._causes.get(view.storage, _DATA if view.storage.pins is None else _NONE)
        return own.union(*(self._causes.get(symbol, _NONE) for symbol in view.symbols))

    def _follow_causes(self, node: Node) -> None:
        kind, _, symbol, inputs, outputs = node
        views = (it for it in (*inputs, *outputs) if isinstance(it, View))
        causes = _NONE.union(*map(self.causes, views))
        if kind == "index":
            self._causes[symbol] = causes
        for view in outputs:
            depth = view.storage.region.depth
            inner = (site for site, around in self._sites.open if around.depth >= depth)
            self._causes[view.storage] = causes.union(inner)

    def follow(self, node: Node, region: Region) -> None:
        kind, _, _, inputs, outputs = node
        if self._sites.open or self._causes:
            self._follow_causes(node)
        pins = None if kind == "call" else _joint_pins((*inputs, *outputs))
        for view in outputs:
            storage = view.storage
            if storage.region is not region:
                pins = None
                if storage.pins is not None:
                    self.forgotten.append(storage)
            storage.pins = pins
        if pins is not None and outputs:
            self._unevaluated.append(node)

    def contents(self, view: View, pins: frozenset[Slot]) -> Array:
        self.lookups += 1
        for slot in sorted(pins):
            self.pinned[slot]()
        while self._unevaluated:
            kind, op, attribute, inputs, outputs = self._unevaluated.popleft()
            if isinstance(inputs[0], View) and inputs[0].storage.layout is COUNTER:
                kind, inputs = "count", ()
            reference.run(kind, op, attribute, [*map(_array, inputs)], [*map(_array, outputs)])
        array = _array(view)
        array.flags.writeable = False
        return array


def _joint_pins(operands: Sequence[Operand]) -> frozenset[Slot] | None:
    pins: frozenset[Slot] = frozenset()
    for operand in operands:
        if isinstance(operand, View):
            if operand.storage.pins is None or not operand.is_fixed:
                return None
            pins |= operand.storage.pins
    return pins if len(pins) <= _MOST_PINS else None


def _array(operand: Operand) -> Array:
    if not isinstance(operand, View):
        return np.asarray(operand)
    storage = operand.storage
    if operand.size == 0:
        return np.empty(operand.shape, operand.dtype).view()
    if storage.data is None:
        storage.data = np.zeros(storage.size, np.uint8)
    return np.ndarray(operand.shape, operand.dtype, storage.data, operand.offset, operand.strides)
