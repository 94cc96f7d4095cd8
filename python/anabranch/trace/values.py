"""The stand-ins that a traced function computes with. Whatever is done to one is handed to
`Record.apply`, as a function and its arguments.
"""

import math
import operator
import struct
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anabranch import devices
from anabranch.trace.extents import Extent
from anabranch.trace.frames import expects_extents, is_users
from anabranch.trace.record import active, current
from anabranch.trace.script import Slot
from anabranch.trace.views import Array, DType, Place, Region, Shape, View

BINARY_OPERATORS = "add sub mul truediv floordiv mod pow lshift rshift and or xor matmul".split()  # noqa: SIM905
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
"""By a dtype's kind."""


@dataclass(frozen=True)
class Method:
    """A method call as a function of its receiver and arguments."""

    name: str

    def __call__(self, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(receiver, self.name)(*args, **kwargs)


@dataclass(frozen=True)
class Attribute:
    name: str

    def __call__(self, receiver: Any) -> Any:
        return getattr(receiver, self.name)


def apply(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return current().apply(function, args, kwargs)


class Traced:
    __slots__ = ()

    def python_type(self) -> type:
        """The type of the value that this stands for."""
        raise NotImplementedError

    def shown_type(self) -> type:
        """The same as the user's code sees it. To the tracer, a CuPy array is an `np.ndarray`."""
        kind, record = self.python_type(), active.get(None)
        if kind is not np.ndarray or record is None or not record.speaks_cupy:
            return kind
        return devices.cupy().ndarray if is_on_device(self) else kind

    def concrete(self, purpose: str) -> Any:
        """The value itself. From here on the record holds for that value only."""
        raise NotImplementedError

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # `isinstance` asks this too, and the tracer itself must not be misled.
        return self.shown_type() if is_users(sys._getframe(1)) else type(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__" and type(args[0]) is np.ndarray and not args[0].ndim:
            # A NumPy scalar on the left of a comparison arrives as an array.
            args = (args[0][()], *args[1:])
        return current().apply(
            ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs
        )

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return current().apply(function, args, kwargs)

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        # A snapshot. It is read-only because writes to it would not reach the original.
        array = np.array(self.concrete("a conversion outside NumPy's dispatch"), dtype)
        array.flags.writeable = bool(copy)
        return array

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in ("__copy__", "__deepcopy__"):
            raise AttributeError(name)
        return self._member(name, getattr(self.shown_type(), name))

    def _member(self, name: str, unbound: object) -> Any:
        return (
            partial(apply, Method(name), self)
            if callable(unbound)
            else apply(Attribute(name), self)
        )

    def __bool__(self) -> bool:
        return bool(self.concrete("a condition"))

    def __index__(self) -> int:
        return operator.index(self.concrete("a size, a slice or a count"))

    def __int__(self) -> int:
        return int(self.concrete("a conversion to int"))

    def __float__(self) -> float:
        return float(self.concrete("a conversion to float"))

    def __complex__(self) -> complex:
        return complex(self.concrete("a conversion to complex"))

    def __hash__(self) -> int:
        return hash(self.concrete("a key"))

    def __format__(self, specification: str) -> str:
        return format(self.concrete("a string"), specification)

    def __str__(self) -> str:
        return str(self.concrete("a string"))

    def __repr__(self) -> str:
        try:
            return repr(self.concrete("a string"))
        except RuntimeError:  # A debugger is looking at it after the trace.
            return object.__repr__(self)


def _define_operators() -> None:
    def define(name: str, function: Callable[..., Any], reflected: bool = False) -> None:
        def method(*args: Any) -> Any:
            called = pow if len(args) == 3 else function  # Only the built-in takes a modulus.
            return current().apply(called, args[::-1] if reflected else args, {})

        setattr(Traced, f"__{name}__", method)

    for name in (*BINARY_OPERATORS, *COMPARISONS, "neg", "pos", "abs", "invert"):
        define(name, getattr(operator, f"__{name}__"))
    for name in BINARY_OPERATORS:
        define(f"r{name}", getattr(operator, f"__{name}__"), reflected=True)
        define(f"i{name}", getattr(operator, f"__i{name}__"))
    define("rdivmod", divmod, reflected=True)
    for function in (divmod, round, math.floor, math.ceil, math.trunc):
        define(function.__name__, function)


_define_operators()


class Scalar(Traced):
    """A Python or NumPy number that is known before the Plan runs, but may differ between calls.

    Arithmetic on it is replayed on the real objects at each call, so it is exactly Python's.
    """

    __slots__ = ("_value", "slot")

    def __init__(self, slot: Slot, value: Any) -> None:
        self.slot, self._value = slot, value

    @property
    def value(self) -> Any:
        """The number in this call. Code that also accepts quantities asks numbers for this name."""
        if is_users(sys._getframe(1)):
            raise AttributeError("value")
        return self._value

    def python_type(self) -> type:
        return type(self.value)

    def concrete(self, purpose: str = "") -> Any:
        tests, slot, value = current().tests, self.slot, self.value
        if isinstance(value, float | complex | np.inexact):
            # As bytes, 0.0 differs from -0.0 and NaN equals itself.
            slot = tests.pure_call(_number_bytes, slot, name=tests.frame.names[slot])
            value = _number_bytes(value)
        tests.expect("equals", slot, value)
        return self.value


def _number_bytes(value: complex | np.inexact[Any]) -> bytes:
    return struct.pack("dd", value.real, value.imag)


class Kind(Enum):
    ARRAY = "an ndarray"
    NUMPY_SCALAR = "an immutable NumPy scalar"
    PYTHON_SCALAR = "a Python number, which promotes weakly"

    @staticmethod
    def of(value: object) -> "Kind":
        if isinstance(value, np.ndarray):
            return Kind.ARRAY
        return Kind.NUMPY_SCALAR if isinstance(value, np.generic) else Kind.PYTHON_SCALAR

    def present(self, array: Array) -> Any:
        """The value of this kind that has the array's elements."""
        if self is Kind.ARRAY:
            return array
        return array[()] if self is Kind.NUMPY_SCALAR else array.item()


class _Subscriptable(Traced):
    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        return current().apply(operator.getitem, (self, index), {})

    def __setitem__(self, index: Any, value: Any) -> None:
        current().apply(operator.setitem, (self, index, value), {})

    def __contains__(self, value: Any) -> bool:
        return bool(apply(np.any, self == value))


class TracedArray(_Subscriptable):
    """An array, or a scalar computed from one."""

    __slots__ = ("kind", "source", "window", "writeable")

    def __init__(self, window: View, kind: Kind = Kind.ARRAY, writeable: bool = True) -> None:
        self.window, self.kind, self.writeable = window, kind, writeable
        self.source: Opaque | None = None
        """The corner that it was measured from, if any."""
        window.storage.holders += 1

    def __del__(self) -> None:
        try:
            window = object.__getattribute__(self, "window")
        except AttributeError:  # Ctrl-C came before `__init__` ran.
            return
        window.storage.holders -= 1

    def python_type(self) -> type:
        if self.kind is Kind.ARRAY:
            return np.ndarray
        dtype = self.window.dtype
        return dtype.type if self.kind is Kind.NUMPY_SCALAR else PYTHON_TYPES[dtype.kind]

    def concrete(self, purpose: str) -> Any:
        return self.kind.present(current().contents(self.window, purpose))

    @property
    def is_number(self) -> bool:
        """Whether it is a scalar, or what CuPy has in the place of one."""
        return self.kind is not Kind.ARRAY or (not self.ndim and current().speaks_cupy)

    def viewed(self, window: View) -> "TracedArray":
        return TracedArray(window, Kind.ARRAY, self.writeable)

    @property
    def dtype(self) -> DType:
        return self.window.dtype

    @property
    def shape(self) -> Shape:
        if self.window.varies and not expects_extents(sys._getframe(1)):
            return apply(Attribute("shape"), self)  # type: ignore[no-any-return]
        return self.window.shape

    @property
    def ndim(self) -> int:
        return len(self.window.shape)

    @property
    def size(self) -> int:
        if self.window.varies and not expects_extents(sys._getframe(1)):
            return apply(Attribute("size"), self)  # type: ignore[no-any-return]
        return self.window.size

    @property
    def real(self) -> Any:
        return apply(Attribute("real"), self)

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Any:
        return apply(Attribute("imag"), self)

    @imag.setter
    def imag(self, value: Any) -> None:
        self.imag[...] = value

    def __len__(self) -> int:
        if not (shape := self.window.shape):
            raise TypeError("len() of unsized object")
        if isinstance(shape[0], Extent):
            current().refuse("a length depends on a loop or on the values in an array")
        return int(shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))


class Mixed(_Subscriptable):
    """A scalar whose type depends on a path, as when one branch gives `0.0` and one a float32."""

    __slots__ = ("codes", "options", "tag")

    def __init__(self, tag: View, options: dict[int, TracedArray]) -> None:
        self.tag, self.codes, self.options = tag, list(options), list(options.values())
        """The value is the option whose code the tag holds."""

    @property
    def shared(self) -> View | None:
        """The view of all options, if they differ only in kind."""
        first, *others = (option.window for option in self.options)
        return first if all(it == first for it in others) else None

    def python_type(self) -> type:
        current().refuse("it asks for a type that depends on a branch or loop")

    def concrete(self, purpose: str) -> Any:
        current().refuse(f"{purpose} depends on the values in an array")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._member(name, getattr(np.ndarray, name, None))


class Selection(NamedTuple):
    """`values[mask]`, not yet carried out. Neither array is written again."""

    values: TracedArray
    mask: TracedArray
    meaning: int
    region: Region


class Corner(NamedTuple):
    """The first elements of a buffer along some axes. Each count is an int64 scalar."""

    buffer: TracedArray
    counts: dict[int, View]


class Opaque(_Subscriptable):
    """An object that exists only at run time, such as an array whose shape depends on data."""

    __slots__ = ("array", "corner", "example", "has_axes", "selection", "slot")

    def __init__(
        self, slot: Slot | None, has_axes: bool, selection: Selection | None = None
    ) -> None:
        self.slot, self.selection = slot, selection
        self.array: TracedArray | None = None
        """What a selection became when it was carried out."""
        self.corner: Corner | None = None
        """What a branch or loop made of arrays of several shapes. One of the four is set."""
        self.has_axes = has_axes
        """Whether it is known to be an array of at least one dimension."""
        self.example: Array | None = None
        """A small array, if it is sure to have the dtype and the number of axes of that."""

    def python_type(self) -> type:
        return np.ndarray if self.has_axes else self.concrete("a type")

    def concrete(self, purpose: str) -> Any:
        current().refuse(f"{purpose} depends on the values in an array")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        kind = devices.cupy().ndarray if name == "get" and current().speaks_cupy else np.ndarray
        if not hasattr(kind, name):
            self.concrete(f"the attribute {name}")
        return self._member(name, getattr(kind, name))

    def __len__(self) -> int:
        return len(self.concrete("a length"))

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self.concrete("a length")))


