"""Calls of ufuncs, and of the functions that work like them."""

import operator
from functools import lru_cache
from typing import Any

import numpy as np

from anabranch import ops
from anabranch.errors import error
from anabranch.trace import scalars
from anabranch.trace.arrays import lengths, nodes
from anabranch.trace.arrays.nodes import BOOL, INT64
from anabranch.trace.arrays.operands import (
    as_array,
    deliver,
    dtype_of,
    mask_of,
    operand,
    prepare,
    result_type,
    weak_type,
)
from anabranch.trace.extents import varies
from anabranch.trace.record import current
from anabranch.trace.registry import NoKernelError, implements
from anabranch.trace.values import Scalar, TracedArray, apply
from anabranch.trace.views import DType, Operand, View

COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_WHERE_WRAPS = np.lib.NumpyVersion(np.__version__) < "2.5.0"
"""Whether `where` wraps a Python int that does not fit, instead of raising like a ufunc."""
_POWERS = {2: "square", 0.5: "sqrt", -1: "reciprocal", 1: "positive"}
"""The scalar exponents for which NumPy's real power uses another function."""


def call(
    ufunc: np.ufunc,
    /,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
    order: str = "K",
    subok: bool = True,
) -> TracedArray:
    if len(args) == ufunc.nin + 1 and out is None:
        args, out = args[:-1], args[-1]
    if ops.declaration_of(ufunc) is None or order not in ("K", "C") or len(args) != ufunc.nin:
        raise NoKernelError
    out = out[0] if isinstance(out, tuple) else out
    target = None if out is None else nodes.writable(out)
    values = [*map(prepare, args)]
    given = [weak_type(value) or dtype_of(value) for value in values]
    if ufunc in COMPARISONS:
        given = _widen_comparison(values, given)
    requested = None if dtype is None else nodes.supported(dtype)
    *inputs, output = resolve(
        ufunc, (*given, None if target is None else target.dtype), requested, casting
    )
    operands = [operand(value, to) for value, to in zip(values, inputs, strict=True)]
    mask = None if where is True else mask_of(where)

    name = ufunc.__name__
    if name == "power":
        name, operands = _power(operands, mask)
    axes = range(max(it.ndim for it in operands)) if order == "C" else None
    result = nodes.elementwise(name, operands, output, axes)
    if target is None:
        # Without `out`, NumPy leaves masked elements unset, so any value is right.
        return nodes.returned(
            result if mask is None else nodes.elementwise("where", [mask, result, result], output)
        )
    if mask is not None:
        kept = nodes.native(target.dtype)
        result = nodes.elementwise(
            "where", [mask, nodes.cast(result, kept), nodes.cast(target, kept)], kept
        )
    nodes.assign(target, result)
    return out  # type: ignore[no-any-return]


def resolve(
    ufunc: np.ufunc, given: tuple[Any, ...], dtype: DType | None, casting: str
) -> tuple[DType, ...]:
    """The dtypes of the loop that NumPy would pick."""
    # `float == np.dtype(float)`, so which operands are weak has to be part of the key.
    return _resolve(ufunc, given, tuple(map(type, given)), dtype, casting)


@lru_cache(maxsize=4096)
def _resolve(
    ufunc: np.ufunc,
    given: tuple[Any, ...],
    kinds: tuple[type, ...],
    dtype: DType | None,
    casting: Any,
) -> tuple[DType, ...]:
    signature: dict[str, Any] = {} if dtype is None else {"signature": (*[None] * ufunc.nin, dtype)}
    try:
        loop = ufunc.resolve_dtypes(given, casting=casting, **signature)
    except TypeError as cause:
        raise error(type(cause), str(cause), current().location()) from None
    return tuple(map(nodes.supported, loop))


