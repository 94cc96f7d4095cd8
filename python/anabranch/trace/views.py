"""Views as the tracer holds them, and NumPy's rules for their strides."""

import math
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import zip_longest
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from anabranch.spans import byte_span
from anabranch.trace.extents import Extent, Length, VaryingError, most, symbols_of, varies, widest
from anabranch.trace.extents import Offset as Offset
from anabranch.trace.script import Layout, Slot

if TYPE_CHECKING:
    from anabranch.trace.aliases import Link

Shape = tuple[Length, ...]
"""That of a view may also hold an `Extent`, which only the code that expects one gets to see."""
DType = np.dtype[Any]
Array = np.ndarray[Any, Any]


class Region:
    """The whole function, a branch or a part of a loop. Its buffers and symbols end with it."""

    def __init__(self, parent: "Region | None" = None, repeats: bool = False) -> None:
        self.parent: Region = parent or self
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.loop: Region = self if repeats or parent is None else parent.loop
        """The innermost region around this one that may run many times, or else the function."""
        self.is_open = parent is None
        self.handle: int | None = None
        """The graph's name for it, once it has been closed."""


class Doubt(IntEnum):
    """How far an array's layout depends on the path that a branch or loop took."""

    NONE = 0
    STRIDES = 1
    ORDER = 2
    """Even the order of its axes in memory, which the arrays computed from it inherit."""


class Place(IntEnum):
    """In a trace on a device, where plain Python would have an array. The Plan has all there."""

    DEVICE = 0
    UNDECIDED = 1
    """NumPy made it from nothing. It is on the host, but may move to meet a device's array."""
    HOST = 2


class Integer(NamedTuple):
    """What is known of a Python int that exists only at run time."""

    low: int
    high: int
    form: Offset | None = None


ANY_INTEGER = Integer(-(2**63), 2**63 - 1)


class Storage:
    """A buffer of the graph."""

    holders = 0
    """How many stand-ins view it."""
    links: "tuple[Link, ...]" = ()
    mirrors: "tuple[Link, ...]" = ()
    """The links of which it is the home."""
    is_always_linked = False
    """It is one of its homes on every path."""
    is_frozen = False
    """What a write would do depends on a path, in a way that links do not express."""
    doubt = Doubt.NONE
    place = Place.DEVICE
    integer: Integer | None = None
    is_never_negative = False
    """Said only of the Python number that it may hold."""
    extents: Shape | None = None
    """The shape of the array that owns the bytes, if it varies. `layout` has its bounds."""
    growth = 1
    """If it holds a Python int that may overflow, how many times its operands that can be."""

    def __init__(
        self, buffer: int, size: int, layout: Layout, region: Region, start: int = 0
    ) -> None:
        self.buffer, self.size, self.region = buffer, size, region
        self.layout, self.start = layout, start
        """The array that owns the bytes, and the offset of its first element."""
        self.slot: Slot | None = None
        """Where that array is at run time, unless it is a temporary."""
        self.writes = 0
        self.meaning: int | None = None
        """Equal for masks and integers that are equal because they were computed the same way."""
        self.pins: frozenset[Slot] | None = frozenset()
        """The scalars that decide the contents, or None if the caller's arrays do."""
        self.data: np.ndarray[Any, Any] | None = None


