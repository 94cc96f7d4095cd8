"""Records the user's operations as CuPy carries them out, where that is not as NumPy does.

An operation is the device's if it is one of CuPy's functions or has an operand on the device. Then:

- there are no scalars, only arrays without axes, so an element is a view;
- arrays of indices wrap around;
- new arrays are in C order, unless the function has an order of its own;
- the quotient and the remainder of floats come from the floor of the rounded quotient.

Any other operation is NumPy's own. The Plan runs that on the device too, and only `Storage.place`
remembers where its result would have been.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch import devices
from anabranch.errors import error
from anabranch.trace import dispatch, fallback
from anabranch.trace.arrays import creation, nodes, operators
from anabranch.trace.arrays.operands import as_array, prepare, result_type, type_of
from anabranch.trace.gpu import indices, inputs, kernels, twins
from anabranch.trace.gpu.twins import CuPyFunction
from anabranch.trace.probe import Arguments
from anabranch.trace.record import current
from anabranch.trace.sandbox.objects import Proxy, outside_of
from anabranch.trace.selections import carried_out
from anabranch.trace.values import (
    Attribute,
    Kind,
    Method,
    Opaque,
    Scalar,
    TracedArray,
    apply,
    array_in,
    is_on_device,
    leaves,
    map_leaves,
)
from anabranch.trace.views import Doubt, Place

_CONVERSIONS = (np.array, np.asarray, np.asanyarray)
_LIKE = (np.empty_like, np.zeros_like, np.ones_like, np.full_like)
_SIZED = (np.empty, np.zeros, np.ones, np.full, np.eye, np.arange)
_KEEPS_ORDER = {
    *_CONVERSIONS,
    *_LIKE,
    *_SIZED,
    *(np.asfortranarray, np.require),
    *(np.copy, np.astype, np.reshape, np.roll, np.pad, np.broadcast_to),
    *map(Method, ("copy", "astype", "reshape")),
}
_GIVES_PYTHON_NUMBERS = (np.allclose, np.array_equal, np.array_equiv, np.count_nonzero)
_SYNONYMS: dict[object, Any] = {Method("ptp"): np.ptp, operator.imatmul: operator.matmul}
"""CuPy has a method that NumPy has dropped, and no matrix product in place."""
_DIAGONALS = (np.diag, np.diagonal, Method("diagonal"))
_DECLINED = (Attribute("device"), Attribute("cstruct"), Method("toDlpack"), Method("mdspan"))


def route(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Takes the place of `dispatch.route` for the user's own operations."""
    record = current()
    if not record.speaks_cupy:
        return dispatch.route(function, args, kwargs)
    operands = list(leaves((args, kwargs)))
    if any(map(devices.is_cupy, operands)):
        record.refuse(f"{nodes.origin().name} is given an array whose creation was not recorded")
    if not (isinstance(function, CuPyFunction) or any(map(is_on_device, operands))):
        return _kept_on_host(dispatch.route(function, args, kwargs), operands)
    if Proxy in map(type, operands):
        args, kwargs = map_leaves(_adopted, (args, kwargs))
    if function in _DECLINED:
        record.refuse(f"it uses an array's {nodes.origin().name}")
    if function == Method("get"):
        return _get(*args, **kwargs)
    if function == Method("set"):
        return _set(*args, **kwargs)
    if isinstance(function, type) or _stores_an_element_on_host(function, args):
        return dispatch.route(function, args, kwargs)
    return _on_device(function, (args, kwargs))


def around_op(name: str, operands: list[Any], record_it: Callable[[bool], Any]) -> Any:
    """A user's op, whose results are where its operands are. `record_it` is told if on a device."""
    if not any(map(is_on_device, operands)):
        return _kept_on_host(record_it(False), operands)
    with current().operation(name):
        _refuse_host_arrays(operands)
    result = record_it(True)
    with current().operation(name):
        return map_leaves(lambda leaf: _as_cupy_gives(leaf, None), result)


def _adopted(leaf: Any) -> Any:
    """CuPy takes other libraries' arrays wherever it takes its own."""
    if type(leaf) is not Proxy:
        return leaf
    outside = outside_of(leaf)
    # CuPy would give the results of a subclass that class.
    is_subclass = issubclass(outside.kind, devices.cupy().ndarray)
    if outside.slot is None or is_subclass or not devices.is_foreign(outside.value):
        return leaf
    return inputs.lift(current(), outside.value, outside.slot)


def _stores_an_element_on_host(function: Any, args: tuple[Any, ...]) -> bool:
    """NumPy gets at the value of an array without axes as it does for any number."""
    return (
        function is operator.setitem
        and not any(map(is_on_device, leaves(args[:2])))
        and type(args[2]) is TracedArray
        and not args[2].ndim
    )


def _arrays(tree: Any) -> list[TracedArray]:
    found = map(array_in, leaves(tree))
    return [it for it in found if isinstance(it, TracedArray) and it.kind is Kind.ARRAY]


def _kept_on_host(result: Any, operands: Any) -> Any:
    given = {it.window.storage for it in _arrays(operands)}
    place = max([Place.UNDECIDED, *(it.place for it in given)])
    for array in _arrays(result):
        if array.window.storage not in given:
            array.window.storage.place = place
    return result


