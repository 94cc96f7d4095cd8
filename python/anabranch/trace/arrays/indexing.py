"""Reading and writing through subscripts."""

import math
import operator
from typing import Any

import numpy as np

from anabranch.trace import aliases
from anabranch.trace.arrays import lengths, masks, nodes, slicing, ufuncs
from anabranch.trace.arrays.operands import as_array, dtype_of, operand, prepare, stored, type_of
from anabranch.trace.arrays.subscripts import Subscript, parse
from anabranch.trace.extents import Extent, minus, most, varies
from anabranch.trace.record import current
from anabranch.trace.registry import NoKernelError, implements
from anabranch.trace.values import Opaque, Selection, TracedArray, map_leaves
from anabranch.trace.views import Doubt, Operand, View, iteration_order, stride_order

_MISMATCH = IndexError, "shape mismatch: indexing arrays could not be broadcast together"


def _with_constant_masks(index: Any) -> Any:
    """Replace masks that do not depend on the caller's values by what they hold."""

    def resolve(item: Any) -> Any:
        is_mask = isinstance(item, TracedArray) and item.dtype.kind == "b"
        if is_mask and item.window.storage.pins == frozenset() and item.window.is_fixed:
            return item.concrete("a mask")
        return item

    return map_leaves(resolve, index)


@implements(operator.getitem, run_time_ints=True)
def getitem(array: Any, index: Any) -> Any:
    source = as_array(array)
    subscript = parse(source.window, _with_constant_masks(index))
    window = subscript.window
    if list(subscript.masks) == [0] and not subscript.arrays:
        return Opaque(None, True, _selection(subscript))
    _replace_masks(subscript)
    if subscript.arrays:
        return TracedArray(_gather(subscript))
    if subscript.is_element:
        return nodes.scalar(window)
    if subscript.is_copy:
        return TracedArray(nodes.copy(window, order=window.memory_order()))
    return source.viewed(window)


def _replace_masks(subscript: Subscript) -> None:
    """Replace each mask by the indices at which it holds, which cannot be out of bounds."""
    if not subscript.masks:
        return
    axes = dict(zip(subscript.arrays, subscript.source_axes, strict=True))
    for at, mask in subscript.masks.items():
        indices = masks.positions(mask.window, nodes.meaning(mask.window))
        subscript.arrays.update(enumerate(indices, at))
    subscript.arrays, subscript.masks = dict(sorted(subscript.arrays.items())), {}
    subscript.source_axes = [axes.get(at, at) for at in subscript.arrays]


def leading_mask(subscript: Subscript) -> TracedArray:
    if subscript.arrays or list(subscript.masks) != [0]:
        raise NoKernelError
    return subscript.masks[0]


def _selection(subscript: Subscript) -> Selection:
    mask, window = leading_mask(subscript).window, subscript.window
    # Later writes must not show. The copies go away again if there are none.
    values, kept = (
        TracedArray(nodes.copy(view, order=view.memory_order())) for view in (window, mask)
    )
    return Selection(values, kept, nodes.meaning(mask), current().region)


def _indexed(subscript: Subscript) -> tuple[View, list[Operand], list[int]]:
    """The window and the indices as a gather or scatter takes them, and the axes of the result
    in the order in which NumPy lays them out.
    """
    window, at = subscript.window, subscript.position
    try:
        common = lengths.common_shape([index.shape for index in subscript.arrays.values()])
    except ValueError as cause:
        raise IndexError(f"shape mismatch: indexing arrays: {cause}") from None
    rest = window.without_axes(list(subscript.arrays))
    indexed = window.transposed(list(subscript.arrays))
    shape = (*rest.shape[:at], *common, *rest.shape[at:])
    strides = (*rest.strides[:at], *[0] * len(common), *rest.strides[at:])
    if 0 in indexed.shape and 0 not in common and not varies(common):
        raise IndexError("an index is out of bounds for an axis with size 0")
    may_be_unused = 0 in map(lengths.least, rest.shape)
    indices = []
    for (at_axis, index), axis in zip(subscript.arrays.items(), subscript.source_axes, strict=True):
        index, extent = lengths.stretched(index, common, _MISMATCH), window.shape[at_axis]
        # NumPy checks indices even if another axis is empty, where a loop would never see them.
        if isinstance(extent, Extent) or may_be_unused:
            index = slicing.within(index, axis, extent)
        indices.append(index)
    is_single = set(rest.shape) <= {1}
    inner = iteration_order(indices, len(common)) if is_single else range(len(common))
    by_stride = stride_order(rest.strides)
    order = [
        *(at + axis for axis in inner),
        *(axis + len(common) * (axis >= at) for axis in by_stride),
    ]
    others = [axis for axis in range(len(shape)) if not at <= axis < at + len(common)]
    view = window.restrided(shape + indexed.shape, strides + indexed.strides)
    return nodes.raw(view), [index.with_axes(others).broadcast(shape) for index in indices], order


def _gather(subscript: Subscript) -> View:
    source, indices, order = _indexed(subscript)
    result = current().allocate(indices[0].shape, subscript.window.dtype, order)
    origin = nodes.origin()._replace(axes=tuple(subscript.source_axes))
    current().add("gather", [source, *indices], [nodes.raw(result)], origin=origin)
    return result


def _scatter(subscript: Subscript, value: Operand, op: str | None = None) -> None:
    target, indices, _ = _indexed(subscript)
    values = nodes.fitted(nodes.encode(value, subscript.window.dtype), indices[0].shape)
    origin = nodes.origin()._replace(axes=tuple(subscript.source_axes))
    current().add("scatter", [values, *indices], [target], op, origin=origin)


