"""Gives each value from outside its stand-in, and the tests under which that is right."""

import functools
import operator
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from anabranch import _native, devices
from anabranch._native.limits import MOST_TRACED_ITEMS
from anabranch.trace import scalars
from anabranch.trace.arrays.nodes import is_supported
from anabranch.trace.conversion import converted
from anabranch.trace.frames import compares_bools_by_identity, compares_identities, obstacle
from anabranch.trace.record import Record
from anabranch.trace.registry import CALLEES, SELF_TRACING
from anabranch.trace.sandbox import effects, library, plainness
from anabranch.trace.sandbox.identity import require_distinct
from anabranch.trace.sandbox.namespace import Namespace
from anabranch.trace.sandbox.objects import Outside, Proxy, outside_of
from anabranch.trace.script import Slot
from anabranch.trace.values import Scalar, TracedArray

_FIXED_INT_VALUES = 2
"""An int specialises the plan until it has had more values than this."""
_VALUE_TYPES = (bool, int, str, bytes, range, np.bool, np.dtype)


class Assignment(NamedTuple):
    """`write(target, key, value)`, which `read(target, key)` reads back."""

    write: Callable[[Any, Any, Any], None]
    read: Callable[[Any, Any], Any]
    target: Slot
    key: object
    value: object


class _Lifted(NamedTuple):
    original: Any
    slot: Slot
    stand_in: Any


