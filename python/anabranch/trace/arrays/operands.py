"""Turns what users pass to NumPy into operands, with NumPy 2's rules for Python scalars."""

from typing import Any

import numpy as np

from anabranch.errors import error
from anabranch.ops import is_bfloat16
from anabranch.trace import scalars
from anabranch.trace.arrays import nodes
from anabranch.trace.extents import varies
from anabranch.trace.record import current
from anabranch.trace.registry import NoKernelError
from anabranch.trace.values import (
    Kind,
    Scalar,
    Traced,
    TracedArray,
    apply,
    is_traced,
    leaves,
    map_leaves,
)
from anabranch.trace.views import ANY_INTEGER, Array, DType, Operand, Shape, View, stride_order

_WEAK_TYPES = (int, float, complex)


def type_of(value: object) -> type:
    """The type that a value has when the function runs as plain Python."""
    return value.python_type() if isinstance(value, Traced) else type(value)


def weak_type(value: object) -> type | None:
    """int, float or complex for a Python scalar, which adapts to the other operands' dtype."""
    if type(value) is TracedArray and value.kind is not Kind.PYTHON_SCALAR:
        return None
    kind = type_of(value)
    return kind if kind in _WEAK_TYPES else None


def prepare(value: Any) -> Any:
    """A scalar as it is, and anything else as a traced array."""
    if isinstance(value, Traced) or scalars.is_number(value):
        return value
    return as_array(value)


def dtype_of(value: Any) -> DType:
    """The dtype that a prepared value has by itself."""
    if type(value) is TracedArray:
        return value.window.dtype
    if isinstance(value, np.generic):
        return value.dtype
    number = value.value if isinstance(value, Scalar) else value
    return nodes.supported(np.asarray(number).dtype)


def result_type(*values: Any) -> DType:
    """The common dtype of prepared values, in native byte order."""
    samples = [weak() if (weak := weak_type(value)) else dtype_of(value) for value in values]
    return nodes.native(np.result_type(*samples))


def operand(value: Any, dtype: DType | None = None) -> Operand:
    """A value in a native dtype. A Python int that does not fit raises, as in NumPy."""
    if type(value) is TracedArray and value.window.dtype is dtype and not weak_type(value):
        return value.window
    if isinstance(value, np.generic) and value.dtype is dtype:
        return value
    value = prepare(value)
    if dtype is None:
        dtype = nodes.native(dtype_of(value))
        if isinstance(value, Scalar) and dtype.kind in "iu":
            # Larger ints become uint64 or objects.
            scalars.compute(_dtype_kind, [value])
    if is_bfloat16(dtype) and (isinstance(value, Scalar) or weak_type(value)):
        return nodes.cast(operand(value, np.dtype(np.float32)), dtype)
    if isinstance(value, TracedArray):
        return (
            _weak(value.window, dtype) if weak_type(value) else nodes.cast_view(value.window, dtype)
        )
    if not isinstance(value, Scalar):
        return _literal(value, dtype)
    if not isinstance(value.value, np.generic) and not (
        type(value.value) is float and dtype.kind in "fc"
    ):
        value = scalars.compute(_literal, [value, dtype])
        if not isinstance(value, Scalar):
            return _literal(value, dtype)
    number: Any = np.asarray(value.value)[()]
    return nodes.cast_view(current().add_scalar(number, value.slot, value.concrete), dtype)


def view_of(value: Any, dtype: DType | None = None) -> View:
    return nodes.in_memory(operand(value, dtype))


def mask_of(where: Any) -> Operand:
    """A `where=` argument. NumPy decides what to make of one that is not boolean."""
    if (mask := operand(where)).dtype != nodes.BOOL:
        raise NoKernelError
    return mask


def _dtype_kind(number: int) -> str:
    return np.asarray(number).dtype.kind


def _weak(number: View, dtype: DType) -> View:
    """A Python number that exists only at run time, as NumPy converts it."""
    if number.dtype.kind == "i" and dtype.kind in "iu":
        known, limits = number.storage.integer or ANY_INTEGER, np.iinfo(dtype)
        for op, limit, may_pass in (
            ("greater_equal", limits.min, known.low < limits.min),
            ("less_equal", limits.max, known.high > limits.max),
        ):
            if may_pass:
                fits = nodes.elementwise(op, [number, np.int64(limit)], nodes.BOOL)
                nodes.require(fits, OverflowError, f"Python integer out of bounds for {dtype}")
    elif number.dtype.kind == "i" and dtype.kind in "fc":
        number = nodes.cast_view(number, np.dtype(float))
    elif dtype.kind not in "cb" and (dtype.kind != "f" or number.dtype.kind == "c"):
        raise NoKernelError
    return nodes.cast_view(number, dtype)


def _literal(number: Any, dtype: DType) -> np.generic:
    if isinstance(number, np.generic):
        return nodes.cast(number, dtype)  # type: ignore[return-value]
    with np.errstate(all="ignore"):
        return np.array(number, dtype)[()]  # type: ignore[return-value]