def select_into(target: View, mask: View, value: Operand) -> None:
    """Write `value` where the mask, which covers the leading axes, is true."""
    dtype = nodes.native(target.dtype)
    condition = mask.with_axes(range(mask.ndim, target.ndim))
    choices = [condition, nodes.encode(value, target.dtype), nodes.raw(target)]
    nodes.assign(
        nodes.raw(target), nodes.elementwise("where", choices, dtype).broadcast(target.shape)
    )


@implements(operator.setitem, run_time_ints=True)
def setitem(array: Any, index: Any, value: Any) -> None:
    source = nodes.writable(array)
    subscript = parse(source, _without_late_step(source, index))
    target = subscript.window
    # Through index arrays NumPy casts one of its scalars as it would an array, unchecked.
    is_cast = (subscript.arrays or subscript.masks) and issubclass(type_of(value), np.generic)
    converted = operand(value) if is_cast else stored(value, target.dtype)
    if subscript.masks:
        (at, mask), *others = subscript.masks.items()
        # A value without a varying axis for the selected elements is the same for all of them.
        trailing = target.shape[at + mask.ndim :]
        if (
            not others
            and not subscript.arrays
            and converted.ndim <= len(trailing)
            and at == subscript.position
        ):
            select_into(target, mask.window.with_axes(range(at)), nodes.spread(converted, trailing))
            return
        subscript = parse(source, _with_constant_masks(index))
        if (
            subscript.masks
            and converted.ndim > 1
            and source.ndim == next(iter(subscript.masks.values())).ndim
        ):
            raise NoKernelError  # NumPy accepts only a vector here.
        _replace_masks(subscript)
    if subscript.arrays:
        _scatter(subscript, converted)
    elif (subscript.is_element and converted.ndim) or _reads_its_own_writes(target, converted):
        raise NoKernelError
    else:
        nodes.assign(target, nodes.fitted(converted, target.shape))


def _without_late_step(vector: View, index: Any) -> Any:
    """For assignment, as in a sieve's `is_prime[i * i :: i] = False`, indices do for a view."""
    if vector.ndim == 1 and type(index) is slice and slicing.is_late(index.step):
        return TracedArray(slicing.stepped(index, vector.shape[0]))
    return index


def _cross_in_step(target: View, source: View) -> bool:
    """Whether two vectors meet only at one position of both, like a row and its column."""
    step, source_step = target.strides[0], source.strides[-1]
    gap = minus((source.offset, source.terms), (target.offset, target.terms))
    if step == source_step or any(
        it % (step - source_step) for it in (gap[0], *dict(gap[1]).values())
    ):
        return False
    pace = step - source_step
    low, high = current().bounds((gap[0] // pace, tuple((it, by // pace) for it, by in gap[1])))
    unit, longest = math.gcd(step, source_step), max(most(target.shape[0]), most(source.shape[-1]))
    is_whole = target.dtype == source.dtype and unit >= target.dtype.itemsize
    return is_whole and 0 <= low <= high < longest <= max(abs(step), abs(source_step)) // unit


def _differ_in_pace(target: View, source: View) -> bool:
    """Whether two vectors may run the same way with different strides."""
    is_alike = target.varies or source.varies or source.size == source.shape[-1] == target.size
    if target.ndim != 1 or not is_alike:
        return True
    step, source_step = target.strides[0], source.strides[-1]
    return bool(step != source_step and step * source_step > 0)


def _reads_its_own_writes(target: View, source: Operand) -> bool:
    """Whether NumPy's assignment may read elements that it has already replaced.

    Between vectors that run the same way, it does not copy an overlapping source. It only picks a
    direction, which is not always enough when the strides differ, as in `a[::2] = a[:4]`.
    """
    if not isinstance(source, View) or target.ndim != 1:
        return False
    if target.varies or source.varies:
        if source.shape[-1:] in ((), (1,)):
            return False
    elif source.size != target.size or target.size < 2 or source.shape[-1] != target.size:
        return False
    meetings = aliases.meetings(current(), target, source)
    risks = [pair for pair in meetings if _differ_in_pace(*pair)]
    if source.storage is target.storage and abs(source.strides[-1]) != abs(target.strides[0]):
        depends_on_path = target.storage.doubt is not Doubt.NONE and target.overlaps(source)
    else:
        depends_on_path = any(pair != (target, source) for pair in risks)
    if depends_on_path:
        current().refuse("it assigns between vectors that may overlap, by the path")
    if not risks or source.storage is not target.storage:
        return bool(risks)
    if _cross_in_step(target, source):
        return False
    (step,), source_step = target.strides, source.strides[-1]
    if (
        target.varies
        or source.varies
        or target.terms != source.terms
        or target.dtype != source.dtype
    ):
        return True
    points = np.arange(target.size)
    written, read = target.offset + step * points, source.offset + source_step * points
    if step < 0:
        written, read = written[::-1], read[::-1]
    _, writers, readers = np.intersect1d(written, read, assume_unique=True, return_indices=True)
    backwards = read[0] < written[0]
    return bool(np.any(readers < writers if backwards else readers > writers))


@implements(np.ufunc.at, run_time_ints=True)
def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any, /) -> None:
    subscript = parse(nodes.writable(a), _with_constant_masks(indices))
    dtype, b = subscript.window.dtype, prepare(b)
    if ufunc not in (np.add, np.subtract, np.multiply, np.maximum, np.minimum):
        raise NoKernelError
    # Here NumPy does not promote Python scalars weakly.
    loop = ufuncs.resolve(ufunc, (dtype, dtype_of(b), None), None, "unsafe")
    if subscript.masks or not subscript.arrays or set(loop) != {dtype}:
        raise NoKernelError
    _scatter(subscript, operand(b, dtype), ufunc.__name__)