def _on_device(function: Any, arguments: Arguments) -> Any:
    record = current()
    if isinstance(function, CuPyFunction):
        if function.twin is None:
            _refuse_host_arrays(arguments)
            return kernels.record(function, *arguments)
        function, original = function.twin, function.original
    elif isinstance(function, Method):
        original = getattr(devices.cupy().ndarray, function.name, None)
    else:
        original = twins.cupy_twin(function)
    function = _SYNONYMS.get(function, function)
    args, kwargs = twins.in_numpy_terms(function, original, arguments)
    if function not in (*_CONVERSIONS, *_LIKE):
        _refuse_host_arrays(indices.without_indices(function, args, kwargs))
    given = _arrays((args, kwargs))
    writes = {it.window.storage: it.window.storage.writes for it in given}
    args, kwargs = indices.wrapped(function, args, kwargs)
    # These get here only with a size from an array, which CuPy does not take.
    record.on_cupy = None if function in _SIZED else function
    try:
        result = _floored(function, args, kwargs)
        if result is None:
            result = dispatch.route(function, args, kwargs)
    finally:
        record.on_cupy = None
    for storage, before in writes.items():
        if storage.writes > before:
            storage.place = Place.DEVICE
    if (
        isinstance(result, TracedArray)
        and result.window.storage not in writes
        and function not in _KEEPS_ORDER
    ):
        result = _in_c_order(result)
    return map_leaves(lambda leaf: _as_cupy_gives(leaf, function), result)


def _refuse_host_arrays(operands: Any) -> None:
    record = current()
    for array in _arrays(operands):
        storage = array.window.storage
        if storage.place is Place.HOST:
            name = record.frame.names.get(storage.slot or 0) if storage.slot else None
            raise error(
                TypeError,
                f"{nodes.origin().name} runs on the device, but {name or 'an operand'} is a NumPy "
                "array on the host; move it with cupy.asarray",
                record.location(),
            )


def _in_c_order(array: TracedArray) -> TracedArray:
    view = array.window
    if array.kind is not Kind.ARRAY or (view.is_contiguous() and not view.storage.doubt):
        return array
    view = nodes.copy(view)
    view.storage.doubt = Doubt.NONE
    return TracedArray(view)


def _as_cupy_gives(value: Any, function: Any) -> Any:
    if isinstance(value, Opaque) and is_on_device(value):
        return value
    if isinstance(value := carried_out(value), Opaque):
        slot = fallback.emit(CuPyFunction("upload", _same, None), ((value,), {}), [], None)
        return Opaque(slot, value.has_axes)
    if isinstance(value, TracedArray) and value.kind is Kind.ARRAY:
        if value.window.storage.place is not Place.DEVICE:
            return TracedArray(nodes.copy(value.window, order=value.window.memory_order()))
        return TracedArray(value.window) if function in _DIAGONALS else value
    if not isinstance(value, TracedArray | Scalar | np.generic | int):
        return value
    is_array = issubclass(type_of(value), np.generic) or function in _GIVES_PYTHON_NUMBERS
    return as_array(value) if is_array else value


def _same(value: Any) -> Any:
    return devices.to_device(np.asarray(value)) if isinstance(value, np.generic) else value


def _floored(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result of `//`, `%` or `divmod` on floats, or None for any other call."""
    ufunc = np.divmod if function is divmod else operators.UFUNCS.get(function, function)
    if ufunc not in (np.floor_divide, np.remainder, np.divmod) or len(args) < 2:
        return None
    operands = [array_in(it) for it in args[:2]]
    if any(isinstance(it, Opaque | Proxy) for it in operands):
        return None
    dtype = np.dtype(kwargs.get("dtype") or result_type(*map(prepare, operands)))
    if not nodes.is_float(dtype):
        return None
    args = tuple(map(carried_out, args))
    dividend: Any
    dividend, divisor = (as_array(as_array(it, dtype), nodes.accumulator(dtype)) for it in args[:2])
    quotient = apply(np.floor, dividend / divisor)
    results = [quotient, dividend - quotient * divisor]
    results = results if ufunc is np.divmod else [results[ufunc is np.remainder]]
    in_place = function in operators.IN_PLACE and type_of(args[0]) is np.ndarray
    out = args[:1] if in_place else args[2:] or kwargs.get("out")
    targets = out if isinstance(out, tuple) else (out, out)
    found = [
        as_array(it, dtype) if target is None else apply(np.positive, it, out=target)
        for it, target in zip(results, targets, strict=False)
    ]
    return tuple(found) if ufunc is np.divmod else found[0]


def _get(
    array: Any, stream: Any = None, order: str = "C", out: Any = None, blocking: bool = True
) -> Any:
    if stream is not None or out is not None:
        current().refuse("it copies to the host on a stream, or into an array, of its own")
    if isinstance(array := carried_out(array), Opaque):
        return Opaque(fallback.emit(np.array, ((array,), {"order": order}), [], None), True)
    result = creation.array(array, order=order)
    result.window.storage.place = Place.HOST
    return result


def _set(array: Any, arr: Any, stream: Any = None) -> None:
    if stream is not None or isinstance(array, Opaque) or not isinstance(arr, TracedArray):
        current().refuse("it calls set with a stream, or on a shape that depends on data")
    if (arr.dtype, arr.shape) != (array.dtype, array.shape):
        kind = ValueError if arr.dtype == array.dtype else TypeError
        found, wanted = (f"{it.dtype}{list(it.shape)}" for it in (arr, array))
        raise error(kind, f"set is given {found} for {wanted}", current().location())
    nodes.assign(nodes.writable(array), arr.window)
