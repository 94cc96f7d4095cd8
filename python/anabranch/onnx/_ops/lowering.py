"""What a lowering is, and the table of them.

A lowering is NumPy code, `function(context, *inputs, **attributes)`. On the tracer's stand-ins it
records primitives, and on real arrays it computes, which is how constants and shapes fold. It never
writes to its inputs.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from anabranch.trace.values import Traced

Tensor: TypeAlias = Any
"""A real array, a NumPy scalar, or a stand-in for either."""
Function = TypeVar("Function", bound=Callable[..., Any])
_UNKNOWN_KEYWORD = re.compile(r"unexpected keyword argument '(\w+)'")


class DeclinedError(Exception):
    """This use of an op is left to the fallback. The message says why."""


class Context(NamedTuple):
    opset: int
    wanted: Sequence[bool]
    """For each output of the node, whether it has a name."""
    is_traced: bool
    """Whether any input is a stand-in."""

    def wants(self, output: int) -> bool:
        return output < len(self.wanted) and self.wanted[output]


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Any]
    static: frozenset[int]
    """The inputs that decide shapes, and so have to be real arrays."""
    unread: frozenset[int]
    """The inputs of which only the shape and the dtype matter."""
    padded: bool
    """Whether its results are `Padded`."""

    def __call__(
        self,
        inputs: Sequence[Tensor],
        attributes: Mapping[str, Any],
        *,
        opset: int,
        wanted: Sequence[bool] = (True,),
    ) -> list[Any]:
        context = Context(opset, wanted, any(isinstance(it, Traced) for it in inputs))
        try:
            with np.errstate(all="ignore"):
                results = self.function(context, *inputs, **attributes)
        except TypeError as cause:
            # A later opset may add an attribute, which must not be ignored.
            if (unknown := _UNKNOWN_KEYWORD.search(str(cause))) and unknown[1] in attributes:
                raise DeclinedError(f"its attribute '{unknown[1]}' has no kernel") from None
            raise
        results = results if type(results) is list else [results]
        if any(wanted[len(results) :]):
            raise ValueError(f"it has {len(wanted)} outputs, but yields {len(results)}")
        return [*results, *[None] * len(wanted)][: len(wanted)]


_LOWERINGS: dict[str, Lowering] = {}


def lowers(
    op_types: str, *, static: Iterable[int] = (), unread: Iterable[int] = (), padded: bool = False
) -> Callable[[Function], Function]:
    """Register a function for these ops, in all their versions. Several results are a list."""

    def register(function: Function) -> Function:
        for op_type in op_types.split():
            assert op_type not in _LOWERINGS, op_type
            _LOWERINGS[op_type] = Lowering(function, frozenset(static), frozenset(unread), padded)
        return function

    return register


def find(op_type: str, domain: str = "") -> Lowering | None:
    return _LOWERINGS.get(op_type) if domain in ("", "ai.onnx") else None


def names() -> list[str]:
    return sorted(_LOWERINGS)
