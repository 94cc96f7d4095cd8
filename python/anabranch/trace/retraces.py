"""Says in words why a program does not fit a call."""

import reprlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch.trace.script import ARGS, KWARGS, Frame, Layout, Slot, Step


@dataclass(frozen=True)
class Tests:
    frame: Frame
    steps: list[Step]

    def explain(self, position: int, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> str:
        """Describe the failure that `Program.misfit` reported."""
        if position < 0:
            return "the arrays overlap differently"
        step = self.steps[position]
        name = self.frame.names.get(step.target, "an input")
        try:
            values = self._fetch(position, {ARGS: args, KWARGS: kwargs or None})
            found, *others = (values[slot] for slot in step.operands)
        except Exception:  # Another thread has changed the inputs since.
            return f"{name} changed"
        match step.action:
            case "has_layout":
                assert isinstance(step.detail, Layout)
                return f"{name} {_layout_change(step.detail, found)}"
            case "has_device_layout":
                assert isinstance(step.detail, tuple)
                kind, device, *fields = step.detail
                if type(found) is kind and found.data.device_id != device:
                    return f"{name} moved from cuda:{device} to cuda:{found.data.device_id}"
                return f"{name} {_layout_change(Layout(*fields), found, kind)}"
            case "has_type":
                return f"{name} changed type from {others[0].__name__} to {type(found).__name__}"
            case "has_length":
                return f"the length of {name} changed from {step.detail} to {len(found)}"
            case "lacks":
                return f"{others[0]} was added to {name}"
            case "equals" if not isinstance(found, bytes):
                return f"{name} changed from {reprlib.repr(others[0])} to {reprlib.repr(found)}"
            case "equals" | "is" | "is_not":
                return f"{name} changed"
        return f"{name} could not be had as before"

    def _fetch(self, count: int, values: dict[Slot, Any]) -> dict[Slot, Any]:
        values.update((~at, constant) for at, constant in enumerate(self.frame.constants))
        for step in self.steps[:count]:
            first, *rest = (values[slot] for slot in step.operands)
            if step.action == "item":
                values[step.target] = first[rest[0]]
            elif step.action == "attribute":
                values[step.target] = getattr(first, rest[0])
            elif step.action == "call":
                values[step.target] = first(*rest)
        return values


def _layout_change(before: Layout, found: Any, kind: type = np.ndarray) -> str:
    if type(found) is not kind:
        if type(found).__name__ == kind.__name__:
            return f"changed from a {kind.__module__} array to a {type(found).__module__} array"
        return f"changed type from ndarray to {type(found).__name__}"
    after = Layout.of(found)
    changes = {
        field: (old, new)
        for field, old, new in zip(Layout._fields, before, after, strict=True)
        if old != new
    }
    if changes.keys() & {"dtype", "shape"}:
        changes.pop("strides", None)
    if not changes:
        return "is no longer aligned"
    return "changed " + " and ".join(
        f"{field} from {old} to {new}" for field, (old, new) in changes.items()
    )
