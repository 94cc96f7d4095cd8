"""Decides where an opaque call runs: in CuPy if it is the user's own, and otherwise in NumPy."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from anabranch import devices
from anabranch.errors import error
from anabranch.trace import bounded
from anabranch.trace.arrays import nodes
from anabranch.trace.entries import Call
from anabranch.trace.gpu.twins import CuPyFunction, cupy_twin
from anabranch.trace.invocation import Invocation
from anabranch.trace.probe import Arguments
from anabranch.trace.record import current
from anabranch.trace.script import Layout
from anabranch.trace.values import Kind, Opaque, Traced, TracedArray, is_on_device, map_leaves


def placed(
    call: Call,
    function: Callable[..., Any],
    arguments: Arguments,
    operands: list[Traced],
    written: list[Any],
    results: list[Layout | None] | None,
) -> Call:
    """The call of a trace on a device, for one that was made for the CPU."""
    record = current()
    if isinstance(function, CuPyFunction):
        twin: Callable[..., Any] | None = function.original
    elif function is operator.getitem:
        twin = function if any(map(is_on_device, operands)) else None
    elif function is bounded.run:
        inner, *others = arguments[0]
        twin = cupy_twin(inner) if inner == record.on_cupy else None
        twin, arguments = twin and partial(function, twin), (tuple(others), {})
    else:
        twin = cupy_twin(function) if function == record.on_cupy else None
    if any(type(it) is Opaque and is_on_device(it) == (twin is None) for it in written):
        record.refuse("it writes across devices to an array whose shape depends on data")
    if twin is None:
        return call._replace(function=partial(_on_host, call.function, len(call.objects)))
    record.device_slots.add(call.target)
    invocation = _DeviceInvocation(twin, arguments, operands, results, nodes.origin().location)
    # A graph would freeze the scalars that a kernel takes by value.
    is_fixed = all(isinstance(it, TracedArray) and it.kind is Kind.ARRAY for it in operands)
    is_captured = isinstance(function, CuPyFunction) and is_fixed and results == []
    return call._replace(function=invocation, place="captured" if is_captured else "device")


def _on_host(function: Callable[..., object], objects: int, *operands: Any) -> object:
    return function(*map_leaves(devices.to_host, operands[:objects]), *operands[objects:])


class _DeviceInvocation(Invocation):
    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        operands: list[Traced],
        results: list[Layout | None] | None,
        location: str,
    ) -> None:
        super().__init__(function, arguments, operands, results, location)
        self._moves = [_move(it) for it in operands]

    def __call__(self, *operands: Any) -> Any:
        moved = (map_leaves(move, it) for move, it in zip(self._moves, operands, strict=True))
        result = super().__call__(*moved)
        return map_leaves(partial(_detached, operands[self._first_array :]), result)

    def _buffer(self, value: Any, layout: Layout) -> Any:
        array = value if devices.is_cupy(value) else devices.to_device(np.asarray(value))
        if array.shape != layout.shape or array.dtype != layout.dtype:
            found, wanted = (f"{it.dtype}{list(it.shape)}" for it in (array, layout))
            message = f"CuPy returned {found} where NumPy returns {wanted}"
            raise error(RuntimeError, message, self._location)
        if array.strides == layout.strides and not array.data.ptr % array.itemsize:
            return array
        device = devices.driver().connect(array.data.device_id)
        buffer = device.empty(layout.shape, layout.dtype, layout.strides)
        buffer[...] = array
        return buffer


def _move(operand: Traced) -> Callable[[Any], Any]:
    """Scalars are passed by value, and so from the host."""
    is_scalar = isinstance(operand, TracedArray) and operand.kind is not Kind.ARRAY
    return devices.to_host if is_scalar else devices.to_device


def _detached(lent: tuple[Any, ...], value: Any) -> Any:
    """The Plan reuses the bytes that it lent, so nothing may go on pointing at them."""
    overlaps = devices.cupy().may_share_memory
    is_view = devices.is_cupy(value) and any(overlaps(value, array) for array in lent)
    return value.copy("K") if is_view else value
