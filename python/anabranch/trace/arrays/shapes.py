"""Views under another shape, axis order or dtype, and questions about layout."""

import math
import sys
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from anabranch.trace import scalars
from anabranch.trace.arrays import lengths, nodes, sizes
from anabranch.trace.arrays.creation import as_order, as_shape
from anabranch.trace.arrays.flat import Flat
from anabranch.trace.arrays.operands import as_array, type_of
from anabranch.trace.extents import most, varies, widest
from anabranch.trace.record import current
from anabranch.trace.registry import NoKernelError, implements
from anabranch.trace.values import Attribute, Kind, TracedArray
from anabranch.trace.views import Shape, View, dense_strides


def _like(original: Any, result: TracedArray) -> TracedArray:
    """What a NumPy scalar's method returns is a scalar again, if it has no axes."""
    if result.shape or not issubclass(type_of(original), np.generic):
        return result
    return TracedArray(result.window, Kind.NUMPY_SCALAR)


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> TracedArray:
    array, wanted, order = as_array(a), sizes.as_extents(shape), as_order(order, "C")
    if array.window.varies or varies(wanted):
        return _reshape_varying(array, wanted, order, copy)
    known = math.prod(extent for extent in wanted if extent >= 0)
    unknown = sum(extent < 0 for extent in wanted)
    shape = tuple(array.size // max(known, 1) if extent < 0 else extent for extent in wanted)
    if unknown > 1 or math.prod(shape) != array.size or (unknown and not known):
        raise ValueError(f"cannot reshape array of size {array.size} into shape {wanted}")
    if order == "A":
        nodes.require_known_layout(array.window)
        order = "F" if array.window.is_column_major() else "C"
    if order == "F":
        return _like(a, transpose(reshape(transpose(array), shape[::-1], copy=copy)))
    if order != "C":
        raise NoKernelError
    if not copy and (view := array.window.reshaped(shape)) is not None:
        result = _like(a, array.viewed(view))
        return result if shape == array.shape else nodes.by_layout(array.window, result)
    if copy is False:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    result = TracedArray(
        nodes.copy(array.window).restrided(shape, dense_strides(shape, array.dtype.itemsize))
    )
    return result if copy else nodes.by_layout(array.window, result)


def _reshape_varying(
    array: TracedArray, shape: Shape, order: str, copy: bool | None
) -> TracedArray:
    """Axes of extent 1 may come and go, and all others may become one."""
    window, long = array.window, [extent for extent in shape if extent != 1]
    if order != "C" or copy is not None:
        raise NoKernelError
    if long == [-1]:
        window = flattened(window)
        shape = tuple(window.shape[0] if extent == -1 else 1 for extent in shape)
    elif [extent for extent in window.shape if extent != 1] != long:
        raise NoKernelError
    view = window.reshaped(shape)
    assert view is not None
    result = array.viewed(view) if view.storage is array.window.storage else TracedArray(view)
    return (
        result
        if len(long) == sum(n != 1 for n in array.shape)
        else nodes.by_layout(array.window, result)
    )


def flattened(view: View) -> View:
    """The elements in row-major order. It is a view where strides allow that on every run."""
    record, long = current(), [extent for extent in view.shape if extent != 1]
    if not varies(long[1:]):
        shape = (math.prod(long),)
        return view.reshaped(shape) or nodes.copy(view).restrided(shape, [view.dtype.itemsize])
    size = nodes.in_memory(lengths.size(long))
    room = math.prod(widest(long))
    count = lengths.length(lengths.bind(("product", *long), room, lambda: size))
    result = record.allocate((count,), view.dtype)
    target = result.restrided((*view.shape, most(count)), (*[0] * view.ndim, *result.strides))
    slots = lengths.row_major_positions(view.shape)
    record.add("scatter", [nodes.raw(view), slots], [nodes.raw(target)])
    return result


@implements("reshape")
def reshape_method(
    a: Any, first: Any, *others: Any, order: str = "C", copy: bool | None = None
) -> TracedArray:
    return reshape(a, (first, *others) if others else first, order, copy=copy)


@implements(np.ravel, "ravel")
def ravel(a: Any, order: str = "C") -> TracedArray:
    array, order = as_array(a), as_order(order, "C")
    if order == "K" and 0 in array.window.strides:
        raise NoKernelError
    if order in "AK":
        nodes.require_known_layout(array.window)
    ordered = array.window.transposed(array.window.memory_order(order))
    copy = not ordered.is_contiguous() or None
    if ordered.varies:
        line = flattened(ordered)
        line = nodes.copy(line) if copy and line.storage is ordered.storage else line
        result = TracedArray(line) if copy else array.viewed(line)
    else:
        result = reshape(array.viewed(ordered), -1 if array.size else 0, copy=copy)
    return nodes.by_layout(ordered, result)


@implements("flatten")
def flatten(a: Any, order: str = "C") -> TracedArray:
    return TracedArray(nodes.copy(ravel(a, order).window))


@implements(np.transpose, Attribute("T"))
def transpose(a: Any, axes: Any = None) -> TracedArray:
    array = as_array(a)
    axes = (
        range(array.ndim)[::-1]
        if axes is None
        else normalize_axis_tuple(as_shape(axes), array.ndim)
    )
    if len(axes) != array.ndim:
        raise ValueError("axes don't match array")
    return _like(a, array.viewed(array.window.transposed(axes)))


@implements("transpose")
def transpose_method(a: Any, *axes: Any) -> TracedArray:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> TracedArray:
    if sizes.is_negative(shape := sizes.as_extents(shape)):
        raise ValueError("all elements of broadcast shape must be non-negative")
    window = as_array(array).window.broadcast(shape)
    if math.prod(filter(None, widest(shape))) > sys.maxsize:
        raise ValueError(f"an array of shape {shape} is too big")
    return TracedArray(window, writeable=False)


def _is_python_number(value: Any) -> bool:
    return type_of(value) in (bool, int, float, complex)


def _part_of_python_number(number: Any, name: str) -> Any:
    if scalars.are_early([number]):
        return getattr(number, name)
    whole = as_array(number, nodes.INT64 if type_of(number) is bool else None)
    return TracedArray(getattr(whole, name).window, Kind.PYTHON_SCALAR)


@implements(np.real, Attribute("real"))
def real(val: Any) -> Any:
    if _is_python_number(val):
        return _part_of_python_number(val, "real")
    array = as_array(val)
    if array.dtype.kind != "c":
        return _like(val, array)
    return _like(val, array.viewed(array.window.as_dtype(np.empty(0, array.dtype).real.dtype)))


@implements(np.imag, Attribute("imag"))
def imag(val: Any) -> Any:
    if _is_python_number(val):
        return _part_of_python_number(val, "imag")
    array = as_array(val)
    if array.dtype.kind != "c":
        zeros = current().allocate(array.shape, array.dtype, array.window.memory_order("A"))
        nodes.assign(zeros, np.False_)
        return _like(val, TracedArray(zeros, writeable=False))
    part = np.empty(0, array.dtype).imag.dtype
    return _like(val, array.viewed(array.window.as_dtype(part, part.itemsize)))


@implements(Attribute("flat"))
def flat(array: Any) -> Flat:
    return Flat(as_array(array))


@implements(Attribute("strides"))
def strides(array: TracedArray) -> tuple[int, ...]:
    nodes.require_known_layout(array.window)
    return array.window.strides


@implements(Attribute("itemsize"))
def itemsize(array: TracedArray) -> int:
    return array.dtype.itemsize


@implements(Attribute("nbytes"))
def nbytes(array: TracedArray) -> int:
    return array.size * array.dtype.itemsize
