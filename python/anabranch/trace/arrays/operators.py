"""Python's operators, and its conversions between numbers."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anabranch.ops import DTYPE_CODES
from anabranch.trace import values
from anabranch.trace.arrays import nodes, numbers, ufuncs
from anabranch.trace.arrays.operands import as_array, operand, type_of
from anabranch.trace.record import current
from anabranch.trace.registry import NoKernelError, implements
from anabranch.trace.values import Kind, Traced, TracedArray
from anabranch.trace.views import Integer

_UFUNC_NAMES = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide",
    "floordiv": "floor_divide", "mod": "remainder", "pow": "power", "matmul": "matmul",
    "lshift": "left_shift", "rshift": "right_shift", "and": "bitwise_and", "or": "bitwise_or",
    "xor": "bitwise_xor", "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal",
    "gt": "greater", "ge": "greater_equal", "neg": "negative", "pos": "positive",
    "abs": "absolute", "invert": "invert",
}  # fmt: skip
IN_PLACE: dict[object, Callable[..., Any]] = {
    getattr(operator, f"__i{name}__"): getattr(operator, f"__{name}__")
    for name in values.BINARY_OPERATORS
}
"""Each augmented assignment, and the operator that it applies."""
UFUNCS: dict[object, np.ufunc] = {
    getattr(operator, f"__{name}__"): getattr(np, ufunc) for name, ufunc in _UFUNC_NAMES.items()
}
UFUNCS.update({augmented: UFUNCS[plain] for augmented, plain in IN_PLACE.items()})

_REALS = (int, float, np.integer, np.floating)
_OPERANDS = (np.ndarray, np.generic, int, float, complex, list, tuple)


def apply(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    ufunc, first = UFUNCS[function], args[0]
    types = [type_of(it) for it in args]
    if not all(issubclass(it, _OPERANDS) for it in types):
        return _on_foreign_operand(args, types)
    if not any(issubclass(it, np.ndarray | np.generic) for it in types):
        return NotImplemented if {list, tuple} & {*types} else numbers.apply(ufunc, args, types)
    if types == [complex, np.float64]:
        # float64 is a subclass of float, so `1j * x[0]` is Python's product and promotes weakly.
        return numbers.apply(ufunc, args, [complex, float])
    if np.ndarray not in types and ufunc is np.multiply and {list, tuple} & {*types}:
        return NotImplemented  # A NumPy scalar repeats a sequence.
    is_array = isinstance(first, TracedArray) and first.kind is Kind.ARRAY
    options = {"out": first} if is_array and function in IN_PLACE else {}
    if ufunc is np.power and is_array and (shortcut := _power_shortcut(first, args[1])):
        ufunc, args = shortcut, [first]
    if ufunc is np.matmul:
        return values.apply(ufunc, *args, **options)
    return ufuncs.call(ufunc, *args, **options)


def _on_foreign_operand(args: Sequence[Any], types: list[type]) -> Any:
    """NumPy makes an array of the other operand, unless that asks to be given the operation."""
    is_data = any(it in (type(None), str, bytes, range) for it in types)
    if np.ndarray in types:
        if not any(getattr(it, "__array_ufunc__", True) is None for it in args):
            raise NoKernelError
    elif is_data and any(issubclass(it, np.generic) for it in types):
        raise NoKernelError
    return NotImplemented


def _power_shortcut(base: TracedArray, exponent: object) -> np.ufunc | None:
    """The ufunc that `ndarray.__pow__` calls instead of `power`."""
    # Only for booleans does the square have another dtype, so only there must the value be known.
    is_int = type_of(exponent) is int if base.dtype.kind == "b" else type(exponent) is int
    if is_int and exponent == 2:
        return np.square
    if base.dtype.kind in "fc" and type(exponent) in (int, float):
        return {(int, -1): np.reciprocal, (float, 0.5): np.sqrt}.get((type(exponent), exponent))  # type: ignore[arg-type]
    return None


def _python_number(value: Any, dtype: type) -> TracedArray:
    if dtype is int and isinstance(value, TracedArray) and value.dtype.kind == "f":
        return numbers.truncated(value)
    if not isinstance(value, TracedArray) or value.shape or not np.can_cast(value.dtype, dtype):
        raise NoKernelError
    current().has_bools |= dtype is bool
    result = nodes.copy(value.window, np.dtype(dtype))
    if dtype is int and value.kind is Kind.PYTHON_SCALAR:
        result.storage.integer = numbers.known(value)
    elif dtype is int and value.dtype.kind in "iu":
        result.storage.integer = Integer(np.iinfo(value.dtype).min, np.iinfo(value.dtype).max)
    return TracedArray(result, Kind.PYTHON_SCALAR)


implements(int)(lambda value, /: _python_number(value, int))
implements(float)(lambda value, /: _python_number(value, float))


@implements(complex)
def _complex(real: Any, /, *others: Any) -> TracedArray:
    if not others:
        return _python_number(real, complex)
    parts = [real, *others]
    if len(parts) > 2 or not all(issubclass(type_of(it), _REALS) for it in parts):
        raise NoKernelError
    result = current().allocate((), np.dtype(complex))
    for position, part in enumerate(parts):
        target = result.as_dtype(numbers.FLOAT, position * numbers.FLOAT.itemsize)
        nodes.assign(target, operand(part, numbers.FLOAT))
    return TracedArray(result, Kind.PYTHON_SCALAR)


@implements("item")
def item(array: Any) -> TracedArray:
    array = as_array(array)
    if array.size != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    return _python_number(
        TracedArray(array.window.restrided((), ())), values.PYTHON_TYPES[array.dtype.kind]
    )


def _numpy_number(dtype: type) -> Callable[[Any], TracedArray]:
    def convert(value: Any) -> TracedArray:
        if isinstance(value, Traced) and value.python_type() is not np.ndarray:
            return nodes.returned(nodes.copy(operand(value, np.dtype(dtype))))
        array = as_array(value, np.dtype(dtype))
        return array if array.shape else nodes.scalar(array.window)

    return convert


for _type in {np.dtype(code).type for code in DTYPE_CODES}:
    implements(_type)(_numpy_number(_type))