def array_in(value: Any) -> Any:
    """The array that a selection by a mask is taken from, or has become. Else the value."""
    if type(value) is not Opaque or value.slot is not None:
        return value
    return value.array if value.selection is None else value.selection.values


def is_on_device(value: object) -> bool:
    """Whether plain Python would have a CuPy array in the place of this stand-in."""
    if current().device is None:
        return False
    if type(value) is Mixed:
        return value.shown_type() is devices.cupy().ndarray
    if type(value) is Opaque:
        array = array_in(value)
        return value.slot in current().device_slots if array is value else is_on_device(array)
    return (
        isinstance(value, TracedArray)
        and value.kind is Kind.ARRAY
        and value.window.storage.place is Place.DEVICE
    )


def length(value: Any) -> Any:
    """`len`, which unlike the built-in can give an int that exists only at run time."""
    is_late = type(value) is Opaque or (type(value) is TracedArray and value.window.varies)
    return apply(len, value) if is_late else len(value)


def leaves(tree: Any) -> Iterator[Any]:
    """What nested tuples, lists, dicts and slices hold."""
    if isinstance(tree, tuple | list):
        for item in tree:
            if isinstance(item, Traced):
                yield item
            else:
                yield from leaves(item)
    elif isinstance(tree, dict):
        yield from leaves(list(tree.values()))
    elif isinstance(tree, slice):
        yield from (tree.start, tree.stop, tree.step)
    else:
        yield tree


def is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, Traced) for leaf in leaves(values))


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, tuple | list):
        items = [map_leaves(function, item) for item in tree]
        return getattr(type(tree), "_make", type(tree))(items)
    if isinstance(tree, dict):
        return {key: map_leaves(function, item) for key, item in tree.items()}
    if isinstance(tree, slice):
        return slice(function(tree.start), function(tree.stop), function(tree.step))
    return function(tree)
