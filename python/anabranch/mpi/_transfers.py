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


def begin(
    name: str,
    value: Any,
    options: dict[str, Any],
    program: int | None = None,
    in_background: bool = True,
    known: Operation | None = None,
) -> Transfer:
    """The value is copied, so the caller may change it at once. `known` saves describing it."""
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(value, cupy.ndarray):
        from anabranch.mpi import _device

        operation = describe(name, value.dtype, value.shape, SIZE, **options)
        transfer = _device.prepare(operation._replace(on_device=True), value, SIZE)
    else:
        if is_masked(value):
            raise error(TypeError, f"{name} cannot take a masked array, whose mask would be lost")
        array = np.asarray(value)
        operation = known or describe(name, array.dtype, array.shape, SIZE, **options)
        transfer = Transfer(operation, array.astype(operation.dtype, order="C"))
    transfer.program = program
    if CHANNEL is not None:
        CHANNEL.start(transfer, in_background)
    return transfer


def end(transfer: Transfer) -> Any:
    operation = transfer.operation
    if CHANNEL is not None:
        CHANNEL.finish(transfer)
    if operation.on_device:
        return transfer.data.result()
    if CHANNEL is not None:
        return transfer.data
    if operation.name == "exchange" and operation.peers[1] is None:
        transfer.data[...] = 0
    return transfer.data.reshape(operation.result_shape(1))
