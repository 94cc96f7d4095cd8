"""Runs a program on CUDA tensors, as if it were one of torch's own ops.

It is queued on torch's current stream, and its memory comes from torch's allocator. So tensors
cross without a copy or a wait, and what torch knows of their lifetimes stays true.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from anabranch import devices
from anabranch.torch._aten.values import dtype_of
from anabranch.torch._crossing import plain


class Visit:
    """One call's use of a device."""

    def __init__(self, device: Any) -> None:
        self._device, self._number = device, device.index or 0
        self._allocated: dict[int, Any] = {}

    @contextmanager
    def entered(self) -> Iterator[None]:
        stream = _stream(self._number, torch.cuda.current_stream(self._device).cuda_stream)
        with devices.entered(self._number), stream, devices.cupy().cuda.using_allocator(self._new):
            yield

    def as_array(self, tensor: Any) -> Any:
        """The same memory."""
        tensor = plain(tensor)
        strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
        memory = self._pointer(tensor, tensor.untyped_storage().nbytes())
        return devices.cupy().ndarray(tuple(tensor.shape), dtype_of(tensor), memory, strides)

    def as_tensor(self, array: Any, dtype: Any, shape: Any, strides: Any) -> Any:
        """A new result, in this layout. It is no view, so autograd lets it change."""
        storage = self._allocated[array.data.ptr].untyped_storage()
        tensor = torch.empty(0, dtype=dtype, device=self._device)
        return tensor.set_(storage, 0, shape, strides)

    def _new(self, size: int) -> Any:
        tensor = torch.empty(size, dtype=torch.uint8, device=self._device)
        self._allocated[tensor.data_ptr()] = tensor
        return self._pointer(tensor, size)

    def _pointer(self, tensor: Any, size: int) -> Any:
        cuda = devices.cupy().cuda
        size -= tensor.storage_offset() * tensor.element_size()
        return cuda.MemoryPointer(
            cuda.UnownedMemory(tensor.data_ptr(), size, tensor, self._number), 0
        )


class _Handle:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


@cache
def _stream(device: int, handle: int) -> Any:
    """torch's streams come from a fixed pool, and are never destroyed."""
    return devices.cupy().cuda.Stream.from_external(_Handle(handle))
