"""Writes the scripts that allocate a call's results and put them together."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from anabranch import devices
from anabranch.trace import aliases, fallback, scalars, selections
from anabranch.trace.control.trees import Unordered
from anabranch.trace.entries import External
from anabranch.trace.extents import Offset, form_of
from anabranch.trace.record import Record
from anabranch.trace.sandbox import Sandbox, library, plainness
from anabranch.trace.sandbox.objects import Proxy, outside_of
from anabranch.trace.script import Layout, Script, Slot
from anabranch.trace.values import Kind, Mixed, Traced, TracedArray
from anabranch.trace.views import Array, Place, Storage, View, whole


@dataclass(frozen=True)
class Afterwards:
    """A result that a function makes of others, once the Plan has run."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Results:
    def __init__(self, record: Record, sandbox: Sandbox) -> None:
        self._record, self._sandbox = record, sandbox
        self.before, self.after = Script(record.frame), Script(record.frame)
        self._exported: dict[int, tuple[object, Slot]] = {}
        self._handed_out: set[Slot] = set()
        self._downloads: dict[Slot, Slot] = {}
        self._trimmed: dict[Storage, tuple[View, Slot]] = {}

    def export(self, value: Any) -> Slot:
        """The slot that will hold the real counterpart of a value from the sandbox."""
        value = selections.carried_out(value)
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
        if kind is Afterwards:
            return after.call(value.function, *map(self.export, value.arguments))
        if kind is Mixed:
            return self._mixed(value)
        if isinstance(value, Traced):
            return fallback.run_time_slot(value)
        if kind in (dict, Unordered):
            return after.call(dict, after.make("tuple", *map(self.export, dict.items(value))))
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

    def _mixed(self, value: Mixed) -> Slot:
        codes = self._record.frame.constant(value.codes)
        options = map(self._array, value.options)
        return self.after.call(_by_code, self._own(value.tag, to_host=True), codes, *options)

    def _array(self, array: TracedArray) -> Slot:
        view, after, is_scalar = array.window, self.after, array.kind is not Kind.ARRAY
        choices: list[Slot] = []
        for link in (links := aliases.homes(view.storage)):
            if link.flag is None or (home := link.at_home(view)) is None:
                self._record.refuse(f"it returns {aliases.UNSURE}")
            writeable = link.writeable and array.writeable
            choices.append(self._own(link.flag, to_host=True))
            choices.append(self._own(home, writeable, view == link.mirror, is_scalar))
        if view.storage.is_always_linked and len(links) == len(view.storage.links):
            # Then its own buffer is not needed, and nor are the copies that fill it.
            *choices, _, slot = choices
        else:
            slot = self._own(view, array.writeable, to_host=is_scalar)
        if choices:
            slot = after.call(_first_flagged, slot, *choices)
        if array.kind is Kind.ARRAY:
            return slot
        if array.kind is Kind.PYTHON_SCALAR:
            return after.call(np.ndarray.item, slot)
        return after.make("item", slot, self._record.frame.constant(()))

    def _own(
        self, view: View, writeable: bool = True, is_object: bool = False, to_host: bool = False
    ) -> Slot:
        """The view as an array. With `is_object` it is its owner itself, if it is all of it."""
        record, storage = self._record, view.storage
        layout = Layout(view.dtype, view.shape, view.strides, writeable)
        if storage.slot is None:
            record.make_external(storage, External("output", self._allocation(storage.layout)))
        origin, slot, _ = record.externals[storage.buffer]
        is_on_device = record.device is not None and (
            origin != "input" or storage.place is Place.DEVICE
        )
        if is_on_device and (to_host or storage.place is not Place.DEVICE):
            if slot not in self._downloads:
                self._downloads[slot] = self.after.call(devices.to_host, slot)
            slot, is_on_device = self._downloads[slot], False
        if storage.extents is not None:
            kept, slot = self._trim(view, slot, is_on_device)
            if view == kept:
                return slot if writeable or is_on_device else self.after.call(_read_only, slot)
        offset = view.offset - storage.start
        if view.is_fixed and offset == 0 and layout[:4] == storage.layout[:4]:
            if is_object and slot >= 0:
                return slot
            if origin in ("output", "result") and slot not in self._handed_out:
                self._handed_out.add(slot)
                return slot
        return self._view(layout, (offset, view.terms), slot, is_on_device)

    def _view(self, layout: Layout, offset: Offset, owner: Slot, is_on_device: bool) -> Slot:
        after = self.after
        if not is_on_device:
            return after.make("view", owner, detail=(layout, *offset))
        forms = (offset, *map(form_of, layout.shape))
        shift, *extents = (after.make("evaluate", detail=form) for form in forms)
        shape, strides = after.make("tuple", *extents), self._record.frame.constant(layout.strides)
        return after.call(partial(devices.view, layout.dtype), shape, strides, owner, shift)

    def _allocation(self, layout: Layout) -> Slot:
        if (device := self._record.device) is None:
            return self.before.make("allocate", detail=layout)
        empty = devices.driver().connect(device).empty
        return self.before.call(partial(empty, layout.shape, layout.dtype, layout.strides))

    def _trim(self, view: View, slot: Slot, is_on_device: bool) -> tuple[View, Slot]:
        """A copy of an array without the room for its bounds, and the view that it stands for."""
        storage = view.storage
        # Views keep their offsets and strides in the copy only if there are no gaps to close.
        kept = whole(storage) if whole(storage).is_dense() else view
        if storage not in self._trimmed:
            layout = Layout(kept.dtype, kept.shape, kept.strides)
            slot = self._view(layout, (kept.offset, kept.terms), slot, is_on_device)
            # On a device, giving the room back is not worth a launch.
            if not (is_on_device and kept.is_dense()):
                slot = self.after.call(methodcaller("copy", "K"), slot)
            self._trimmed[storage] = kept, slot
        if self._trimmed[storage][0] != kept:
            self._record.refuse("it returns several views of an array whose shape varies")
        return self._trimmed[storage]


def _first_flagged(default: Array, *choices: Array) -> Array:
    """`choices` are flags, each followed by the array that it stands for."""
    for position in range(0, len(choices), 2):
        if choices[position]:
            return choices[position + 1]
    return default


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _by_code(code: Array, codes: list[int], *options: object) -> object:
    return options[codes.index(code.item())]


def _instance(kind: type, state: dict[str, object]) -> object:
    instance: object = kind.__new__(kind)  # type: ignore[call-overload]
    for name, value in state.items():
        object.__setattr__(instance, name, value)
    return instance