class Sandbox:
    def __init__(self, record: Record, int_values: dict[str, set[int]]) -> None:
        """`int_values` holds the values that each int has had in earlier traces."""
        self.record, self.tests = record, record.tests
        self.compares_identities = False
        """Whether the function may have asked if two objects are the same one."""
        self._compares_bools = False
        self._int_values, self._items = int_values, 0
        self._lifted: dict[int, _Lifted] = {}
        self._slots: dict[int, Slot] = {}
        self._contents: dict[int, dict[Any, Any]] = {}
        self._namespaces: dict[int, Namespace] = {}
        record.without_effects = functools.partial(effects.forbidden, self)

    def lift(self, value: Any, slot: Slot) -> Any:
        kind, tests = type(value), self.tests
        if value is None or value is Ellipsis:
            tests.expect("is", slot, value)
            return value
        if (
            isinstance(value, _VALUE_TYPES)
            and plainness.is_plain_value(value)
            and not self._keeps_changing(value, slot)
        ):
            tests.expect("equals", slot, value)
            return value
        if scalars.is_number(value):
            tests.expect("has_type", slot, kind)
            return Scalar(slot, value)
        if (known := self._lifted.get(id(value))) is not None and kind is not tuple:
            if known.slot != slot:
                tests.test("is", slot, known.slot)
            return known.stand_in
        is_control = kind is FunctionType and value in SELF_TRACING
        if (trusted := value if is_control else library.stand_in(value)) is not plainness.UNKNOWN:
            tests.expect("equals" if plainness.compares_by_value(value) else "is", slot, value)
            return trusted
        if kind is np.ndarray and is_supported(value.dtype):
            array = TracedArray(self.record.add_input(value, slot), writeable=value.flags.writeable)
            return self._remember(value, slot, array)
        # An array with arithmetic of its own keeps it, and is adopted only by CuPy's functions.
        if devices.is_cupy(value) or (not hasattr(kind, "__add__") and devices.is_foreign(value)):
            from anabranch.trace.gpu import inputs

            return self._remember(value, slot, inputs.lift(self.record, value, slot))
        if isinstance(value, type | ModuleType):
            tests.expect("is", slot, value)
            slot = self.record.frame.constant(value)
            self.record.frame.names[slot] = value.__name__
        tests.expect("has_type", slot, kind)
        is_container = kind in (tuple, list, dict, OrderedDict) or plainness.is_plain_named_tuple(
            kind
        )
        if is_container and self._items + len(value) <= MOST_TRACED_ITEMS:
            self._items += len(value)
            return self._container(value, slot)
        return self._remember(value, slot, Proxy(Outside(self, value, slot)))

    def lift_constant(self, value: Any, name: str) -> Any:
        slot = self.record.frame.constant(value)
        self.record.frame.names[slot] = name
        return self.lift(value, slot)

    def lift_attribute(
        self, owner: Any, slot: Slot, attribute: str, name: str | None = None
    ) -> Any:
        name = name or f"{self.name(slot)}.{attribute}"
        return self.lift(getattr(owner, attribute), self.tests.attribute(slot, attribute, name))

    def name(self, slot: Slot) -> str:
        return self.record.frame.names[slot]

    def slot_of(self, stand_in: object) -> Slot | None:
        """The slot of the object from outside that something stands for."""
        return self._slots.get(id(stand_in))

    def _remember(self, value: Any, slot: Slot, stand_in: Any) -> Any:
        key = id(value) if type(value) is not tuple else id(stand_in)
        self._lifted[key] = _Lifted(value, slot, stand_in)
        self._slots[id(stand_in)] = slot
        return stand_in

    def _keeps_changing(self, value: object, slot: Slot) -> bool:
        if type(value) is not int or slot < 0:
            return False
        seen = self._int_values.setdefault(self.name(slot), set())
        if len(seen) <= _FIXED_INT_VALUES:
            seen.add(value)
        return len(seen) > _FIXED_INT_VALUES

    def lift_items(self, container: Any, slot: Slot, name: Callable[[Any], str]) -> dict[Any, Any]:
        if isinstance(container, dict):
            keys: Any = tuple(container)
            if not all(map(plainness.is_plain_value, keys)):
                self.record.refuse(f"{self.name(slot)} has keys that are not plain values")
            self.tests.expect(
                "equals",
                self.tests.pure_call(tuple, slot, name=f"the keys of {self.name(slot)}"),
                keys,
            )
        else:
            keys = range(len(container))
            self.tests.test("has_length", slot, detail=len(container))
        return {
            key: self.lift(container[key], self.tests.item(slot, key, name(key))) for key in keys
        }

    def _container(self, value: Any, slot: Slot) -> Any:
        def name(key: object) -> str:
            return f"{self.name(slot)}[{key!r}]"

        if isinstance(value, tuple):
            lifted = self.lift_items(value, slot, name).values()
            return (
                self._remember(value, slot, tuple.__new__(type(value), lifted)) if value else value
            )
        # Remembered while still empty, since it may contain itself.
        stand_in = self._remember(value, slot, type(value)())
        items = self._contents[id(value)] = self.lift_items(value, slot, name)
        stand_in.update(items) if isinstance(value, dict) else stand_in.extend(items.values())
        return stand_in

    def namespace(self, real: dict[str, Any], slot: Slot | None = None) -> Namespace:
        """Globals in a slot may be another dict on each call, as after unpickling by value."""
        if id(real) not in self._namespaces:
            is_modules = (
                getattr(sys.modules.get(real.get("__name__", "")), "__dict__", None) is real
            )
            home = self.record.frame.constant(real) if slot is None or is_modules else slot
            self._namespaces[id(real)] = Namespace(self, real, home)
        namespace = self._namespaces[id(real)]
        found = self.record.frame.constant(real) if slot is None else slot
        if found != namespace.slot:
            self.tests.test("is", max(found, namespace.slot), min(found, namespace.slot))
        return namespace

    def callable_for(self, value: Any, slot: Slot) -> Callable[..., Any] | None:
        """What to run inside for a function from outside, or None if it is none."""
        if type(value) in CALLEES:
            self.tests.expect("is", slot, value)
            return functools.partial(CALLEES[type(value)], self, value)
        if isinstance(value, _native.Dispatcher):
            return self.lift_attribute(value, slot, "__wrapped__", self.name(slot))  # type: ignore[no-any-return]
        if isinstance(value, MethodType):
            function = self.lift_attribute(value, slot, "__func__", self.name(slot))
            return functools.partial(function, self.lift_attribute(value, slot, "__self__", "self"))
        if (
            isinstance(value, functools.partial)
            and type(value).__call__ is functools.partial.__call__
        ):
            function, args, keywords = (
                self.lift_attribute(value, slot, it) for it in ("func", "args", "keywords")
            )
            return functools.partial(function, *args, **keywords)
        if isinstance(value, FunctionType) and plainness.is_user_code(value):
            return self._enclose(value, slot)
        return None

    def _enclose(self, function: FunctionType, slot: Slot) -> FunctionType:
        """The function with converted code, and with its globals, closure and defaults lifted."""
        code, tests, name = function.__code__, self.tests, self.name(slot)
        if (reason := obstacle(code)) is not None:
            self.record.refuse(f"{name} {reason}")
        self.compares_identities |= compares_identities(code)
        # Tested by code rather than by identity, so that a fresh lambda or closure still fits.
        tests.expect("equals", tests.attribute(slot, "__code__", name), code)
        home = tests.attribute(slot, "__globals__", name) if slot >= 0 else None
        cells = []
        for at, (variable, cell) in enumerate(
            zip(code.co_freevars, function.__closure__ or (), strict=True)
        ):
            place = (
                self.record.frame.constant(cell)
                if slot < 0
                else tests.item(tests.attribute(slot, "__closure__", name), at, variable)
            )
            cells.append(self._cell(cell, place, variable))
        code, cells = converted(function, cells)
        self._compares_bools |= compares_bools_by_identity(code)
        enclosed = FunctionType(
            code, self.namespace(function.__globals__, home), function.__name__, None, tuple(cells)
        )
        for defaults in ("__defaults__", "__kwdefaults__"):
            if getattr(function, defaults) is not None:
                setattr(enclosed, defaults, self.lift_attribute(function, slot, defaults))
        return enclosed

    def _cell(self, cell: CellType, slot: Slot, variable: str) -> Any:
        if (known := self._lifted.get(id(cell))) is not None:
            if known.slot != slot:
                self.tests.test("is", slot, known.slot)
            return known.stand_in
        self.record.frame.names[slot] = variable
        stand_in = self._remember(cell, slot, CellType())
        self._contents[id(cell)] = {}
        if _cell_items(cell):
            stand_in.cell_contents = self.lift_attribute(cell, slot, "cell_contents", variable)
            self._contents[id(cell)] = _cell_items(stand_in)
        else:
            self.tests.expect("equals", self.tests.pure_call(_cell_items, slot, name=variable), {})
        return stand_in

    def finish(self) -> list[Assignment]:
        """What the function assigned to globals, closure variables, attributes and items.

        Objects that it assigned to, or compared, must not turn out to be one in a later call.
        """
        self.record.watch()
        if self.compares_identities and self.record.has_links:
            self.record.refuse("it uses `is`, and a branch or loop may hand back an older array")
        if self._compares_bools and self.record.has_bools:
            self.record.refuse(
                "it uses `is True` or `is False`, and has bools that only a run knows"
            )
        assignments = self.assignments()
        slots: dict[type, list[Slot]] = defaultdict(list)
        for lifted in self._lifted.values():
            slots[type(lifted.original)].append(lifted.slot)
        written = {assignment.target for assignment in assignments}
        for kind, alike in slots.items():
            if (self.compares_identities and not issubclass(kind, tuple)) or written & {*alike}:
                require_distinct(self.tests, alike)
        if assignments:
            require_distinct(self.tests, [it.slot for it in self._namespaces.values()])
            self._refuse_shared_attributes()
        return assignments

    def holders(self) -> Iterator[tuple[Any, dict[Any, Any]]]:
        """The stand-ins that can be assigned to, each with the table that it started with."""
        yield from ((it, {}) for it in self._namespaces.values())
        for original, _, stand_in in self._lifted.values():
            if type(stand_in) is Proxy or id(original) in self._contents:
                yield stand_in, self._contents.get(id(original), {})

    def assignments(self) -> list[Assignment]:
        to_globals = (
            Assignment(operator.setitem, operator.getitem, namespace.slot, name, value)
            for namespace in self._namespaces.values()
            for name, value in namespace.assigned().items()
        )
        return [
            *to_globals,
            *(it for lifted in self._lifted.values() for it in self._changes(lifted)),
        ]

    def _changes(self, lifted: _Lifted) -> Iterator[Assignment]:
        original, slot, stand_in = lifted
        if type(stand_in) is Proxy:
            for name, value in outside_of(stand_in).assigned.items():
                yield Assignment(_set_attribute, getattr, slot, name, value)
        elif (before := self._contents.get(id(original))) is not None:
            is_cell = isinstance(stand_in, CellType)
            after = (
                _cell_items(stand_in)
                if is_cell
                else stand_in
                if isinstance(stand_in, dict)
                else dict(enumerate(stand_in))
            )
            grew = isinstance(stand_in, list) and len(after) > len(before)
            if (
                grew
                or list(after)[: len(before)] != list(before)
                or not all(map(plainness.is_plain_value, after))
            ):
                self.record.refuse(f"it adds to or removes from {self.name(slot)}")
            access: Any = (setattr, getattr) if is_cell else (operator.setitem, operator.getitem)
            for key, value in after.items():
                if key not in before or value is not before[key]:
                    yield Assignment(access[0], access[1], slot, key, value)

    def _refuse_shared_attributes(self) -> None:
        """A dict from `vars` or `globals` has a stand-in that is unaware of its owner's."""
        owners = (it.original for it in self._lifted.values() if type(it.original).__dictoffset__)
        for key in (*self._namespaces, *(id(getattr(it, "__dict__", None)) for it in owners)):
            if (shared := self._lifted.get(key)) is not None:
                self.record.refuse(f"{self.name(shared.slot)} holds the attributes of an object")


def _cell_items(cell: CellType) -> dict[str, Any]:
    try:
        return {"cell_contents": cell.cell_contents}
    except ValueError:
        return {}


def _set_attribute(target: object, name: str, value: object) -> None:
    # A `__setattr__` written in Python has already run, inside the sandbox.
    custom = isinstance(type(target).__setattr__, FunctionType)
    (object.__setattr__ if custom else setattr)(target, name, value)
