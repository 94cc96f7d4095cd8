"""Moves CuPy arrays with NCCL, on a stream of its own. The host never waits for the device."""

from typing import Any

import cupy
import numpy as np

from anabranch.errors import error
from anabranch.mpi._operations import Operation, Transfer

# NCCL's enumerations.
_TYPES = {"int8": 0, "uint8": 1, "int32": 2, "uint32": 3, "int64": 4, "uint64": 5}
_TYPES |= {"float16": 6, "float32": 7, "float64": 8}
_REDUCTIONS = {"sum": 0, "max": 2, "min": 3}
_BYTE = _TYPES["uint8"]


class Buffers:
    """Made on the caller's stream, to whose pool they go back after that has waited for NCCL."""

    def __init__(self, operation: Operation, value: Any, size: int) -> None:
        self.operation, self.nbytes, self.device = operation, value.nbytes, value.device.id
        self.sent = self.received = _encode(operation, value)
        if operation.name == "all_gather" and size > 1:
            self.received = cupy.empty(operation.result_shape(size), value.dtype)
        elif operation.name == "exchange" and (size > 1 or operation.peers[1] is None):
            self.received = cupy.zeros(value.shape, value.dtype)
        self._shape = operation.result_shape(size)
        self.event = cupy.cuda.Event(disable_timing=True)
        """Marks the latest step: first the copy, then the transfer."""
        self.event.record(cupy.cuda.get_current_stream())

    def result(self) -> Any:
        cupy.cuda.get_current_stream().wait_event(self.event)
        return _decode(self.operation, self.received).reshape(self._shape)


def prepare(operation: Operation, value: Any, size: int) -> Transfer:
    if operation.dtype.kind == "c" and operation.option in ("max", "min"):
        raise error(TypeError, f"NCCL has no {operation.option} of complex numbers")
    return Transfer(operation, Buffers(operation, value, size))


def _encode(operation: Operation, value: Any) -> Any:
    """A flat copy, of a dtype in which NCCL's reduction is NumPy's."""
    dtype, flat = operation.dtype, value.copy("C").reshape(-1)
    if operation.name != "all_reduce":
        return flat
    if dtype.kind == "c":
        return flat.view(np.finfo(dtype).dtype)
    if dtype.kind == "f" and operation.option != "sum":
        # NCCL's extrema pass over NaN. As integers in the same order, it can be the extreme.
        wide = flat.astype(np.promote_types(dtype, np.float32))
        keys = _flip_negatives(wide.view(f"i{wide.itemsize}"))
        extreme = keys.dtype.type(getattr(np.iinfo(keys.dtype), str(operation.option)))
        return cupy.where(wide != wide, extreme, keys)
    return flat if dtype.name in _TYPES else flat.astype(np.int32)


def _decode(operation: Operation, flat: Any) -> Any:
    dtype = operation.dtype
    if dtype.kind == "c":
        return flat if flat.dtype == dtype else flat.view(dtype)
    if dtype.kind == "f" and flat.dtype.kind == "i":
        flat = _flip_negatives(flat).view(f"f{flat.itemsize}")
    return flat.astype(dtype, copy=False)


def _flip_negatives(bits: Any) -> Any:
    return bits ^ (bits >> (8 * bits.itemsize - 1) & bits.dtype.type(np.iinfo(bits.dtype).max))


class Devices:
    """One NCCL communicator, on the device of the first array that it is given."""

    def __init__(self, communicator: Any, device: int) -> None:
        from cupy.cuda import nccl

        if not nccl.available:
            raise error(ImportError, "collectives on CuPy arrays need NCCL; see docs/machines.md")
        rank, size = communicator.Get_rank(), communicator.Get_size()
        name = communicator.bcast(nccl.get_unique_id() if rank == 0 else None)
        self._nccl, self._device = nccl, device
        with cupy.cuda.Device(device):
            self._communicator = nccl.NcclCommunicator(size, name, rank)
            self._stream = cupy.cuda.Stream(non_blocking=True)

    def move(self, transfers: list[Transfer]) -> None:
        """Queues them as one group, which NCCL launches together."""
        batch: list[Buffers] = [transfer.data for transfer in transfers]
        if others := {it.device for it in batch} - {self._device}:
            raise error(ValueError, f"this rank uses device {self._device}, not {others.pop()}")
        with cupy.cuda.Device(self._device):
            for buffers in batch:
                self._stream.wait_event(buffers.event)
            self._nccl.groupStart()
            try:
                for buffers in batch:
                    if buffers.nbytes:
                        self._queue(buffers.operation, buffers.sent, buffers.received)
            finally:
                self._nccl.groupEnd()
            for buffers in batch:
                buffers.event.record(self._stream)

    def _queue(self, operation: Operation, sent: Any, received: Any) -> None:
        nccl, stream = self._communicator, self._stream.ptr
        source, target = sent.data.ptr, received.data.ptr
        if operation.name == "all_reduce":
            kind, reduction = _TYPES[sent.dtype.name], _REDUCTIONS[str(operation.option)]
            nccl.allReduce(source, target, sent.size, kind, reduction, stream)
        elif operation.name == "broadcast":
            nccl.broadcast(source, target, sent.nbytes, _BYTE, operation.option, stream)
        elif operation.name == "all_gather":
            nccl.allGather(source, target, sent.nbytes, _BYTE, stream)
        else:
            to, origin = operation.peers
            if to is not None:
                nccl.send(source, sent.nbytes, _BYTE, to, stream)
            if origin is not None:
                nccl.recv(target, sent.nbytes, _BYTE, origin, stream)
