"""Values of an `ab.Graph` with arithmetic, in which mappings are written."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal, TypeAlias

import numpy as np
import torch

from anabranch.graph import Graph, Port
from anabranch.ops import is_bfloat16
from anabranch.trace.arrays.nodes import is_float

DType: TypeAlias = np.dtype[Any]
Operand: TypeAlias = "Value | float"

DTYPES: dict[Any, DType] = {
    getattr(torch, name): np.dtype(name)
    for name in ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")
}
"""torch computes narrower floats in float32, and its complex functions are not NumPy's."""


def dtype_of(tensor: Any) -> DType:
    if tensor.dtype == torch.bfloat16:
        import_module("ml_dtypes")
        return np.dtype("bfloat16")
    return DTYPES[tensor.dtype]


class UnmappedError(Exception):
    """This use of an op is left to torch. The message says why."""


def require(holds: object, reason: str) -> None:
    if not holds:
        raise UnmappedError(reason)


class Value:
    """Its operators never promote: a Python number takes the dtype of the value beside it."""

    def __init__(self, graph: Graph, port: Port) -> None:
        self.graph, self.port = graph, port
        self.shape: tuple[int, ...] = tuple(map(int, port.shape or ()))  # type: ignore[arg-type]
        self.dtype: DType = np.dtype(port.dtype)
        self.ndim = len(self.shape)

    def apply(self, op: str, *others: Operand, **attributes: Any) -> "Value":
        return apply(op, self, *map(self.like, others), **attributes)

    def like(self, other: Operand) -> "Value":
        return other if isinstance(other, Value) else number(self.graph, other, self.dtype)

    def cast(self, dtype: DType) -> "Value":
        if dtype == self.dtype:
            return self
        require(not is_float(self.dtype) or dtype.kind not in "iu", "it casts floats to integers")
        return self.apply("cast", dtype=dtype)

    def reshape(self, shape: Sequence[int]) -> "Value":
        return self if tuple(shape) == self.shape else self.apply("reshape", shape=list(shape))

    def expand(self, shape: Sequence[int]) -> "Value":
        return self if tuple(shape) == self.shape else self.apply("broadcast_to", shape=list(shape))

    def permute(self, axes: Sequence[int]) -> "Value":
        is_same = list(axes) == list(range(self.ndim))
        return self if is_same else self.apply("transpose", axes=list(axes))

    def swap(self, first: int = -2, second: int = -1) -> "Value":
        axes = list(range(self.ndim))
        if axes:
            axes[first], axes[second] = axes[second], axes[first]
        return self.permute(axes)

    def slice(self, axis: int, start: int | None, stop: int | None, step: int = 1) -> "Value":
        taken = range(self.shape[axis])[start:stop:step]
        stop = taken.stop if taken.stop >= 0 else -self.shape[axis] - 1
        return self.apply("slice", starts=[taken.start], stops=[stop], steps=[step], axes=[axis])

    def reduce(self, op: str, axes: Sequence[int] | int | None = None) -> "Value":
        """Keeps the axes. As in torch, an empty list means all of them."""
        axes = [axes] if isinstance(axes, int) else axes
        return self.apply(op, keepdims=True, **({"axis": axes} if axes and self.ndim else {}))

    # What follows is as much of an array as the shared layers need, which always keep the axes.
    def astype(self, dtype: Any) -> "Value":
        return self.cast(np.dtype(dtype))

    def max(self, axes: Sequence[int] | int | None, *, keepdims: Literal[True]) -> "Value":
        return self.reduce("max", axes)

    def sum(self, axes: Sequence[int] | int | None, *, keepdims: Literal[True]) -> "Value":
        return self.reduce("sum", axes)

    def mean(self, axes: Sequence[int] | int | None, *, keepdims: Literal[True]) -> "Value":
        return self.reduce("mean", axes)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Operand) -> "Value":
        return apply(ufunc.__name__, *map(self.like, operands))

    def __array_function__(self, function: object, types: object, args: Any, kwargs: Any) -> Any:
        return where(*args) if function is np.where else NotImplemented

    def __add__(self, other: Operand) -> "Value":
        return self.apply("add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self.apply("subtract", other)

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __mul__(self, other: Operand) -> "Value":
        return self.apply("multiply", other)

    def __truediv__(self, other: Operand) -> "Value":
        return self.apply("divide", other)

    def __rtruediv__(self, other: float) -> "Value":
        return self.like(other) / self

    def __matmul__(self, other: "Value") -> "Value":
        return self.apply("matmul", other)

    def __neg__(self) -> "Value":
        return self.apply("negative")

    def __lt__(self, other: Operand) -> "Value":
        return self.apply("less", other)

    def __le__(self, other: Operand) -> "Value":
        return self.apply("less_equal", other)

    def __gt__(self, other: Operand) -> "Value":
        return self.apply("greater", other)


@dataclass(frozen=True)
class Result:
    """The type that torch gives an op's first result."""

    graph: Graph
    shape: tuple[int, ...]
    dtype: DType

    def take(self, operand: Operand) -> Value:
        """The operand in the result's dtype, in which most ops compute."""
        return converted(self.graph, operand, self.dtype)

    def describes(self, value: Value) -> bool:
        return (value.shape, value.dtype) == (self.shape, self.dtype)

    def positions(self, count: int) -> Value:
        return Value(self.graph, self.graph.constant(np.arange(count)))

    def require_float(self) -> None:
        require(is_float(self.dtype), f"it is mapped for floats, not {self.dtype}")


def apply(op: str, *inputs: Value, **attributes: Any) -> Value:
    require(op not in ("erf", "erfc") or find_spec("scipy"), f"{op} needs SciPy")
    graph = inputs[0].graph
    return Value(graph, graph.add(op, [it.port for it in inputs], attributes=attributes))


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    model = chosen if isinstance(chosen, Value) else otherwise
    assert isinstance(model, Value)
    return apply("where", condition, model.like(chosen), model.like(otherwise))


def converted(graph: Graph, operand: Operand, dtype: DType) -> Value:
    return operand.cast(dtype) if isinstance(operand, Value) else number(graph, operand, dtype)


def number(graph: Graph, value: float, dtype: DType) -> Value:
    """Some of torch's ops wrap a number that is out of range, and others raise."""
    require(not is_bfloat16(dtype), f"torch does not round {value} to bfloat16")
    if dtype.kind in "iu":
        fits = isinstance(value, int) and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
    else:
        fits = dtype.kind == "b" or not float(np.finfo(dtype).max) < abs(value) < np.inf
    require(fits, f"{value} does not fit {dtype}")
    return Value(graph, graph.constant(np.array(value, dtype)))
