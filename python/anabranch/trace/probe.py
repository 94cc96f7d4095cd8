"""Tries a NumPy call out while tracing, to see what it returns."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from anabranch.concurrency import silenced
from anabranch.spans import byte_span
from anabranch.trace import catalogue
from anabranch.trace.arrays import nodes
from anabranch.trace.extents import Extent
from anabranch.trace.record import current
from anabranch.trace.values import Opaque, Scalar, TracedArray, map_leaves
from anabranch.trace.views import Array, DType, View

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Probe:
    """A trial of the call, on real values if it is a constant and otherwise on dummies."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        written: list[Any],
        real: bool,
        may_fail: bool = False,
        longest: int = sys.maxsize,
    ) -> None:
        """With `may_fail`, the result of a trial that fails is None. An extent that varies is
        given its bound, or `longest` if that is less.
        """
        self._written, self._real, self._longest = written, real, longest
        causes = []
        # Given equal abscissae, LAPACK prints a complaint that cannot be silenced.
        dummies = [_rising_dummy] if function is np.polyfit else [_level_dummy, _rising_dummy]
        for make in [_contents] if real else dummies:
            self._samples: dict[int, tuple[TracedArray, Array]] = {}
            args, kwargs = map_leaves(partial(self._sample, make), arguments)
            try:
                with np.errstate(all="ignore"), silenced():
                    self.result = function(*args, **kwargs)
            except Exception as cause:
                causes.append(cause)
            else:
                return
        if may_fail:
            self.result = None
            return
        if catalogue.blames_arguments(causes[0], real):
            raise causes[0]
        current().refuse(f"{nodes.origin().name} could not be tried out ({causes[0]})")

    def _sample(self, make: Callable[[View], Array], leaf: Any) -> Any:
        if isinstance(leaf, Scalar):
            return leaf.concrete() if self._real else leaf.value
        if isinstance(leaf, Opaque):
            return leaf.example
        if not isinstance(leaf, TracedArray):
            return leaf
        if id(leaf) not in self._samples:
            shape = (min(n.most, self._longest) if type(n) is Extent else n for n in leaf.shape)
            array = make(leaf.window._replace(shape=tuple(shape)))
            array.flags.writeable = any(leaf is target for target in self._written)
            self._samples[id(leaf)] = leaf, array
        return leaf.kind.present(self._samples[id(leaf)][1])

    def view_of(self, result: Any) -> TracedArray | None:
        """The traced array that a result is, if it is a view of an argument."""
        if not isinstance(result, np.ndarray):
            return None
        for argument, array in self._samples.values():
            if result is array:
                return argument
            is_empty_view = result.size == 0 and result.base is array.base
            if is_empty_view or np.may_share_memory(result, array):
                shift = result.ctypes.data - array.ctypes.data
                window = argument.window.as_dtype(recordable(result.dtype), shift).restrided(
                    result.shape, result.strides
                )
                return TracedArray(
                    window,
                    writeable=argument.writeable
                    and catalogue.view_is_writeable(nodes.origin().name),
                )
        return None


def _level_dummy(view: View) -> Array:
    """Zeros as indices, ones as data, and matrices that can be inverted."""
    start, size = byte_span(view.shape, view.strides, view.dtype.itemsize)
    memory = np.zeros(max(size, 1), np.uint8)
    array: Array = np.ndarray(view.shape, view.dtype, memory, start, view.strides)
    if view.dtype.kind not in "iu":
        array[...] = 1
    if view.ndim > 1 and view.shape[-1] == view.shape[-2] and view.dtype.kind in "fc":
        np.einsum("...ii->...i", array)[...] = 2
    return array


@np.errstate(all="ignore")
def _rising_dummy(view: View) -> Array:
    """For calls that reject zeros or repeats: divisors, weights, abscissae, integer matrices."""
    array = _level_dummy(view)
    if view.ndim > 1 and view.shape[-1] == view.shape[-2]:
        array[...] = np.eye(view.shape[-1], dtype=bool)
    else:
        array[...] = np.arange(1, view.size + 1).reshape(view.shape).astype(view.dtype)
    return array


def _contents(view: View) -> Array:
    return current().contents(view, "a constant")


def recordable(dtype: DType) -> DType:
    if not nodes.is_supported(dtype):
        current().refuse(f"it makes an array of dtype {dtype}")
    return dtype
