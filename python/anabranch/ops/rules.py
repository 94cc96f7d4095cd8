"""Users' inference rules, in the form in which Rust calls them.

What goes wrong in one is raised as a clause about the node, which calls it "it".
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from anabranch._native.limits import MOST_AXES
from anabranch._native.ops import Extent
from anabranch.ops.declaration import DTYPE_NAMES, Function
from anabranch.ops.parameters import Parameters, as_attribute, as_held

Fields = tuple[str | None, tuple[Any, ...] | None]
Layouts = list[str | None]


class ArrayType(NamedTuple):
    """What a rule knows of an input. A dimension that is not an int still does arithmetic."""

    shape: tuple[Any, ...]
    dtype: np.dtype[Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)


ArrayType.__module__ = "anabranch.types"


class TypeRule:
    def __init__(self, rule: Function, reference: Parameters, outputs: int) -> None:
        self._rule, self._reference, self._outputs = rule, reference, outputs
        self.parameters = Parameters.of(rule)

    def __call__(self, inputs: Sequence[Fields], attributes: dict[str, Any]) -> list[Fields]:
        """For a graph, which has None in the place of a default that it cannot hold."""
        lost = {
            name: as_held(default)
            for name, default in self._reference.defaults().items()
            if attributes.get(name) is None and as_attribute(default) is None
        }
        return self.apply(inputs, attributes | lost)

    def apply(self, inputs: Sequence[Fields], attributes: dict[str, Any]) -> list[Fields]:
        known = [(dtype, shape) for dtype, shape in inputs if dtype and shape is not None]
        if len(known) < len(inputs):
            return [(None, None)] * self._outputs
        types = [ArrayType(shape, np.dtype(dtype)) for dtype, shape in known]
        attributes = self._reference.beside(len(inputs), attributes)
        try:
            result = self._rule(*types, **_wanted(self.parameters, attributes))
        except Exception as cause:
            raise ValueError(f"its rule raised {type(cause).__name__}: {cause}") from cause
        try:
            several = isinstance(result, list) or self._outputs != 1
            found = [_fields(it) for it in (result if several else [result])]
        except (TypeError, ValueError, KeyError, OverflowError) as cause:
            message = f"its rule returned {result!r}, not (shape, dtype) for each output"
            raise ValueError(message) from cause
        if len(found) != self._outputs:
            message = f"its rule gives {len(found)} outputs, but it declares {self._outputs}"
            raise ValueError(message)
        return found


def _fields(declared: Any) -> Fields:
    shape, dtype = declared
    name = None if dtype is None else DTYPE_NAMES[np.dtype(dtype)]
    if shape is not None and len(shape) > MOST_AXES:
        raise ValueError(shape)
    return name, None if shape is None else tuple(map(_dimension, shape))


def _dimension(extent: Any) -> Any:
    if extent is None or isinstance(extent, Extent):
        return extent
    if operator.index(extent) not in range(2**63):
        raise ValueError(extent)
    return operator.index(extent)


class LayoutRule:
    def __init__(self, rule: Function) -> None:
        self._rule, self._parameters = rule, Parameters.of(rule)

    def __call__(
        self, inputs: Layouts, outputs: Layouts, attributes: dict[str, Any]
    ) -> tuple[Layouts, Layouts]:
        counts = len(inputs), len(outputs)
        try:
            result = self._rule(inputs, outputs, **_wanted(self._parameters, attributes))
        except Exception as cause:
            raise ValueError(f"its layout rule raised {type(cause).__name__}: {cause}") from cause
        are_names = all(isinstance(it, str | None) for it in (*inputs, *outputs))
        if result is not None or not are_names or (len(inputs), len(outputs)) != counts:
            raise ValueError("its layout rule must set items of its two lists to strings in place")
        return inputs, outputs


def _wanted(parameters: Parameters, attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if parameters.takes(name)}
