"""What an op may declare besides NumPy arrays: blocks, device arrays and keys."""

import itertools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike

from anabranch import devices
from anabranch._native.limits import MOST_AXES
from anabranch._native.recorder import MOST_BYTES, Span
from anabranch.errors import error

_ids = itertools.count()


class Storage(NamedTuple):
    """What a block shares with its slices."""

    recorder: int
    id: int
    nbytes: int
    device: int | None
    keep: bool


class Block(Span):
    """An array whose memory the plan owns. An op that declares it is passed the real array."""

    __module__ = "anabranch.types"

    __slots__ = ("_dtype", "_name", "_shape", "_start", "_storage", "_whole")
    _dtype: np.dtype[Any]
    _name: str | None
    _shape: tuple[int, ...]
    _start: int
    _storage: Storage
    _whole: "Block | None"

    def __new__(
        cls,
        storage: Storage,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        name: str | None,
        start: int = 0,
        whole: "Block | None" = None,
    ) -> Self:
        self = super().__new__(cls, storage, start, math.prod(shape) * dtype.itemsize)
        self._storage, self._shape, self._dtype, self._name = storage, shape, dtype, name
        self._start, self._whole = start, whole
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self._shape) * self._dtype.itemsize

    @property
    def name(self) -> str | None:
        return self._name

    def __getitem__(self, index: int | slice) -> "Block":
        """A row, or a run of rows."""
        if not self._shape:
            raise error(IndexError, f"{self!r} has no axis to index")
        try:
            rows = range(self._shape[0])[index]
        except IndexError:
            raise error(IndexError, f"index {index} is out of bounds for {self!r}") from None
        except (TypeError, ValueError):
            rows = None
        if rows is None or isinstance(index, bool) or getattr(rows, "step", 1) != 1:
            message = "a block takes one integer or one slice with step 1; index it inside the op"
            raise error(IndexError, f"{message} for {index!r}")
        inner = self._shape[1:]
        first, shape = (rows, inner) if isinstance(rows, int) else (rows.start, (len(rows), *inner))
        return self._view(shape, first * math.prod(inner) * self._dtype.itemsize)

    def __iter__(self) -> Any:
        return (self[row] for row in range(self._shape[0])) if self._shape else self[0]

    def reshape(self, *shape: Any) -> "Block":
        """The same elements in another shape, which may hold one -1."""
        stand_in = np.broadcast_to(np.uint8(0), self._shape)
        try:
            return self._view(stand_in.reshape(*shape, copy=False).shape, 0)
        except (TypeError, ValueError) as cause:
            raise error(type(cause), f"{self!r}: {cause}") from None

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        hint = "use the op's argument, or Recorder.read after the run"
        raise error(TypeError, f"{self!r} has no memory of its own; {hint}")

    def __repr__(self) -> str:
        own = f"{self._dtype}{list(self._shape)}"
        if self._whole is not None:
            return f"<{own} at byte {self._start} of {self._whole!r}>"
        return f"<block {self._name!r} {own}>" if self._name else f"<block {own}>"

    def _view(self, shape: tuple[int, ...], offset: int) -> "Block":
        start = self._start + offset
        return Block(self._storage, shape, self._dtype, self._name, start, self._whole or self)


def new_block(
    recorder: int, shape: Any, dtype: DTypeLike, name: str | None, device: str, keep: bool
) -> Block:
    try:
        extents = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
        element = np.dtype(dtype)
    except (TypeError, ValueError) as cause:
        raise error(TypeError, f"a block needs a shape and a dtype: {cause}") from None
    if len(extents) > MOST_AXES:
        raise error(ValueError, f"a shape may have at most {MOST_AXES} axes, not {len(extents)}")
    if min(extents, default=0) < 0:
        raise error(ValueError, f"a block cannot have the shape {extents}")
    if element.hasobject or element.shape or not element.itemsize:
        raise error(TypeError, f"a block's elements must be plain bytes of one size, not {element}")
    if math.prod(filter(None, extents)) * element.itemsize > MOST_BYTES:
        raise error(MemoryError, f"a block of shape {extents} is too large for any memory")
    if name is not None and not isinstance(name, str):
        raise error(TypeError, "name must be a string")
    nbytes = math.prod(extents) * element.itemsize
    storage = Storage(recorder, next(_ids), nbytes, devices.number(device), bool(keep))
    return Block(storage, extents, element, name)


