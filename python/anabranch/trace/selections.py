"""Keeps `x[mask]` at its full shape for as long as possible.

Elementwise work on a selection is done on every element, a reduction masks it, and assignment
through the same mask is a select. So the usual uses need no array whose size depends on data.
For any other use the selection is carried out, once.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch import ops
from anabranch.trace import values
from anabranch.trace.arrays import indexing, lengths, masks, nodes, operators, reductions, sizes
from anabranch.trace.arrays.operands import prepare
from anabranch.trace.arrays.subscripts import parse
from anabranch.trace.extents import varies
from anabranch.trace.record import current
from anabranch.trace.registry import NoKernelError
from anabranch.trace.values import Attribute, Corner, Method, Opaque, Selection, TracedArray, leaves
from anabranch.trace.views import Shape

_REDUCTIONS = {
    key: name
    for name in ("sum", "prod", "any", "all", "max", "min", "mean")
    for key in (Method(name), getattr(np, name))
}
_QUESTIONS: dict[object, Callable[[Shape], Any]] = {
    len: lambda shape: sizes.number(shape[0]),
    Attribute("size"): sizes.count,
    Attribute("shape"): lambda shape: tuple(map(sizes.number, shape)),
    Attribute("ndim"): len,
}


def carried_out(value: Any) -> Any:
    """The array that a selection or a corner is. Any other value is returned as it is."""
    if type(value) is not Opaque:
        return value
    if value.corner is not None:
        return _measured(value, value.corner)
    if (selection := value.selection) is not None:
        record = current()
        # Where it was made, so that every later path and iteration finds the one array.
        enter = record.before_regions_in if selection.region.is_open else record.inside
        with enter(selection.region), record.operation("indexing by a mask"):
            indices = masks.positions(selection.mask.window, selection.meaning)
            value.array = indexing.getitem(selection.values, tuple(map(TracedArray, indices)))
            value.array.window.storage.place = selection.values.window.storage.place
        value.selection = None
    return value if value.array is None else value.array


def _measured(value: Opaque, corner: Corner) -> TracedArray:
    """The counts are read afresh in each region, since a loop changes them."""
    record, window = current(), corner.buffer.window
    for axis, count in corner.counts.items():
        window = window.resized(axis, lengths.loaded(count, window.shape[axis]))
    if window.storage.region is record.region:
        record.pad(window.storage, window.shape)
    array = corner.buffer.viewed(window)
    array.source = value
    return array


def apply(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record a call with opaque arguments, if all of them are selections by one mask."""
    opaque = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Opaque)]
    found = [it.selection for it in opaque if it.selection is not None]
    if len(found) < len(opaque) or len({(it.meaning, it.values.ndim) for it in found}) > 1:
        raise NoKernelError
    selection = found[0]
    if function is operator.setitem and len(opaque) == 1 and args[2] is opaque[0]:
        return _assign(args[0], args[1], selection)
    if function in _REDUCTIONS and args and args[0] is opaque[0] and len(opaque) == 1:
        return _reduce(_REDUCTIONS[function], selection, *args[1:], **kwargs)
    if function == Attribute("dtype"):
        return selection.values.dtype
    if function in _QUESTIONS:
        count = masks.count(selection.mask.window, selection.meaning)
        return _QUESTIONS[function]((count, *selection.values.shape[selection.mask.ndim :]))
    if kwargs or not _is_elementwise(function, len(args)):
        raise NoKernelError
    return _map(function, args, selection)


def _is_elementwise(function: Any, count: int) -> bool:
    """Whether a call with so many arguments maps elements, with no `out` or `order` among them."""
    ufunc = operators.UFUNCS.get(function, function)
    if isinstance(ufunc, np.ufunc):
        return ops.declaration_of(ufunc) is not None and count == ufunc.nin
    return (function, count) in ((Method("astype"), 2), (Method("copy"), 1))


def _map(function: Callable[..., Any], args: tuple[Any, ...], selection: Selection) -> Opaque:
    trailing = selection.values.ndim - selection.mask.ndim
    ufunc = operators.UFUNCS.get(function, function)

    def whole(argument: Any) -> Any:
        if isinstance(argument, Opaque) and argument.selection is not None:
            return argument.selection.values
        if (
            isinstance(ufunc, np.ufunc)
            and getattr(argument := prepare(argument), "ndim", 0) > trailing
        ):
            raise NoKernelError
        return argument

    operands = [whole(argument) for argument in args]
    # An integer power can fail, and must not on elements that were never selected.
    literal_exponent = type(args[-1]) is int and args[-1] >= 0
    if ufunc is np.power and selection.values.dtype.kind in "biu" and not literal_exponent:
        raise NoKernelError
    if function not in operators.IN_PLACE or not isinstance(args[0], Opaque):
        if function in operators.IN_PLACE:
            raise NoKernelError
        mapped = values.apply(function, *operands)
        return Opaque(None, True, selection._replace(values=mapped, region=current().region))
    if args[0].selection is None or args[0].selection.region is not current().region:
        raise NoKernelError  # The update has to last beyond this branch or iteration.
    updated = values.apply(function, values.apply(np.copy, operands[0]), *operands[1:])
    args[0].selection = selection._replace(values=updated)
    return args[0]


def _assign(array: Any, index: Any, selection: Selection) -> None:
    subscript = parse(nodes.writable(array), index)
    mask = indexing.leading_mask(subscript).window
    if nodes.meaning(mask) != selection.meaning or selection.values.ndim != subscript.window.ndim:
        raise NoKernelError
    indexing.select_into(subscript.window, mask, selection.values.window)


def _reduce(name: str, selection: Selection, axis: Any = None, *more: Any, **others: Any) -> Any:
    array, mask = selection.values, selection.mask
    if more or others or (axis is not None and (type(axis) is not int or axis != 0)):
        raise NoKernelError
    axes = tuple(range(array.ndim if axis is None else mask.ndim))
    where = TracedArray(mask.window.with_axes(range(mask.ndim, array.ndim)))
    options: dict[str, Any] = {"axis": axes, "where": where}
    if name in ("max", "min"):
        ufunc = np.maximum if name == "max" else np.minimum
        if array.dtype.kind == "c" or 0 in array.shape or varies(array.shape[mask.ndim :]):
            raise NoKernelError
        message = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        nodes.require(values.apply(np.any, mask).window, ValueError, message)
        options["initial"] = reductions.identity(ufunc, nodes.native(array.dtype))
    return values.apply(getattr(np, name), array, **options)