def stored(value: Any, dtype: DType) -> Operand:
    """A value as item assignment converts it."""
    if isinstance(value, TracedArray):
        if value.python_type() is not np.ndarray:
            _check_scalar(value, dtype)
            return operand(value, nodes.native(dtype))
        return value.window
    if scalars.are_early([value]):
        same = isinstance(value, Scalar) and type(value.value) is float and dtype.kind in "fc"
        same = same or is_bfloat16(dtype)
        return operand(
            value if same else scalars.compute(_through_cell, [value, dtype]), nodes.native(dtype)
        )
    return as_array(value, dtype).window


def _through_cell(value: Any, dtype: DType) -> Any:
    cell = np.empty(1, dtype)
    with np.errstate(all="ignore"):
        cell[0] = value
    return cell[0]


def _check_scalar(value: TracedArray, dtype: DType) -> None:
    """NumPy stores a scalar in a signed integer array by way of a Python int, which can raise."""
    if dtype.kind != "i" or np.can_cast(value.dtype, dtype) or value.dtype.kind == "c":
        return
    limits = np.iinfo(dtype)
    number: Any = as_array(value, np.dtype(float) if nodes.is_float(value.dtype) else None)
    if nodes.is_float(value.dtype):
        nodes.require((number == number).window, ValueError, "cannot convert float NaN to integer")
        number = apply(np.trunc, number)
    fits = (number >= limits.min) & (number < limits.max + 1)
    nodes.require(fits.window, OverflowError, f"a value is out of bounds for {dtype}")


def constant(array: Array) -> TracedArray:
    """A new array with the values and the layout of one that was computed while tracing."""
    if type(array) is not np.ndarray:
        current().refuse(f"it uses a {type(array).__name__}")
    nodes.supported(array.dtype)
    order = stride_order(array.strides)
    source = current().add_constant(array.transpose(order)).transposed(np.argsort(order).tolist())
    return TracedArray(nodes.copy(source, order=order), writeable=array.flags.writeable)


def as_array(value: Any, dtype: DType | None = None) -> TracedArray:
    """`np.asarray`. An array that already has the dtype is returned as it is."""
    if isinstance(value, TracedArray) and value.kind is Kind.ARRAY:
        if dtype is None or value.dtype == dtype:
            return value
        return TracedArray(nodes.copy(value.window, dtype, value.window.memory_order()))
    if isinstance(value, TracedArray | Scalar):
        return TracedArray(nodes.copy(operand(value, dtype and nodes.native(dtype)), dtype))
    if not is_traced(value):
        return constant(np.asarray(value, dtype))
    return _assemble(map_leaves(prepare, value), dtype)


def _assemble(nested: Any, dtype: DType | None) -> TracedArray:
    """An array from nested sequences that hold traced values."""
    convert = operand if dtype is None else stored
    if dtype is None:
        dtype = nodes.native(np.result_type(*{dtype_of(leaf) for leaf in leaves(nested)}))
        for leaf in leaves(nested):
            if isinstance(leaf, Scalar) and type(leaf.value) is int:
                scalars.compute(_dtype_kind, [leaf])
    result = current().allocate(_nested_shape(nested), dtype)
    pending = [(result, nested)]
    while pending:
        target, item = pending.pop()
        if isinstance(item, tuple | list):
            rows = (
                target.without_axes([0]).as_dtype(dtype, at * target.strides[0])
                for at in range(len(item))
            )
            pending += zip(rows, item, strict=True)
        else:
            nodes.assign(target, convert(item, nodes.native(dtype)))
    return TracedArray(result)


def _nested_shape(nested: Any) -> Shape:
    if not isinstance(nested, tuple | list):
        return nested.shape if isinstance(nested, TracedArray) else ()
    shapes = {_nested_shape(item) for item in nested}
    if len(shapes) > 1:
        if any(map(varies, shapes)):
            raise NoKernelError
        raise ValueError("setting an array element with a sequence: the shape is inhomogeneous")
    return (len(nested), *next(iter(shapes), ()))


def require_castable(source: DType, target: DType, casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        message = f"cannot cast array data from {source} to {target} by the rule {casting!r}"
        raise error(TypeError, message, current().location())


def deliver(result: View, out: Any, casting: str = "unsafe") -> TracedArray:
    """A function's new result, or its `out` argument once that holds the result."""
    out = out[0] if isinstance(out, tuple) else out
    if out is None:
        return nodes.returned(result)
    target = nodes.writable(out)
    if target.shape != result.shape:
        if target.varies or result.varies or target.size > result.size:
            raise NoKernelError  # Some functions broadcast to their output, and others raise.
        raise ValueError(f"out has shape {target.shape}, but the result has shape {result.shape}")
    require_castable(result.dtype, target.dtype, casting)
    nodes.assign(target, result)
    return out  # type: ignore[no-any-return]
