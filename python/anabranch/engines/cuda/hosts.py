"""Carries out a host instruction between two graphs."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from anabranch.engines.cuda import steps
from anabranch.engines.cuda.description import Host, Key
from anabranch.engines.cuda.driver import Device
from anabranch.engines.cuda.views import View, value_of
from anabranch.ops.declaration import Array
from anabranch.trace.views import byte_span


class Run(steps.Run, Protocol):
    device: Device
    objects: dict[Key, Any]

    def settled_cells(self, views: Sequence[View]) -> Sequence[int]:
        """Those that the views depend on. It waits for the device only if it has to."""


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


def call(host: Host, inputs: list[View], outputs: list[View], run: Run) -> None:
    for key in host.releases:
        run.objects.pop(key, None)
    views, device = [*inputs, *outputs], run.device
    cells = run.settled_cells(views)
    located = [_locate(view, cells) for view in views]
    passed, returned = located[: len(views) - host.results], located[len(views) - host.results :]
    objects = [run.objects[key] for key in host.objects]
    if host.place == "host":
        arrays = _download(run, passed)
        for array in arrays[: len(inputs)]:
            array.flags.writeable = False
        value = host.function(*objects, *arrays)
        for array, target in zip(arrays[len(inputs) :], passed[len(inputs) :], strict=True):
            _upload(run, array, target)
    else:
        value = host.function(*objects, *(device.view(None, *it) for it in passed))
    if returned:
        for array, target in zip(value, returned, strict=True):
            _store(run, array, target)
    else:
        run.objects[host.target] = value


def _locate(view: View, cells: Sequence[int]) -> _Located:
    shape = (most if it is None else max(value_of(it, cells), 0) for most, it in view.extents)
    return _Located(value_of(view.pointer.address, cells), view.dtype, tuple(shape), view.strides)


def _download(run: Run, views: list[_Located]) -> list[Array]:
    """Copies that overlap as the views do."""
    stretches: list[list[int]] = []
    homes = {}
    for low, size in sorted({view.span for view in views if view.span[1]}):
        if not stretches or low >= stretches[-1][1]:
            stretches.append([low, low])
        stretches[-1][1], homes[low] = max(stretches[-1][1], low + size), stretches[-1][0]
    copies = {low: run.device.read(low, high - low, run.stream) for low, high in stretches}

    def copy_of(view: _Located) -> Array:
        if not view.span[1]:
            return np.empty(view.shape, view.dtype)
        home = homes[view.span[0]]
        return np.ndarray(view.shape, view.dtype, copies[home], view.address - home, view.strides)

    return [copy_of(view) for view in views]


def _upload(run: Run, array: Any, target: _Located) -> None:
    """The array has the target's strides, and whatever is in the gaps between its elements."""
    low, size = target.span
    first = array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr
    run.device.copy(low, first - (target.address - low), size, run.stream)


def _store(run: Run, array: Any, target: _Located) -> None:
    assert (array.shape, array.dtype) == (target.shape, target.dtype), "the caller checks results"
    if array.strides != target.strides or array.nbytes != target.span[1]:
        [copy] = _download(run, [target])
        copy[...] = array if isinstance(array, np.ndarray) else run.device.download(array)
        array = copy
    _upload(run, array, target)
