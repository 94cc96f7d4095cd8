"""What lowerings share: reading arguments, and the calls that NumPy does not dispatch."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from anabranch import control
from anabranch.onnx._ops.lowering import Context, DeclinedError, Tensor
from anabranch.trace.arrays import creation, nodes, padding
from anabranch.trace.arrays.operands import as_array
from anabranch.trace.values import Traced, TracedArray
from anabranch.trace.views import DType

State = TypeVar("State")

_DTYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64",
    9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 14: "complex64",
    15: "complex128",
}  # fmt: skip
"""By ONNX's code."""
_LARGEST_TABLE = 2**28


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        raise DeclinedError(f"ONNX's data type {code} has no kernels")
    return np.dtype(_DTYPES[code])


def is_real(tensor: Tensor) -> bool:
    return not isinstance(tensor, Traced)


def ints(values: Tensor | Sequence[int]) -> list[int]:
    """A static input, or the attribute that it was in an older opset."""
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"it needs integers, not {array.dtype}")
    return list(array.ravel().tolist())


def only(value: Tensor | float) -> Any:
    """A static input with one element, as a Python number."""
    if np.size(value) != 1:
        raise ValueError(f"it needs one number, not a tensor of shape {np.shape(value)}")
    return np.asarray(value).item()


def scalar(tensor: Tensor) -> Tensor:
    """An input with one element, without axes."""
    if tensor.size != 1:
        raise ValueError(f"it needs one number, not a tensor of shape {tensor.shape}")
    return tensor.reshape(())[()] if is_real(tensor) else tensor.reshape(())


def choice(attribute: str, value: Any, options: Collection[Any]) -> None:
    if value not in options:
        raise ValueError(
            f"its {attribute} is {value!r}, not one of {', '.join(map(repr, options))}"
        )


def require_rank(name: str, tensor: Tensor, *ranks: int) -> None:
    if tensor.ndim not in ranks:
        count = " or ".join(map(str, ranks))
        raise ValueError(f"{name} must have {count} axes, but has the shape {tensor.shape}")


def require_shape(name: str, tensor: Tensor | None, shape: tuple[int, ...]) -> None:
    if tensor is not None and tensor.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, but has {tensor.shape}")


def require_fit(name: str, tensor: Tensor | None, shape: tuple[int, ...]) -> None:
    """ONNX's unidirectional broadcasting."""
    if tensor is None:
        return
    pairs = zip(tensor.shape[::-1], shape[::-1], strict=False)
    if tensor.ndim > len(shape) or any(extent not in (1, wanted) for extent, wanted in pairs):
        raise ValueError(f"{name} has the shape {tensor.shape}, which does not fit {shape}")


def tabulated(count: int) -> int:
    """The size of a table that is about to be worked out while planning."""
    if count > _LARGEST_TABLE:
        raise MemoryError(f"a table of {count:,} elements is too large")
    return count


def require_alike(first: Tensor, *others: Tensor | None) -> None:
    """NumPy would promote, and so hide a fault in the model."""
    for other in others:
        if other is not None and other.dtype != first.dtype:
            raise TypeError(f"its inputs must have one dtype, not {first.dtype} and {other.dtype}")


def require(holds: Tensor, kind: type[Exception], message: str) -> None:
    """Fail unless the condition holds everywhere: now, or for a stand-in in mid-run."""
    if not is_real(holds):
        nodes.require(holds.window, kind, message)
    elif not np.all(holds):
        raise kind(message)


def cast(tensor: Tensor, dtype: Any) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.astype(dtype)


def widened(tensor: Tensor) -> Tensor:
    """float16 as float32, so that an op of several steps rounds once."""
    return cast(tensor, nodes.accumulator(tensor.dtype))


def inexact(tensor: Tensor) -> Tensor:
    return widened(tensor) if tensor.dtype.kind == "f" else cast(tensor, np.float64)


def saturated(values: Tensor, dtype: DType) -> Tensor:
    """Floats in a dtype. For an integer dtype they are rounded and kept within its range."""
    if dtype.kind in "iu":
        limits, kind = np.iinfo(dtype), values.dtype.type
        highest = kind(limits.max)
        highest = highest if int(highest) <= limits.max else np.nextafter(highest, kind(0))
        values = np.clip(np.rint(values), kind(limits.min), highest)
    return cast(values, dtype)


def lowest(dtype: DType) -> Any:
    if dtype.kind == "b":
        return np.False_
    return dtype.type(-np.inf if dtype.kind == "f" else np.iinfo(dtype).min)


def lift(context: Context, tensor: Tensor) -> Tensor:
    """A tensor that stand-ins can index. NumPy does not hand such a subscript over."""
    return as_array(tensor) if context.is_traced else np.asarray(tensor)


def copy(context: Context, tensor: Tensor) -> Tensor:
    """A new array in C order, into which the lowering may write."""
    return lift(context, tensor).copy()


def full(context: Context, shape: Sequence[int], value: Any, dtype: Any) -> Tensor:
    return (creation.full if context.is_traced else np.full)(tuple(shape), value, dtype)


def positions(context: Context, count: int, axes_after: int = 0) -> Tensor:
    """0, 1, 2... along an axis that is followed by so many of extent 1."""
    numbers: Tensor = creation.arange(count) if context.is_traced else np.arange(count)
    return numbers.reshape(count, *[1] * axes_after) if axes_after else numbers


def repeat(
    context: Context, count: Any, body: Callable[[Any, State], State], state: State
) -> State:
    """`fori_loop`. On real arrays it is a plain loop, even while a trace is active."""
    if context.is_traced and not (is_real(count) and count <= 1):
        return control.fori_loop(0, count, body, state)
    for index in range(count):
        state = body(index, state)
    return state


def repeat_while(
    context: Context, test: Callable[[State], Any], body: Callable[[State], State], state: State
) -> State:
    if context.is_traced:
        return control.while_loop(test, body, state)
    while test(state):
        state = body(state)
    return state


def axis_in(tensor: Tensor, axis: int) -> int:
    return normalize_axis_index(axis, tensor.ndim)


def per_channel(tensor: Tensor, rank: int) -> Tensor:
    """A parameter whose first axis is the channels', for data of shape (N, C, ...)."""
    return tensor.reshape(*tensor.shape, *[1] * (rank - 1 - tensor.ndim))


def padded(
    context: Context, x: Tensor, pairs: Sequence[tuple[int, int]], value: Tensor = 0
) -> Tensor:
    """With `pairs` elements before and after its last axes. A negative number removes them."""
    if not any(before or after for before, after in pairs):
        return x
    kept, inside, shape = [], [], list(x.shape[: x.ndim - len(pairs)])
    for extent, (before, after) in zip(x.shape[len(shape) :], pairs, strict=True):
        if extent + before + after < 0:
            raise ValueError(f"the pads {before} and {after} remove more than {extent} elements")
        start, count = max(-before, 0), max(extent + min(before, 0) + min(after, 0), 0)
        kept.append(slice(start, start + count))
        inside.append(slice(max(before, 0), max(before, 0) + count))
        shape.append(extent + before + after)
    x = x[(..., *kept)] if min(map(min, pairs)) < 0 else x
    if x.shape == tuple(shape):
        return x
    if isinstance(x, TracedArray) and x.size:
        # In the layout that it has, which a convolution may have chosen.
        pads = [(max(before, 0), max(after, 0)) for before, after in pairs]
        filling = full(context, (), value, x.dtype).window
        return TracedArray(padding.padded(x.window, pads, filling, x.window.memory_order()))
    result = full(context, shape, value, x.dtype)
    result[(..., *inside)] = x
    return result
