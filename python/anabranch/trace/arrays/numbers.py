"""Python's arithmetic on Python numbers that exist only at run time, such as a loop's index or
`float(x.sum())`. Ints have 64 bits, and fail rather than wrap.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anabranch.trace import scalars, values
from anabranch.trace.arrays import nodes, signs, ufuncs
from anabranch.trace.arrays.nodes import BOOL, INT64
from anabranch.trace.arrays.operands import operand, type_of
from anabranch.trace.extents import ZERO, plus
from anabranch.trace.record import current
from anabranch.trace.registry import NoKernelError
from anabranch.trace.values import Kind, Scalar, Traced, TracedArray
from anabranch.trace.views import ANY_INTEGER, Integer, Offset, Operand, View

FLOAT = np.dtype(float)

_ARITHMETIC = {np.add, np.subtract, np.multiply, np.divide, np.negative, np.positive}
_DIVISIONS = {np.divide, np.floor_divide, np.remainder}
_BITWISE = {np.bitwise_and, np.bitwise_or, np.bitwise_xor}
_AS_IN_PYTHON = {
    complex: {*_ARITHMETIC, np.equal, np.not_equal},
    float: {*_ARITHMETIC, *_DIVISIONS, np.absolute, *ufuncs.COMPARISONS},
}
_EXTREME_AT_CORNERS: dict[np.ufunc, Callable[..., int]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.negative: operator.neg,
    np.positive: operator.pos,
}
_MAY_OVERFLOW = {*_EXTREME_AT_CORNERS, np.absolute, np.floor_divide, np.power, np.left_shift}
_EXACT_AS_FLOAT = 2**53
_LARGEST_COEFFICIENT = 2**56
MOST_LONG_TRIPS = 256
"""A loop of at most so many iterations is unrolled if that lets its ints pass 64 bits."""
_TOO_LONG = "a Python int inside a plan needs more than 64 bits"


def apply(ufunc: np.ufunc, args: Sequence[Any], types: Sequence[type]) -> TracedArray:
    if set(types) == {bool} and ufunc in _BITWISE:
        result = _node(ufunc, [operand(it, BOOL) for it in args], BOOL)
    elif set(types) <= {bool, int} and ufunc is not np.divide:
        result = _on_ints(ufunc, args)
    else:
        result = _on_floats(ufunc, args, complex if complex in types else float)
    current().has_bools |= result.dtype == BOOL
    result.storage.is_never_negative = result.dtype.kind != "c" and signs.follows(ufunc, args)
    return TracedArray(result, Kind.PYTHON_SCALAR)


def known(number: Any) -> Integer:
    """What is sure about an integer on every call."""
    if not isinstance(number, Traced):
        return Integer(int(number), int(number), (int(number), ()))
    if type_of(number) is bool:
        return Integer(0, 1)
    is_python = isinstance(number, TracedArray) and number.kind is Kind.PYTHON_SCALAR
    return (is_python and number.window.storage.integer) or ANY_INTEGER


def int64(number: Any) -> Operand:
    # On a Scalar this is a test, so the record does not hold for larger ones.
    if not isinstance(number, TracedArray) and not ANY_INTEGER.low <= number <= ANY_INTEGER.high:
        raise NoKernelError
    return operand(number, INT64)


def _node(ufunc: np.ufunc, operands: Sequence[Operand], dtype: np.dtype[Any]) -> View:
    return nodes.elementwise(
        ufunc.__name__, operands, BOOL if ufunc in ufuncs.COMPARISONS else dtype
    )


def _require(ufunc: np.ufunc, a: Operand, b: Operand, kind: type[Exception], cause: str) -> None:
    if isinstance(a, View) or not ufunc(a, b):
        nodes.require(_node(ufunc, [nodes.in_memory(a), b], BOOL), kind, cause)


def _on_ints(ufunc: np.ufunc, args: Sequence[Any]) -> View:
    operands, facts = [int64(it) for it in args], [known(it) for it in args]
    last, zero = facts[-1], np.int64(0)
    if ufunc is np.matmul or (ufunc is np.power and last.low < 0):
        raise NoKernelError  # A negative power is a float.
    if ufunc in _DIVISIONS and last.low <= 0 <= last.high:
        cause = "integer division or modulo by zero"
        _require(np.not_equal, operands[1], zero, ZeroDivisionError, cause)
    if ufunc in (np.left_shift, np.right_shift) and last.low < 0:
        _require(np.greater_equal, operands[1], zero, ValueError, "negative shift count")
    result = _node(ufunc, operands, INT64)
    if ufunc in ufuncs.COMPARISONS:
        return result
    fact = _infer(ufunc, facts)
    if fact is not None and ANY_INTEGER.low <= fact.low and fact.high <= ANY_INTEGER.high:
        result.storage.integer = _tightened(fact)
    elif ufunc in _MAY_OVERFLOW:
        if ufunc in (np.power, np.left_shift) and 0 < last.high - last.low <= MOST_LONG_TRIPS:
            _leave_to_python(args, last.high)
        result.storage.growth = min(_growth(ufunc, operands, facts), 2**64)
        nodes.require(_is_exact(ufunc, operands, result), OverflowError, _TOO_LONG)
    return result


def _growth(ufunc: np.ufunc, operands: Sequence[Operand], facts: Sequence[Integer]) -> int:
    earlier = max(it.storage.growth if isinstance(it, View) else 1 for it in operands)
    if ufunc is np.multiply:
        return earlier * min(max(-it.low, it.high) for it in facts)
    if ufunc is np.left_shift:
        return earlier << min(max(facts[-1].high, 0), 64)
    return earlier + (len(facts) == 2 and all(it == ANY_INTEGER for it in facts))


def _leave_to_python(args: Sequence[Any], exponent: int) -> None:
    """`2**i` in a short loop may well be meant to pass 64 bits, and can if that is unrolled."""
    base, index = args
    is_long = (
        type(base) is int and abs(base) > 0 and max(abs(base), 2) ** min(exponent, 64) >= 2**63
    )
    if is_long and type(index) is TracedArray and known(index).form is not None:
        causes = current().foresight.causes(index.window)
        if causes and None not in causes:
            index.concrete("a Python int of more than 64 bits")


def _tightened(fact: Integer) -> Integer:
    """Symbols may bound each other, as in a triangular loop."""
    if fact.form is None:
        return fact
    if any(abs(it) > _LARGEST_COEFFICIENT for it in (fact.form[0], *dict(fact.form[1]).values())):
        return fact._replace(form=None)
    low, high = current().bounds(fact.form)
    low, high = max(low, fact.low), min(high, fact.high)
    return Integer(low, high, fact.form) if low <= high else fact


def _infer(ufunc: np.ufunc, facts: Sequence[Integer]) -> Integer | None:
    """Bounds on the true result."""
    first, last = facts[0], facts[-1]
    if ufunc in _EXTREME_AT_CORNERS or (ufunc is np.floor_divide and last.low > 0):
        function: Callable[..., int] = _EXTREME_AT_CORNERS.get(ufunc, operator.floordiv)
        ends = [function(*corner) for corner in itertools.product(*(it[:2] for it in facts))]
        return Integer(min(ends), max(ends), _form(ufunc, [it.form for it in facts]))
    if ufunc is np.remainder and last.low > 0:
        return Integer(0, last.high - 1)
    if ufunc is np.absolute:
        return first if first.low >= 0 else Integer(0, max(-first.low, first.high))
    if ufunc is np.bitwise_and and (masks := [it.high for it in facts if it.low >= 0]):
        return Integer(0, min(masks))
    if ufunc in _BITWISE and min(first.low, last.low) >= 0:
        return Integer(0, 2 ** max(first.high, last.high).bit_length() - 1)
    if ufunc is np.right_shift:
        least = max(last.low, 0)
        return Integer(min(first.low >> least, 0), max(first.high >> least, 0))
    if ufunc in (np.left_shift, np.power) and 0 <= last.high < 64:
        size = max(-first.low, first.high, 1)
        size = size**last.high if ufunc is np.power else size << last.high
        return Integer(0 if first.low >= 0 else -size, size)
    return None


def _form(ufunc: np.ufunc, forms: Sequence[Offset | None]) -> Offset | None:
    """The result as a linear function of symbols, if it is one."""
    first, last = forms[0], forms[-1]
    if first is None or last is None or ufunc is np.floor_divide:
        return None
    if ufunc is np.multiply:
        if first[1] and last[1]:
            return None
        return plus(ZERO, first, last[0]) if first[1] else plus(ZERO, last, first[0])
    sign = -1 if ufunc in (np.subtract, np.negative) else 1
    return plus(first if len(forms) == 2 else ZERO, last, sign)


def _is_exact(ufunc: np.ufunc, operands: Sequence[Operand], result: View) -> View:
    """Whether a result has not wrapped."""
    first, last = operands[0], operands[-1]
    if ufunc in (np.add, np.multiply) and not isinstance(first, View):
        first, last = last, first
    if ufunc in (np.add, np.subtract) and not isinstance(last, View):
        rises = (int(last) > 0) == (ufunc is np.add)
        return _node(np.greater_equal if rises else np.less_equal, [result, first], BOOL)
    if ufunc in (np.add, np.subtract):
        falls = _node(np.less if ufunc is np.add else np.greater, [last, np.int64(0)], BOOL)
        return _node(np.equal, [falls, _node(np.less, [result, first], BOOL)], BOOL)
    if ufunc is np.multiply and not isinstance(last, View) and (factor := int(last)) > 0:
        # One unsigned comparison tests both ends of the range that fits.
        below, above = -ANY_INTEGER.low // factor, ANY_INTEGER.high // factor
        shifted = _node(np.subtract, [first, np.int64(-below)], INT64).as_dtype(np.dtype(np.uint64))
        return _node(np.less_equal, [shifted, np.uint64(below + above)], BOOL)
    # Wrapping moves a result by at least 2**64, far more than rounding moves it in floats.
    floats = [nodes.cast(it, FLOAT) for it in operands]
    if ufunc is np.left_shift:
        count = _node(np.minimum, [nodes.in_memory(floats[1]), np.float64(64)], FLOAT)
        ufunc, floats[1] = np.multiply, _node(np.exp2, [count], FLOAT)
    estimate = _node(np.divide if ufunc is np.floor_divide else ufunc, floats, FLOAT)
    gap = _node(np.subtract, [estimate, nodes.cast(result, FLOAT)], FLOAT)
    return _node(np.less, [_node(np.absolute, [gap], FLOAT), np.float64(2**62)], BOOL)


def _on_floats(ufunc: np.ufunc, args: Sequence[Any], common: type) -> View:
    dtype, types = np.dtype(common), [type_of(it) for it in args]
    if ufunc is np.power and types == [float, int]:
        return _power(operand(args[0], dtype), nodes.cast(int64(args[1]), dtype))
    if ufunc is np.power and types[0] in (int, float) and types[1] is float:
        return _real_power(*args)
    if ufunc is np.absolute and common is complex:
        return _modulus(operand(args[0], dtype))
    if ufunc is np.power and types[0] is complex and type(args[1]) is int and 0 < args[1] <= 100:
        return _complex_power(operand(args[0], dtype), args[1])
    if ufunc not in _AS_IN_PYTHON[common]:
        raise NoKernelError
    long = [it for it in args if type_of(it) is int and not _is_exact_as_float(it)]
    if long and ufunc in ufuncs.COMPARISONS:
        if common is complex:
            raise NoKernelError
        return _compare_exactly(ufunc, args)
    numbers = [
        nodes.cast(int64(it), dtype) if type_of(it) is int else operand(it, dtype) for it in args
    ]
    if ufunc in _DIVISIONS:
        cause = "division by zero" if common not in types else f"{common.__name__} division by zero"
        _require(np.not_equal, numbers[1], dtype.type(0), ZeroDivisionError, cause)
    is_scaling = type(args[-1]) is int and args[-1].bit_count() == 1
    if common not in types and not is_scaling:
        # Python rounds the exact quotient once, and floats can only do that for exact operands.
        for number in long:
            size = _node(np.absolute, [nodes.in_memory(nodes.cast(int64(number), FLOAT))], FLOAT)
            cause = "a Python int inside a plan must be below 2**53 to be divided by an int"
            _require(np.less, size, np.float64(_EXACT_AS_FLOAT), OverflowError, cause)
    return _node(ufunc, numbers, dtype)


def _is_exact_as_float(number: Any) -> bool:
    if isinstance(number, Scalar):
        return bool(abs(number) <= _EXACT_AS_FLOAT)
    return max(map(abs, known(number)[:2])) <= _EXACT_AS_FLOAT


def _compare_exactly(ufunc: np.ufunc, args: Sequence[Any]) -> View:
    """An int with a float. Where they are equal as floats, the ints decide."""
    below_2_to_63 = np.float64(2**63 - 1024)
    as_ints, as_floats = [], []
    for number in args:
        view = nodes.in_memory(int64(number) if type_of(number) is int else operand(number, FLOAT))
        rounded = nodes.cast(view, FLOAT)
        if view.dtype == INT64:
            rounded = _node(np.minimum, [rounded, below_2_to_63], FLOAT)
        as_ints.append(nodes.cast(view, INT64))
        as_floats.append(rounded)
    tie = _node(np.equal, as_floats, BOOL)
    return nodes.elementwise(
        "where", [tie, _node(ufunc, as_ints, BOOL), _node(ufunc, as_floats, BOOL)], BOOL
    )


def _power(base: Operand, exponent: Operand) -> View:
    result = _node(np.power, [base, exponent], FLOAT)
    if isinstance(exponent, View) or exponent < np.float64(0):  # type: ignore[operator]
        is_zero = _node(np.equal, [nodes.in_memory(base), np.float64(0)], BOOL)
        is_natural = _node(np.greater_equal, [nodes.in_memory(exponent), np.float64(0)], BOOL)
        cause = "0.0 cannot be raised to a negative power"
        _require(np.less_equal, is_zero, is_natural, ZeroDivisionError, cause)
    require_inherited(np.isinf, result, base, OverflowError, "a power is out of range")
    return result


def _modulus(number: Operand) -> View:
    result = _node(np.absolute, [number], FLOAT)
    require_inherited(np.isinf, result, number, OverflowError, "absolute value too large")
    return result


def _complex_power(base: Operand, exponent: int) -> View:
    """By squaring, as Python does it for such exponents."""
    result = nodes.in_memory(np.complex128(1))
    for bit in range(exponent.bit_length()):
        base = _node(np.multiply, [base, base], result.dtype) if bit else base
        result = _node(np.multiply, [result, base], result.dtype) if exponent >> bit & 1 else result
    is_infinite = _node(np.isinf, [result], BOOL)
    _require(np.equal, is_infinite, np.False_, OverflowError, "complex exponentiation")
    return result


def _real_power(base: Any, exponent: Any) -> View:
    """A power with a float as exponent, if it is sure not to be complex."""
    is_int = type_of(base) is int
    number = nodes.cast(int64(base), FLOAT) if is_int else operand(base, FLOAT)
    if not isinstance(base, TracedArray) and 0 < base < math.inf:
        result = _node(np.power, [number, power := operand(exponent, FLOAT)], FLOAT)
        require_inherited(np.isinf, result, power, OverflowError, "a power is out of range")
        return result
    is_finite = not isinstance(exponent, TracedArray) and -math.inf < exponent < math.inf
    if is_finite and (signs.is_never_negative(base) or exponent % 1 == 0):
        return _power(number, operand(exponent, FLOAT))
    raise NoKernelError


def require_inherited(
    test: np.ufunc, result: View, argument: Operand, kind: type[Exception], cause: str
) -> None:
    """Python gives a NaN or an infinity only for an argument that is one."""
    ours, theirs = (_node(test, [nodes.in_memory(it)], BOOL) for it in (result, argument))
    _require(np.less_equal, ours, theirs, kind, cause)


def real_scalar(value: Any) -> View:
    if scalars.are_early([value]) and type_of(value) in (int, float, np.float64):
        return nodes.in_memory(operand(values.apply(float, value), FLOAT))
    if type(value) is not TracedArray or value.shape or value.dtype.kind == "c":
        raise NoKernelError
    return nodes.cast_view(value.window, FLOAT)


def truncated(value: Any) -> TracedArray:
    """`int` of a float."""
    number = real_scalar(value)
    _require(np.equal, number, number, ValueError, "cannot convert float NaN to integer")
    _require(np.greater_equal, number, np.float64(-(2**63)), OverflowError, _TOO_LONG)
    _require(np.less, number, np.float64(2**63), OverflowError, _TOO_LONG)
    return TracedArray(nodes.cast_view(number, INT64), Kind.PYTHON_SCALAR)


def whole(ufunc: np.ufunc, value: Any, /) -> TracedArray:
    """`round`, `math.floor` or `math.ceil` of a float, in a branch or loop. Elsewhere, and for
    constants, Python can do it, with ints of any size.
    """
    number = real_scalar(value)
    is_needed = current().region.depth > 0 and number.storage.pins is None
    if not is_needed or value.kind is Kind.ARRAY or value.dtype.kind != "f":
        raise NoKernelError
    return truncated(TracedArray(_node(ufunc, [number], FLOAT)))
