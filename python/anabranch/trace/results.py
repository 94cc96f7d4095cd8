"""Writes the scripts that allocate a call's results and put them together."""

from typing import Any

import numpy as np

from anabranch.trace import fallback, scalars
from anabranch.trace.record import External, Origin, Record
from anabranch.trace.sandbox import Sandbox, library, plainness
from anabranch.trace.sandbox.objects import Proxy, outside_of
from anabranch.trace.script import Layout, Script, Slot
from anabranch.trace.values import Kind, Traced, TracedArray


class Results:
    def __init__(self, record: Record, sandbox: Sandbox) -> None:
        self._record, self._sandbox = record, sandbox
        self.before, self.after = Script(record.frame), Script(record.frame)
        self._exported: dict[int, tuple[object, Slot]] = {}
        self._handed_out: set[Slot] = set()

    def export(self, value: Any) -> Slot:
        """The slot that will hold the real counterpart of a value from the sandbox."""
        if (slot := self._sandbox.slot_of(value)) is not None:
            return slot
        if id(value) not in self._exported:
            self._exported[id(value)] = value, self._build(value)
        return self._exported[id(value)][1]

    def _build(self, value: Any) -> Slot:
        record, after, kind = self._record, self.after, type(value)
        if kind is Proxy:
            outside = outside_of(value)
            state = self.export(dict(outside.assigned))
            return after.call(_instance, record.frame.constant(outside.kind), state)
        if kind is TracedArray:
            return self._array(value)
        if isinstance(value, Traced):
            record.origin = Origin(record.location(), "indexing by a mask")
            return fallback.run_time_slot(value)
        if kind is dict:
            return after.call(dict, after.make("tuple", *map(self.export, value.items())))
        if kind in (tuple, list) or plainness.is_plain_named_tuple(kind):
            items = after.make("tuple", *map(self.export, value))
            return items if kind is tuple else after.call(getattr(kind, "_make", kind), items)
        is_type = isinstance(value, type | np.ufunc) and library.stand_in(value) is value
        if (
            is_type
            or value is Ellipsis
            or scalars.is_number(value)
            or plainness.is_plain_value(value)
        ):
            return record.frame.constant(value)
        record.refuse(f"a {kind.__name__} made inside it would outlive the call")

    def _array(self, array: TracedArray) -> Slot:
        record, view = self._record, array.window
        storage = view.storage
        layout = Layout(view.dtype, view.shape, view.strides, array.writeable)
        if storage.slot is None:
            allocation = self.before.make("allocate", detail=storage.layout)
            record.make_external(storage, External("output", allocation))
        origin, slot, _ = record.externals[storage.buffer]
        is_whole = layout == storage.layout and view.offset == 0 and not view.terms
        if is_whole and origin in ("output", "result") and slot not in self._handed_out:
            self._handed_out.add(slot)
        else:
            slot = self.after.make(
                "view", slot, detail=(layout, view.offset - storage.start, view.terms)
            )
        if array.kind is Kind.ARRAY:
            return slot
        if array.kind is Kind.PYTHON_SCALAR:
            return self.after.call(np.ndarray.item, slot)
        return self.after.make("item", slot, record.frame.constant(()))


def _instance(kind: type, state: dict[str, object]) -> object:
    instance: object = kind.__new__(kind)  # type: ignore[call-overload]
    for name, value in state.items():
        object.__setattr__(instance, name, value)
    return instance