class View(NamedTuple):
    """Offsets and strides are in bytes."""

    storage: Storage
    dtype: DType
    offset: int
    terms: tuple[tuple[int, int], ...]
    """`(symbol, coefficient)` pairs that add to the offset."""
    shape: Shape
    strides: Shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def varies(self) -> bool:
        """Whether its shape is known only at run time."""
        return Extent in map(type, self.shape)

    @property
    def is_fixed(self) -> bool:
        """Whether it is the same elements of its buffer on every run."""
        return not self.terms and Extent not in map(type, self.shape)

    @property
    def symbols(self) -> list[int]:
        return [symbol for symbol, _ in self.terms] + symbols_of(self.shape)

    @property
    def is_foreseen(self) -> bool:
        """Whether its contents can be worked out while tracing."""
        return self.storage.pins is not None and self.is_fixed

    @property
    def steps(self) -> Shape:
        """The strides, with 0 for those that lead to no element."""
        pairs = zip(self.shape, self.strides, strict=True)
        return tuple(0 if n in (0, 1) else stride for n, stride in pairs)

    def restrided(self, shape: Sequence[int], strides: Sequence[int]) -> "View":
        return View(self.storage, self.dtype, self.offset, self.terms, tuple(shape), tuple(strides))

    def resized(self, axis: int, extent: Length) -> "View":
        return self._replace(shape=(*self.shape[:axis], extent, *self.shape[axis + 1 :]))

    def transposed(self, axes: Sequence[int]) -> "View":
        return self.restrided([self.shape[a] for a in axes], [self.strides[a] for a in axes])

    def without_axes(self, axes: Sequence[int]) -> "View":
        return self.transposed([axis for axis in range(self.ndim) if axis not in axes])

    def with_axes(self, axes: Sequence[int]) -> "View":
        """Insert axes of extent 1, so that they end up at the given positions."""
        shape, strides = list(self.shape), list(self.strides)
        for axis in sorted(axes):
            shape.insert(axis, 1)
            strides.insert(axis, 0)
        return self.restrided(shape, strides)

    def broadcast(self, shape: Shape) -> "View":
        if shape == self.shape:
            return self
        if (strides := _broadcast_strides(self.shape, self.strides, tuple(shape))) is None:
            raise (VaryingError if self.varies or varies(shape) else ValueError)(
                f"could not broadcast an array from shape {self.shape} into shape {shape}"
            )
        return self.restrided(shape, strides)

    def compact(self) -> "View":
        """The view with its broadcast axes cut to one element."""
        pairs = zip(self.shape, self.strides, strict=True)
        return self.restrided([n if stride or n == 0 else 1 for n, stride in pairs], self.strides)

    def as_dtype(self, dtype: DType, shift: int = 0) -> Self:
        return self._replace(dtype=dtype, offset=self.offset + shift)

    def as_native(self) -> Self:
        """The same bytes, taken to be in native order."""
        return self if self.dtype.isnative else self.as_dtype(self.dtype.newbyteorder("="))

    def is_contiguous(self, order: str = "C") -> bool:
        """Whether it is on every run."""
        run, step = self.dtype.itemsize, -1 if order == "C" else 1
        for extent, stride in zip(self.shape[::step], self.strides[::step], strict=True):
            if extent != 1 and (stride != run or not run):
                return 0 in self.shape
            run *= 0 if type(extent) is Extent else extent
        return True

    def is_dense(self) -> bool:
        """Whether it is contiguous with its axes in some order."""
        return self.transposed(stride_order(self.strides)).is_contiguous()

    def is_column_major(self) -> bool:
        """Whether NumPy takes order "A" to mean "F" for it."""
        return self.is_contiguous("F") and not self.is_contiguous()

    def may_repeat_elements(self) -> bool:
        reach = self.dtype.itemsize
        for stride, extent in sorted(zip(map(abs, self.strides), widest(self.shape), strict=True)):
            if extent > 1 and stride < reach:
                return 0 not in self.shape
            reach += stride * (extent - 1)
        return False

    def overlaps(self, other: "View") -> bool:
        """Whether two views of one buffer may share a byte."""
        if not (self.is_fixed and other.is_fixed):
            return True
        # No element is touched, so the arrays need no memory.
        first, second = (
            np.asarray(SimpleNamespace(__array_interface__=it._interface())) for it in (self, other)
        )
        return np.may_share_memory(first, second, max_work=1000)  # type: ignore[arg-type]

    def _interface(self) -> dict[str, object]:
        fields = {"shape": self.shape, "strides": self.strides, "typestr": self.dtype.str}
        return {**fields, "data": (4096 + self.offset, True), "version": 3}

    def reshaped(self, shape: Shape) -> "View | None":
        """The same elements in row-major order under another shape, if strides can express it."""
        if self.is_contiguous() and not varies(shape[1:]):
            return self.restrided(shape, dense_strides(shape, self.dtype.itemsize))
        if self.varies:
            long = self.without_axes([axis for axis, n in enumerate(self.shape) if n == 1])
            wanted = long.with_axes([axis for axis, n in enumerate(shape) if n == 1])
            return wanted if wanted.shape == shape else None
        # Runs of axes that step evenly through memory, from the innermost out.
        runs: list[list[int]] = []
        for extent, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if runs and stride == runs[-1][0] * runs[-1][1]:
                runs[-1][0] *= extent
            elif extent != 1:
                runs.append([extent, stride])
        strides = []
        for extent in reversed(shape):
            if runs[0][0] == 1 and len(runs) > 1:
                del runs[0]
            left, stride = runs[0]
            if left % extent:
                return None
            strides.append(stride)
            runs[0] = [left // extent, stride * extent]
        return self.restrided(shape, strides[::-1])

    def memory_order(self, order: str = "K") -> list[int]:
        """The axes, outermost first, of a copy made with this `order` argument."""
        axes = list(range(self.ndim))
        if order == "C" or (order != "F" and self.is_contiguous()):
            return axes
        if order == "F" or self.is_contiguous("F"):
            return axes[::-1]
        return axes if order == "A" else stride_order(self.strides)


Operand = View | np.generic


def whole(storage: Storage) -> View:
    dtype, shape, strides = storage.layout[:3]
    return View(storage, dtype, storage.start, (), storage.extents or shape, strides)


def stride_order(strides: Shape) -> list[int]:
    """The axes, from the longest stride to the shortest."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def dense_strides(shape: Shape, itemsize: int, order: Sequence[int] | None = None) -> Shape:
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = itemsize
        itemsize *= most(shape[axis]) or 1
    return tuple(strides)


# A program has few distinct layouts, so what is worked out from them is remembered.
@lru_cache(maxsize=1024)
def _broadcast_shapes(*shapes: Shape) -> Shape | None:
    """NumPy's function of this name stops at 32 axes, but its ufuncs take 64."""
    axes = [set(it) - {1} for it in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(it) > 1 for it in axes):
        return None
    return tuple([it.pop() if it else 1 for it in reversed(axes)])


@lru_cache(maxsize=1024)
def dense_layout(shape: Shape, dtype: DType, order: Shape | None) -> tuple[Layout, int]:
    """With its size in bytes. The extents must be fixed."""
    strides = dense_strides(shape, dtype.itemsize, order)
    return Layout(dtype, shape, strides), byte_span(shape, strides, dtype.itemsize)[1]


@lru_cache(maxsize=1024)
def _broadcast_strides(shape: Shape, strides: Shape, target: Shape) -> Shape | None:
    extra = len(target) - len(shape)
    if extra < 0 or any(a not in (1, b) for a, b in zip(shape, target[extra:], strict=True)):
        return None
    return (0,) * extra + tuple(0 if n == 1 else it for n, it in zip(shape, strides, strict=True))


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    distinct = {shape for shape in shapes if shape}
    if len(distinct) <= 1:
        return distinct.pop() if distinct else ()
    if (shape := _broadcast_shapes(*distinct)) is None:
        listed = " ".join(map(str, shapes))
        raise ValueError(f"operands could not be broadcast together with shapes {listed}")
    return shape


def iteration_order(views: Sequence[View], ndim: int) -> list[int]:
    """The axes, outermost first, of the result that NumPy allocates for these operands.

    Layout is observable: it decides whether a later `reshape` or `ravel` aliases or copies. An
    axis moves inside another only if every operand that has both agrees.
    """
    if ndim < 2:
        return list(range(ndim))
    return list(_iteration_order(ndim, *[(view.shape, view.strides) for view in views]))


@lru_cache(maxsize=1024)
def _iteration_order(ndim: int, *layouts: tuple[Shape, Shape]) -> Shape:
    strides = [[abs(s) * (n != 1) for n, s in zip(*it, strict=True)] for it in layouts]
    inside_out: list[int] = []
    for axis in reversed(range(ndim)):
        position = len(inside_out)
        for earlier in reversed(range(position)):
            other = inside_out[earlier]
            votes = [it[axis] < it[other] for it in strides if it[axis] and it[other]]
            if not all(votes):
                break
            if votes:
                position = earlier
        inside_out.insert(position, axis)
    return tuple(inside_out[::-1])
