"""Finds the device of a trace, and gives the arrays on it their stand-ins."""

from typing import Any

import numpy as np

from anabranch import devices
from anabranch.errors import error
from anabranch.ops import DTYPE_NAMES, is_bfloat16
from anabranch.trace.record import Record
from anabranch.trace.refusals import Elsewhere
from anabranch.trace.script import Script, Slot
from anabranch.trace.values import TracedArray


def require_device(record: Record, device: int | None = None) -> None:
    """Start again on a device, by default the current one, unless the trace is on one."""
    if record.device is None:
        record.refusal = record.refusal or Elsewhere(device)
        raise record.refusal


def lift(record: Record, array: Any, slot: Slot) -> TracedArray:
    """The stand-in for a device array. Each call views another library's as a CuPy array."""
    name = record.frame.names[slot]
    if not devices.is_cupy(array):
        record.tests.expect("has_type", slot, type(array))
        slot, array = (
            record.tests.pure_call(devices.as_cupy, slot, name=name),
            devices.as_cupy(array),
        )
    require_device(record, device := array.data.device_id)
    if device != record.device:
        others = (it.slot for it, other in record.inputs if devices.is_cupy(other))
        other = next((record.frame.names[it] for it in others if it is not None), "the function")
        raise error(
            ValueError,
            f"the arrays are on different devices: {name} is on cuda:{device}, "
            f"and {other} on cuda:{record.device}",
            record.location(),
        )
    if not _is_usable(array):
        record.tests.expect("has_type", slot, type(array))
        record.tests.expect("is", record.tests.pure_call(_is_usable, slot, name=name), False)
        record.refuse(f"{name} is not aligned, or has a dtype that cannot be recorded")
    if slot < 0:
        # As an item it is read afresh by each run. A constant's contents would be taken as known.
        slot = record.tests.item(record.frame.constant((array,)), 0, name)
    return TracedArray(record.add_input(array, slot))


def _is_usable(array: Any) -> bool:
    is_known = array.dtype in DTYPE_NAMES or is_bfloat16(array.dtype)
    return is_known and not array.data.ptr % array.itemsize


def finish(record: Record, before: Script, after: Script) -> None:
    """Hold each call to the device of the trace, and carry writes back to arrays on the host."""
    if (current := devices.driver().current_ordinal()) != record.device:
        raise error(
            ValueError,
            f"the arrays are on cuda:{record.device}, but the current device is cuda:{current}; "
            f"make the call inside `with cupy.cuda.Device({record.device})`",
            record.location(),
        )
    # CuPy's own function, since every call pays for it.
    ask = devices.cupy().cuda.runtime.getDevice
    record.tests.expect("equals", record.tests.pure_call(ask, name="the current device"), current)
    first, back = Script(record.frame), Script(record.frame)
    on_host = [(storage, it) for storage, it in record.inputs if not devices.is_cupy(it)]
    for storage, array in filter(lambda it: it[0].writes, on_host):
        external, states = record.externals[storage.buffer], record.op_states
        others = (it for other, it in on_host if other is not storage and {storage, other} - states)
        if any(np.may_share_memory(array, other) for other in others):
            name = record.frame.names[external.slot]
            record.refuse(
                f"it uses a CUDA device, and writes to {name}, which overlaps on the host"
            )
        if storage not in states:
            copy = first.call(devices.to_device, external.slot)
            record.externals[storage.buffer] = external._replace(slot=copy)
            back.call(devices.assign, external.slot, copy)
    before.steps[:0], after.steps[:0] = first.steps, back.steps