def allocate(nbytes: int, device: int | None) -> Any:
    """Bytes that start on a cache line."""
    try:
        if device is not None:
            with devices.cupy().cuda.Device(device):
                return devices.cupy().empty(nbytes, np.uint8)
        padded = np.empty(nbytes + 63, np.uint8)
    except MemoryError as cause:
        raise error(MemoryError, f"no memory for {nbytes} bytes of blocks") from cause
    return padded[-padded.ctypes.data % 64 :][:nbytes]


def array_of(block: Block, memory: Any, offset: int) -> Any:
    """The array of a block whose storage starts `offset` bytes into `memory`."""
    start = offset + block._start
    if isinstance(memory, np.ndarray):
        return np.ndarray(block.shape, block.dtype, memory, start if block.nbytes else 0)
    return memory[start : start + block.nbytes].view(block.dtype).reshape(block.shape)


def is_array(buffer: object) -> bool:
    return (
        isinstance(buffer, np.ndarray) or devices.is_cupy(buffer) or _interface(buffer) is not None
    )


def _interface(buffer: object) -> Any:
    # On the class CuPy's interface is a descriptor, and a class is a fine key.
    return None if isinstance(buffer, type) else getattr(buffer, "__cuda_array_interface__", None)


def listed(buffers: object, option: str) -> list[Any]:
    """For the extension. Iterating over one buffer would silently declare its rows."""
    is_single = isinstance(buffers, (str, bytes, Block)) or is_array(buffers)
    if is_single or isinstance(buffers, Set | Mapping) or not isinstance(buffers, Iterable):
        kind = type(buffers).__name__
        raise error(TypeError, f"{option} must be a list of arrays, blocks and keys, not a {kind}")
    return list(buffers)


def describe(buffer: Any) -> tuple[int | None, int, int, list[tuple[int, int]], bool] | None:
    """For the extension: None for a key, else (device, address, item size, axes, read-only)."""
    if devices.is_cupy(buffer):
        axes = list(zip(buffer.strides, buffer.shape, strict=True))
        return buffer.data.device_id, buffer.data.ptr, buffer.itemsize, axes, False
    interface = _interface(buffer)
    if interface is None:
        _check_key(buffer)
        return None
    try:
        shape, itemsize = interface["shape"], np.dtype(interface["typestr"]).itemsize
        strides = interface.get("strides") or _row_major(shape, itemsize)
        address, read_only = interface["data"]
        axes = list(zip(strides, shape, strict=True))
    except (AttributeError, KeyError, TypeError, ValueError) as cause:
        raise error(TypeError, f"a __cuda_array_interface__ is malformed: {cause!r}") from None
    # The interface itself names no device. CuPy calls its number `id`, and PyTorch `index`.
    device = getattr(buffer, "device", None)
    number = getattr(device, "id", getattr(device, "index", None))
    return number if isinstance(number, int) else None, address, itemsize, axes, bool(read_only)


def _row_major(shape: Sequence[int], itemsize: int) -> list[int]:
    return [math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape))]


def _check_key(key: object) -> None:
    if isinstance(key, np.inexact):
        raise error(TypeError, f"{key!r} is a copy of an element; x[i, ...] is a view of one")
    try:
        hash(key)
    except TypeError:
        kind = type(key).__name__
        raise error(TypeError, f"a {kind} is no array, no block and no hashable key") from None
