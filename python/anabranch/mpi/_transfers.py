"""Begins and ends collectives on real arrays."""

import sys
from typing import Any

import numpy as np

from anabranch.errors import error
from anabranch.mpi._job import join
from anabranch.mpi._operations import Operation, Transfer, describe
from anabranch.ops.declaration import is_masked

CHANNEL = join()
RANK, SIZE = (0, 1) if CHANNEL is None else (CHANNEL.rank, CHANNEL.size)


def run(name: str, value: Any, **options: Any) -> Any:
    """Blocks until the result is there."""
    array = value if _is_on_device(value) else np.asanyarray(value)
    operation = describe(name, array.dtype, array.shape, SIZE, **options)
    return end(begin(operation, array, in_background=False))


def begin(
    operation: Operation,
    array: Any,
    program: int | None = None,
    in_background: bool = True,
    is_last: bool = False,
) -> Transfer:
    """The array is copied, so the caller may change it at once."""
    if type(array) is np.ndarray:
        transfer = Transfer(operation, array.astype(operation.dtype, "C"), program)
    else:
        transfer = _prepare(operation, array)
        transfer.program = program
    if CHANNEL is not None:
        CHANNEL.start(transfer, in_background, is_last)
    return transfer


def _is_on_device(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def _prepare(operation: Operation, value: Any) -> Transfer:
    if _is_on_device(value):
        from anabranch.mpi import _device

        return _device.prepare(operation._replace(on_device=True), value, SIZE)
    if is_masked(value):
        message = f"{operation.name} cannot take a masked array, whose mask would be lost"
        raise error(TypeError, message)
    return Transfer(operation, np.asarray(value).astype(operation.dtype, "C"))


def end(transfer: Transfer) -> Any:
    operation = transfer.operation
    if CHANNEL is not None and not transfer.is_done:
        CHANNEL.finish(transfer)
    if operation.on_device:
        return transfer.data.result()
    if CHANNEL is not None:
        return transfer.data
    if operation.name == "exchange" and operation.peers[1] is None:
        transfer.data[...] = 0
    return transfer.data.reshape(operation.result_shape(1))