def _widen_comparison(values: list[Any], given: list[Any]) -> list[Any]:
    """A Python int is compared with integers by its value, whether or not it fits their dtype."""
    for position, (value, other) in enumerate(zip(values, given[::-1], strict=True)):
        if given[position] is int and (
            other is int or (isinstance(other, np.dtype) and other.kind in "iub")
        ):
            limits = np.iinfo(INT64 if np.dtype(other).kind == "b" else other)
            if isinstance(value, TracedArray):
                given[position] = INT64
            elif not limits.min <= value <= limits.max:
                given[position] = dtype_of(value.concrete() if isinstance(value, Scalar) else value)
    return given


def _power(operands: list[Operand], mask: Operand | None) -> tuple[str, list[Operand]]:
    base, exponent = operands
    if base.dtype.kind == "i" and (isinstance(exponent, View) or exponent.item() < 0):
        allowed = nodes.elementwise("greater_equal", [exponent, exponent.dtype.type(0)], BOOL)
        if mask is not None:
            allowed = nodes.elementwise("where", [mask, allowed, np.True_], BOOL)
        if varies(base.shape):
            allowed = lengths.stretched(allowed, lengths.common_shape([allowed.shape, base.shape]))
        if 0 not in base.shape:
            nodes.require(
                allowed, ValueError, "Integers to negative integer powers are not allowed."
            )
    elif (
        base.dtype.char in "fd"
        and base.ndim
        and not isinstance(exponent, View)
        and exponent.item() in _POWERS
    ):
        return _POWERS[exponent.item()], [base]
    elif base.dtype.char in "fd" and base.ndim and not exponent.ndim and isinstance(exponent, View):
        # A run-time 0.5 means a square root too, which differs from a power at -inf and -0.0.
        is_root = nodes.elementwise("equal", [exponent, base.dtype.type(0.5)], BOOL)
        root = nodes.elementwise("sqrt", [base], base.dtype)
        return "where", [is_root, root, nodes.elementwise("power", operands, base.dtype)]
    return "power", operands


@implements(np.ufunc.outer)
def outer(ufunc: np.ufunc, a: Any, b: Any, /, **options: Any) -> Any:
    first, second = as_array(a), as_array(b)
    columns = first.window.with_axes(range(first.ndim, first.ndim + second.ndim))
    return apply(ufunc, TracedArray(columns), second, **options)


@implements(np.where, run_time_ints=True)
def where(condition: Any, /, *given: Any) -> Any:
    if len(given) != 2:
        if given or not isinstance(condition, TracedArray) or not condition.ndim:
            raise NoKernelError
        return apply(np.nonzero, condition)
    choices = [prepare(it) for it in given]
    dtype = result_type(*choices)
    operands = [
        nodes.cast(operand(it, None if _WHERE_WRAPS and weak_type(it) is int else dtype), dtype)
        for it in choices
    ]
    return TracedArray(
        nodes.elementwise("where", [nodes.cast(operand(condition), BOOL), *operands], dtype)
    )


@implements(np.clip, "clip", run_time_ints=True)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    array, out = as_array(a), out[0] if isinstance(out, tuple) else out
    low, high = a_min if min is None else min, a_max if max is None else max
    if array.dtype.kind in "iu":
        limits = np.iinfo(array.dtype)
        low = None if _is_beyond(low, operator.le, limits.min) else low
        high = None if _is_beyond(high, operator.ge, limits.max) else high
    if low is None and high is None:
        return call(np.positive, array, out=out)
    if low is None or high is None:
        return call(
            np.minimum if low is None else np.maximum, array, high if low is None else low, out=out
        )
    values = [array, prepare(low), prepare(high)]
    dtype = result_type(*values)
    result = nodes.elementwise("clip", [operand(value, dtype) for value in values], dtype)
    return deliver(
        result if out is None else lengths.stretched(result, out.shape), out, "same_kind"
    )


def _is_beyond(bound: Any, beyond: Any, limit: int) -> bool:
    """Whether a bound is a Python int that no element can reach."""
    return weak_type(bound) is int and scalars.are_early([bound]) and bool(beyond(bound, limit))
