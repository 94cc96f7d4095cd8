"""The built-in ops as ONNX's, with NumPy's promotion, rounding and treatment of NaN spelt out."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from anabranch.errors import error
from anabranch.onnx import _scalar_exports
from anabranch.onnx._scalar_exports import select, working
from anabranch.onnx._writer import Value, Writer

Export = Callable[..., Value]
"""`export(writer, dtype of the result, *inputs, **attributes)`. Its caller casts the result."""

INT64 = np.dtype(np.int64)
_FAR = 2**63 - 1


def export(writer: Writer, op: str, dtype: Any, inputs: Sequence[Value], options: Any) -> str:
    function = _EXPORTS.get(op) or _scalar_exports.find(op)
    if function is None:
        raise error(NotImplementedError, f"ONNX has no counterpart of {op}")
    if dtype is None or any(it.dtype is None or it.shape is None for it in inputs):
        raise error(ValueError, "the dtypes and ranks of its inputs must be known: declare them")
    if any(it.kind == "c" for it in (dtype, *(it.dtype for it in inputs))):
        raise error(NotImplementedError, "ONNX has no arithmetic on complex numbers")
    return writer.cast(function(writer, dtype, *inputs, **options), dtype)


def _axes(axis: Any, x: Value) -> list[int]:
    rank = len(x.shape)
    return list(range(rank) if axis is None else normalize_axis_tuple(axis, rank))


def _summed_in(dtype: Any) -> Any:
    """Sums of unsigned integers wrap just as those of signed ones."""
    return INT64 if dtype == np.uint64 else working(dtype)


def _reduced(w: Writer, op_type: str, x: str, axes: list[int], keepdims: bool) -> str:
    return getattr(w, op_type)(x, axes=axes, keepdims=int(keepdims)) if axes else x


def _total(op_type: str, w: Writer, dtype: Any, x: Value, *, axis: Any, keepdims: bool) -> Value:
    dtype = _summed_in(dtype)
    return Value(_reduced(w, op_type, w.cast(x, dtype), _axes(axis, x), keepdims), dtype)


def _mean(w: Writer, dtype: Any, x: Value, *, axis: Any, keepdims: bool) -> Value:
    """As a quotient, the mean of nothing is NaN."""
    total = _total("ReduceSum", w, dtype, x, axis=axis, keepdims=keepdims)
    count = Value(_count(w, x, _axes(axis, x)), INT64)
    return total._replace(name=w.Div(total.name, w.cast(count, total.dtype)))


def _count(w: Writer, x: Value, axes: list[int]) -> str:
    if all(isinstance(x.shape[it], int) for it in axes):
        return w.constant(math.prod(x.shape[it] for it in axes))
    return w.ReduceProd(w.Gather(w.Shape(x.name), w.constant(axes)), keepdims=0)


def _variance(w: Writer, dtype: Any, x: Value, *, axis: Any, keepdims: bool) -> Value:
    mean = _mean(w, dtype, x, axis=axis, keepdims=True)
    centred = w.Sub(w.cast(x, mean.dtype), mean.name)
    squares = Value(w.Mul(centred, centred), mean.dtype, x.shape)
    return _mean(w, dtype, squares, axis=axis, keepdims=keepdims)


def _deviation(w: Writer, dtype: Any, x: Value, **options: Any) -> Value:
    variance = _variance(w, dtype, x, **options)
    return variance._replace(name=w.Sqrt(variance.name))


def _any(w: Writer, dtype: Any, x: Value, **options: Any) -> Value:
    return _total("ReduceSum", w, INT64, Value(w.cast(x, bool), bool, x.shape), **options)


def _all(w: Writer, dtype: Any, x: Value, **options: Any) -> Value:
    failures = _any(w, dtype, Value(w.Not(w.cast(x, bool)), bool, x.shape), **options)
    return Value(w.Not(w.cast(failures, bool)), bool)


def _ordered(w: Writer, x: Value) -> Value:
    if x.dtype == np.uint64:
        raise error(NotImplementedError, "ONNX Runtime cannot find the extremes of uint64")
    return Value(w.cast(x, working(x.dtype)), working(x.dtype), x.shape)


def _extremum(op_type: str, w: Writer, dtype: Any, x: Value, *, axis: Any, keepdims: bool) -> Value:
    x = _ordered(w, x)
    result = _reduced(w, op_type, x.name, _axes(axis, x), keepdims)
    if x.dtype.kind == "f":
        nans = _any(w, bool, Value(w.IsNaN(x.name), bool, x.shape), axis=axis, keepdims=keepdims)
        result = w.Where(w.cast(nans, bool), w.constant(np.nan, x.dtype), result)
    return Value(result, x.dtype)


def _position(op_type: str, w: Writer, dtype: Any, x: Value, *, axis: Any, keepdims: bool) -> Value:
    if axis is None:
        flat = _position(op_type, w, dtype, _flat(w, x), axis=0, keepdims=False)
        return _reshape(w, dtype, flat, shape=[1] * len(x.shape) * keepdims)
    x, options = _ordered(w, x), {"axis": _axes(axis, x)[0], "keepdims": int(keepdims)}
    result = getattr(w, op_type)(x.name, **options)
    if x.dtype.kind == "f":
        nans = Value(w.IsNaN(x.name), bool, x.shape)
        has_nan = w.cast(_any(w, bool, nans, axis=axis, keepdims=keepdims), bool)
        result = w.Where(has_nan, w.ArgMax(w.cast(nans, np.int32), **options), result)
    return Value(result, INT64)


def _flat(w: Writer, x: Value) -> Value:
    return Value(w.Reshape(x.name, shape=[-1]), x.dtype, (None,))


def _cumsum(w: Writer, dtype: Any, x: Value, *, axis: Any) -> Value:
    x, dtype = _flat(w, x) if axis is None else x, _summed_in(dtype)
    return Value(w.CumSum(w.cast(x, dtype), axis=axis or 0), dtype)


def _matmul(w: Writer, dtype: Any, a: Value, b: Value) -> Value:
    """Vectors are made matrices here, since runtimes disagree on those that are empty."""
    dtype = _summed_in(dtype)
    left, right = w.cast(a, dtype), w.cast(b, dtype)
    rank, added = max(len(a.shape), len(b.shape), 2), []
    if len(a.shape) == 1:
        left, added = w.Unsqueeze(left, axes=[0]), [rank - 2]
    if len(b.shape) == 1:
        right, added = w.Unsqueeze(right, axes=[1]), [*added, rank - 1]
    product = w.MatMul(left, right)
    return Value(w.Squeeze(product, axes=added) if added else product, dtype)


def _convolution(
    w: Writer, dtype: Any, x: Value, weights: Value, *, groups: int, pads: Any, **steps: Any
) -> Value:
    if dtype.kind != "f":
        raise error(NotImplementedError, f"ONNX has no convolution of {dtype}")
    options = {name: np.atleast_1d(it).tolist() for name, it in steps.items() if it is not None}
    if pads:
        options["pads"] = np.transpose(pads).ravel().tolist()
    return Value(w.Conv(w.cast(x, dtype), w.cast(weights, dtype), group=groups, **options), dtype)


def _reshape(w: Writer, dtype: Any, x: Value, *, shape: Any) -> Value:
    extents = np.atleast_1d(shape).tolist()
    options = {"allowzero": 1} if 0 in extents else {}
    return Value(w.Reshape(x.name, shape=extents, **options), dtype)


def _transpose(w: Writer, dtype: Any, x: Value, *, axes: Any) -> Value:
    order = _axes(axes, x)[:: -1 if axes is None else 1]
    return Value(w.Transpose(x.name, perm=order), dtype) if order else x


def _squeeze(w: Writer, dtype: Any, x: Value, *, axis: Any) -> Value:
    if axis is None:
        return Value(w.Squeeze(x.name), dtype)
    return Value(w.Squeeze(x.name, axes=axes), dtype) if (axes := _axes(axis, x)) else x


def _expand_dims(w: Writer, dtype: Any, x: Value, *, axis: Any) -> Value:
    axes = sorted(normalize_axis_tuple(axis, len(x.shape) + np.size(axis)))
    return Value(w.Unsqueeze(x.name, axes=axes), dtype) if axes else x


def _filled(number: int, w: Writer, dtype: Any, x: Value) -> Value:
    return Value(w.Expand(w.constant(number, dtype), w.Shape(x.name)), dtype)


def _slice(w: Writer, dtype: Any, x: Value, **given: Any) -> Value:
    lists: Any = {name: [it] if isinstance(it, int) else it for name, it in given.items()}
    count = max(len(it or ()) for it in lists.values())
    axes = _axes(range(count) if lists["axes"] is None else lists["axes"], x)
    result = x.name
    for entry, axis in enumerate(axes):
        start, stop, step = (lists[it] and lists[it][entry] for it in ("starts", "stops", "steps"))
        if (step := step or 1) < 0:
            # Going backwards, ONNX clamps a start before the first element otherwise than Python.
            result = w.Slice(result, starts=[-1], ends=[-_FAR], axes=[axis], steps=[-1])
            start, stop = (None if it is None else ~it for it in (start, stop))
        options = {"steps": [abs(step)]} if abs(step) > 1 else {}
        ends = [_FAR if stop is None else stop]
        result = w.Slice(result, starts=[start or 0], ends=ends, axes=[axis], **options)
    return Value(result, dtype)


def _concatenate(w: Writer, dtype: Any, *arrays: Value, axis: Any) -> Value:
    if axis is None:
        arrays, axis = tuple([_flat(w, it) for it in arrays]), 0
    axis = normalize_axis_index(axis, len(arrays[0].shape))
    return Value(w.Concat(*(w.cast(it, dtype) for it in arrays), axis=axis), dtype)


def _stack(w: Writer, dtype: Any, *arrays: Value, axis: int) -> Value:
    axis = normalize_axis_index(axis, len(arrays[0].shape) + 1)
    rows = (w.Unsqueeze(w.cast(it, dtype), axes=[axis]) for it in arrays)
    return Value(w.Concat(*rows, axis=axis), dtype)


def _take(w: Writer, dtype: Any, x: Value, indices: Value, *, axis: Any) -> Value:
    x = _flat(w, x) if axis is None else x
    return Value(w.Gather(x.name, w.cast(indices, INT64), axis=_axes(axis or 0, x)[0]), dtype)


def _across(w: Writer, x: str, like: Value, axis: int) -> str:
    """Broadcast against `like` on every axis but one."""
    is_axis = w.constant([it == axis for it in range(len(like.shape))], bool)
    return w.Expand(x, w.Where(is_axis, w.constant(1), w.Shape(like.name)))


def _gather(w: Writer, dtype: Any, x: Value, indices: Value, *, axis: int) -> Value:
    (axis,) = _axes(axis, x)
    source, spread = _across(w, x.name, indices, axis), _across(w, w.cast(indices, INT64), x, axis)
    return Value(w.GatherElements(source, spread, axis=axis), dtype)


def _scatter(
    adds: bool, w: Writer, dtype: Any, x: Value, indices: Value, values: Value, *, axis: int
) -> Value:
    (axis,), inner = _axes(axis, x), _summed_in(np.result_type(dtype, values.dtype))
    inner, options = (inner, {"reduction": "add"}) if adds else (dtype, {})
    spread = _across(w, w.cast(indices, INT64), x, axis)
    updates = w.cast(values, inner)
    if surplus := list(range(len(values.shape) - len(x.shape))):
        updates = w.Squeeze(updates, axes=surplus)
    updates = w.Expand(updates, w.Shape(spread))
    target, pairs = w.cast(x, inner), enumerate(zip(x.shape, indices.shape, strict=True))
    if not any(at != axis and _may_stretch(*pair) for at, pair in pairs):
        return Value(w.ScatterElements(target, spread, updates, axis=axis, **options), inner)
    # ONNX does not broadcast the target, so each update goes to its position in the flat one.
    shape, flat = w.Shape(target), partial(w.Reshape, shape=[-1])
    positions = w.Reshape(w.Range(w.constant(0), w.Size(target), w.constant(1)), shape)
    positions = w.GatherElements(_across(w, positions, indices, axis), spread, axis=axis)
    result = w.ScatterElements(flat(target), flat(positions), flat(updates), axis=0, **options)
    return Value(w.Reshape(result, shape), inner)


def _may_stretch(extent: Any, other: Any) -> bool:
    """Whether broadcasting may take an extent of 1 to the other."""
    may_be_one = extent == 1 or not isinstance(extent, int)
    return may_be_one and other != 1 and (extent is None or extent != other)


_EXPORTS: dict[str, Export] = {
    "identity": lambda w, dtype, x: x,
    "cast": lambda w, result, x, *, dtype: x,
    "where": lambda w, dtype, c, a, b: select(w, dtype, w.cast(c, bool), a, b),
    "zeros_like": partial(_filled, 0),
    "ones_like": partial(_filled, 1),
    "size": lambda w, dtype, x, *, axis: Value(_count(w, x, _axes(axis, x)), INT64),
    "matmul": _matmul,
    "convolution": _convolution,
    "sum": partial(_total, "ReduceSum"),
    "prod": partial(_total, "ReduceProd"),
    "mean": _mean,
    "var": _variance,
    "std": _deviation,
    "any": _any,
    "all": _all,
    "max": partial(_extremum, "ReduceMax"),
    "min": partial(_extremum, "ReduceMin"),
    "argmax": partial(_position, "ArgMax"),
    "argmin": partial(_position, "ArgMin"),
    "cumsum": _cumsum,
    "reshape": _reshape,
    "transpose": _transpose,
    "squeeze": _squeeze,
    "expand_dims": _expand_dims,
    "broadcast_to": lambda w, dtype, x, *, shape: Value(
        w.Expand(x.name, shape=np.atleast_1d(shape).tolist()), dtype
    ),
    "broadcast_like": lambda w, dtype, x, like: Value(w.Expand(x.name, w.Shape(like.name)), dtype),
    "slice": _slice,
    "concatenate": _concatenate,
    "stack": _stack,
    "take": _take,
    "gather": _gather,
    "scatter": partial(_scatter, False),
    "scatter_add": partial(_scatter, True),
}
