"""Reductions and scans by a ufunc."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from anabranch.trace.arrays import lengths, nodes
from anabranch.trace.arrays.operands import as_array, deliver, mask_of, operand
from anabranch.trace.arrays.shapes import ravel
from anabranch.trace.record import current
from anabranch.trace.registry import NoKernelError, implements
from anabranch.trace.views import DType, Shape, View, iteration_order

_LOWEST_WINS, _HIGHEST_WINS = (np.minimum, np.fmin), (np.maximum, np.fmax)
REORDERABLE = {
    *(np.add, np.multiply, *_LOWEST_WINS, *_HIGHEST_WINS),
    *(np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor),
}
UNSET: Any = object()


def identity(ufunc: np.ufunc, dtype: DType) -> np.generic:
    """The value that changes nothing, also for the ufuncs to which NumPy gives none."""
    value: Any = ufunc.identity
    if value is None:
        lowest, highest = _extremes(dtype)
        skips_nan = ufunc in (np.fmin, np.fmax) and nodes.is_float(dtype)
        value = np.nan if skips_nan else highest if ufunc in _LOWEST_WINS else lowest
    return np.asarray(value).astype(dtype)[()]  # type: ignore[return-value]


def _extremes(dtype: DType) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


def normalise_axes(axis: Any, ndim: int) -> Shape:
    if axis is None or (ndim == 0 and not isinstance(axis, tuple) and axis in (0, -1)):
        return tuple(range(ndim))
    return tuple(
        normalize_axis_tuple(axis if isinstance(axis, tuple) else operator.index(axis), ndim)
    )


def reduce_view(ufunc: np.ufunc, values: View, axes: Shape) -> View:
    """A new array of the values' dtype, in which the reduced axes have extent 1."""
    record, start = current(), identity(ufunc, values.dtype)
    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(values.shape))
    result = record.allocate(shape, values.dtype, iteration_order([values], values.ndim))
    if 0 in values.shape:
        nodes.assign(result, start)
    else:
        strides = [0 if axis in axes else stride for axis, stride in enumerate(result.strides)]
        mask = sum(1 << axis for axis in axes)
        record.add(
            "reduce",
            [values, start],
            [result.restrided(values.shape, strides)],
            ufunc.__name__,
            mask,
        )
    return result


def _loop_dtype(ufunc: np.ufunc, source: DType, dtype: Any, out: Any) -> DType:
    if ufunc not in REORDERABLE or out is Ellipsis:
        raise NoKernelError
    out = out[0] if isinstance(out, tuple) else out
    requested = {} if dtype is None else {"signature": (np.dtype(dtype), None, None)}
    given = (None if out is None else out.dtype, source, None)
    loop = ufunc.resolve_dtypes(given, casting="unsafe", reduction=True, **requested)
    # A complex product has no identity once infinities are about, nor complex numbers a lowest.
    if len(set(loop)) > 1 or (loop[0].kind == "c" and ufunc is not np.add):
        raise NoKernelError
    return nodes.supported(loop[0])


@implements(np.ufunc.reduce)
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = UNSET,
    where: Any = True,
) -> Any:
    source = as_array(array).window
    axes, dtype = normalise_axes(axis, source.ndim), _loop_dtype(ufunc, source.dtype, dtype, out)
    if initial is None:
        raise NoKernelError
    if initial is UNSET and ufunc.identity is None:
        if where is not True:
            raise NoKernelError
        message = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        for axis in axes:
            lengths.require_elements(source.shape[axis], (ValueError, message))
    working = nodes.accumulator(dtype)
    values = nodes.cast_view(nodes.cast_view(source, dtype), working)
    if where is not True:
        choices = [nodes.spread(mask_of(where), values.shape), values, identity(ufunc, working)]
        values = nodes.elementwise("where", choices, working)
    result = reduce_view(ufunc, values, axes)
    if initial is not UNSET:
        start = nodes.cast(operand(initial, dtype), working)
        result = nodes.elementwise(ufunc.__name__, [nodes.spread(start, ()), result], working)
    result = nodes.cast_view(result, dtype)
    return deliver(result if keepdims else result.without_axes(axes), out)


@implements(np.ufunc.accumulate)
def accumulate(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    source = as_array(array).window
    dtype = _loop_dtype(ufunc, source.dtype, dtype, out)
    if not source.shape:
        raise NoKernelError
    axis = normalize_axis_index(operator.index(axis), source.ndim)
    result = current().allocate(source.shape, dtype, iteration_order([source], source.ndim))
    start = identity(ufunc, dtype)
    if ufunc is np.add and (dtype.kind == "c" or nodes.is_float(dtype)):
        start = np.negative(start)  # Adding -0.0 keeps the sign of a first element that is zero.
    current().add("scan", [nodes.cast_view(source, dtype), start], [result], ufunc.__name__, axis)
    return deliver(result, out)


def _with_dtype(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda a, axis=None, *args, **kwargs: reduce(ufunc, a, axis, *args, **kwargs)


def _without_dtype(ufunc: np.ufunc, dtype: type | None = None) -> Callable[..., Any]:
    return lambda a, axis=None, *args, **kwargs: reduce(ufunc, a, axis, dtype, *args, **kwargs)


def _running(ufunc: np.ufunc) -> Callable[..., Any]:
    def scan(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        flat = axis is None or not as_array(a).shape
        return accumulate(ufunc, ravel(a) if flat else a, 0 if axis is None else axis, dtype, out)

    return scan


implements(np.sum, "sum")(_with_dtype(np.add))
implements(np.prod, "prod")(_with_dtype(np.multiply))
implements(np.max, np.amax, "max")(_without_dtype(np.maximum))
implements(np.min, np.amin, "min")(_without_dtype(np.minimum))
implements(np.any, "any")(_without_dtype(np.logical_or, bool))
implements(np.all, "all")(_without_dtype(np.logical_and, bool))
implements(np.cumsum, "cumsum")(_running(np.add))
implements(np.cumprod, "cumprod")(_running(np.multiply))
