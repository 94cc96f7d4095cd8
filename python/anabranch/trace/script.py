"""Scripts: straight-line programs over Python objects, which Rust runs around a Plan.

A slot names an object. Slots 0 and 1 hold a call's `args` and its `kwargs` (or None); steps fill
the later ones; negative slots are constants.

| Step | Makes | Test | Passes if |
|---|---|---|---|
| item | `a[b]` | is, is_not | `a is b`, `a is not b` |
| attribute | `getattr(a, b)` | has_type | `type(a) is b` |
| call | `a(*rest)` | equals | the types are the same and `a == b` |
| tuple | `(*all,)` | has_length | `len(a) == detail` |
| allocate | an array with a layout | lacks | `b not in a` |
| view | a view of array `a` | has_layout | `a` is an ndarray with that layout |
| evaluate | an offset as an int | has_device_layout | the same, of an aligned CuPy array |
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Slot = int
ARGS: Slot = 0
KWARGS: Slot = 1


class Layout(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    writeable: bool = True
    aligned: bool = True

    @classmethod
    def of(cls, array: Any) -> "Layout":
        """Of a NumPy or a CuPy array. Only the first has these flags."""
        flags = (getattr(array.flags, name, True) for name in ("writeable", "aligned"))
        return cls(array.dtype, array.shape, array.strides, *flags)


class Step(NamedTuple):
    action: str
    target: Slot
    operands: tuple[Slot, ...]
    detail: object


class Frame:
    """The slots that the scripts of one program share."""

    def __init__(self) -> None:
        self.size = 2
        self.constants: list[object] = []
        self.names: dict[Slot, str] = {ARGS: "the positional arguments", KWARGS: "the keywords"}
        """How the user would refer to what a slot holds."""
        self._constant_slots: dict[int, Slot] = {}

    def new_slot(self) -> Slot:
        self.size += 1
        return self.size - 1

    def constant(self, value: object) -> Slot:
        if id(value) not in self._constant_slots:
            self._constant_slots[id(value)] = ~len(self.constants)
            self.constants.append(value)
        return self._constant_slots[id(value)]


class Script:
    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.steps: list[Step] = []
        self._seen: dict[tuple[str, tuple[Slot, ...]], Slot] = {}

    def make(self, action: str, *operands: Slot, detail: object = None) -> Slot:
        self.steps.append(Step(action, self.frame.new_slot(), operands, detail))
        return self.steps[-1].target

    def call(self, function: Callable[..., object], *arguments: Slot) -> Slot:
        return self.make("call", self.frame.constant(function), *arguments)

    def fetch(self, action: str, *operands: Slot, name: str) -> Slot:
        """A step without effects, which is made only once."""
        if (action, operands) not in self._seen:
            slot = self._seen[action, operands] = self.make(action, *operands)
            self.frame.names[slot] = name
        return self._seen[action, operands]

    def item(self, container: Slot, key: object, name: str) -> Slot:
        return self.fetch("item", container, self.frame.constant(key), name=name)

    def attribute(self, owner: Slot, attribute: str, name: str) -> Slot:
        return self.fetch("attribute", owner, self.frame.constant(attribute), name=name)

    def pure_call(self, function: Callable[..., object], *arguments: Slot, name: str) -> Slot:
        return self.fetch("call", self.frame.constant(function), *arguments, name=name)

    def test(self, action: str, *operands: Slot, detail: object = None) -> None:
        if (action, operands) not in self._seen:
            self._seen[action, operands] = operands[0]
            self.steps.append(Step(action, operands[0], operands, detail))

    def expect(self, action: str, slot: Slot, value: object) -> None:
        """Test a slot against a constant."""
        if slot >= 0 or action == "lacks":
            self.test(action, slot, self.frame.constant(value))
