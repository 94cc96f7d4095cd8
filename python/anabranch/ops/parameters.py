"""Reads an op's inputs and attributes off the parameters of its reference."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

import numpy as np

from anabranch.ops.declaration import DTYPE_NAMES, Function

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


@dataclass(frozen=True)
class Parameters:
    """What is passed by position is an input, and what is passed by keyword is an attribute.

    So a positional parameter that has a default can be either.
    """

    positional: tuple[str, ...] = ()
    inputs: tuple[int, int | None] = (0, None)
    named: tuple[Parameter, ...] = ()
    """Those that can be attributes."""
    takes_any_keyword: bool = False

    @classmethod
    def of(cls, function: Function) -> "Parameters":
        if isinstance(function, np.ufunc):
            return cls(inputs=(function.nin, function.nin))
        try:
            parameters = inspect.signature(function).parameters.values()
        except ValueError:  # A function written in C need not tell.
            return cls()
        kinds = {it.kind for it in parameters}
        positional = [it for it in parameters if it.kind in _POSITIONAL]
        fewest = sum(it.default is Parameter.empty for it in positional)
        return cls(
            tuple(it.name for it in positional),
            (fewest, None if Parameter.VAR_POSITIONAL in kinds else len(positional)),
            tuple(it for it in list(parameters)[fewest:] if it.kind in _NAMED),
            Parameter.VAR_KEYWORD in kinds,
        )

    def required(self) -> tuple[str, ...]:
        return tuple(it.name for it in self.named if it.default is Parameter.empty)

    def defaults(self) -> dict[str, Any]:
        return {it.name: it.default for it in self.named if it.default is not Parameter.empty}

    def takes(self, keyword: str) -> bool:
        names = (*self.positional, *(it.name for it in self.named))
        return self.takes_any_keyword or keyword in names

    def first_missing(self, other: "Parameters") -> str | None:
        """An attribute of `other` that this function is known not to take."""
        names = (it.name for it in other.named if not self.takes(it.name))
        return None if self == Parameters() else next(names, None)

    def beside(self, inputs: int, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes, less those whose parameters are filled by so many inputs."""
        filled = self.positional[:inputs]
        return {name: value for name, value in attributes.items() if name not in filled}


def as_held(value: Any) -> Any:
    """The value as a graph would hold it, or itself if a graph could not."""
    if isinstance(value, tuple | list):
        return tuple(map(as_held, value))
    return value if (held := as_attribute(value)) is None else held


def as_attribute(value: Any) -> Any:
    """The value as a graph would hold it, or None if a graph could not."""
    if isinstance(value, tuple | list):
        return tuple(map(as_attribute, value))
    if isinstance(value, np.dtype | type):
        return np.dtype(value) if np.dtype(value) in DTYPE_NAMES else None
    if isinstance(value, np.ndarray):
        return value if value.dtype in DTYPE_NAMES else None
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**63 else None
    return value if isinstance(value, float | str | bytes) else None
