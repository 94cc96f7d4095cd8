"""Carries out a host instruction between two graphs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from anabranch.engines.cuda.description import Host
from anabranch.engines.cuda.driver import Device, Stream
from anabranch.engines.cuda.state import State
from anabranch.engines.cuda.views import View, stretches, value_of
from anabranch.ops.declaration import Array
from anabranch.spans import byte_span


class _Located(NamedTuple):
    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def span(self) -> tuple[int, int]:
        """Its lowest address and its length."""
        start, size = byte_span(self.shape, self.strides, self.dtype.itemsize)
        return self.address - start, size


def call(host: Host, inputs: list[View], outputs: list[View], state: State, stream: Stream) -> None:
    for key in host.releases:
        state.objects.pop(key, None)
    views, device = [*inputs, *outputs], state.device
    cells = state.cells_for(views, stream)
    located = [_locate(view, cells) for view in views]
    passed, returned = located[: len(views) - host.results], located[len(views) - host.results :]
    objects = [state.objects[key] for key in host.objects]
    if host.place == "host":
        arrays = _download(device, stream, passed)
        for array in arrays[: len(inputs)]:
            array.flags.writeable = False
        value = host.function(*objects, *arrays)
        for array, target in zip(arrays[len(inputs) :], passed[len(inputs) :], strict=True):
            _upload(device, stream, array, target)
    else:
        value = host.function(*objects, *(device.view(None, *it) for it in passed))
    if returned:
        for array, target in zip(value, returned, strict=True):
            _store(device, stream, array, target)
    else:
        state.objects[host.target] = value


def _locate(view: View, cells: Sequence[int]) -> _Located:
    shape = (most if it is None else max(value_of(it, cells), 0) for most, it in view.extents)
    return _Located(value_of(view.pointer.address, cells), view.dtype, tuple(shape), view.strides)


def _download(device: Device, stream: Stream, views: list[_Located]) -> list[Array]:
    """Copies that overlap as the views do."""
    homes = stretches(view.span for view in views if view.span[1])
    copies = {it[0]: device.read(*it, stream) for it in dict.fromkeys(homes.values())}

    def copy_of(view: _Located) -> Array:
        if not view.span[1]:
            return np.empty(view.shape, view.dtype)
        home, _ = homes[view.span[0]]
        return np.ndarray(view.shape, view.dtype, copies[home], view.address - home, view.strides)

    return [copy_of(view) for view in views]


def _upload(device: Device, stream: Stream, array: Any, target: _Located) -> None:
    """The array has the target's strides, and whatever is in the gaps between its elements."""
    low, size = target.span
    first = array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr
    device.copy(low, first - (target.address - low), size, stream)


def _store(device: Device, stream: Stream, array: Any, target: _Located) -> None:
    assert (array.shape, array.dtype) == (target.shape, target.dtype), "the caller checks results"
    if array.strides != target.strides or array.nbytes != target.span[1]:
        [copy] = _download(device, stream, [target])
        copy[...] = array if isinstance(array, np.ndarray) else device.download(array)
        array = copy
    _upload(device, stream, array, target)
