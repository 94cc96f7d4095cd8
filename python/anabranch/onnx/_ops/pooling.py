"""Pooling over sliding windows, and over whole images."""

import math
from functools import reduce

import numpy as np

from anabranch.onnx._ops.indexing import scattered_flat
from anabranch.onnx._ops.lowering import Context, Tensor, lowers
from anabranch.onnx._ops.reductions import maximum, mean
from anabranch.onnx._ops.tensors import (
    cast,
    choice,
    ints,
    lowest,
    padded,
    positions,
    require_shape,
    tabulated,
    widened,
)
from anabranch.onnx._ops.windows import Ints, geometry, slide

_MOST_UNROLLED_TAPS = 7


class _Pool:
    """The windows of one node, over arrays whose last axes are spatial."""

    def __init__(
        self,
        context: Context,
        x: Tensor,
        kernel: Ints,
        strides: Ints,
        dilations: Ints,
        pads: Ints,
        auto_pad: str,
        ceil_mode: int,
    ) -> None:
        self._context, extents = context, x.shape[2:]
        axes = geometry(extents, kernel or (), strides, dilations, pads, auto_pad)
        ceil_mode = ceil_mode and not auto_pad.startswith("SAME")
        counts = [it.windows_in(n, ceil_mode) for it, n in zip(axes, extents, strict=True)]
        self._axes = list(zip(axes, extents, counts, strict=True))

    def _padded(self, x: Tensor, padding: Tensor) -> Tensor:
        pairs = [(it.before, it.span(count) - it.before - n) for it, n, count in self._axes]
        return padded(self._context, x, pairs, padding)

    def _slid(self, x: Tensor, axis: int) -> Tensor:
        """The axis counts from the end."""
        it, _, count = self._axes[axis]
        steps = {"stride": it.stride, "dilation": it.dilation}
        return slide(x, x.ndim + axis, taps=it.taps, count=count, **steps)

    def windows(self, x: Tensor, padding: Tensor) -> Tensor:
        """With an axis of taps in front of each spatial one."""
        return reduce(self._slid, range(-len(self._axes), 0), self._padded(x, padding))

    def combined(self, ufunc: np.ufunc, x: Tensor, padding: Tensor) -> Tensor:
        """Axis by axis, which takes the sum of the kernel's extents and not their product."""
        x = self._padded(x, padding)
        for axis in range(-len(self._axes), 0):
            taps = np.moveaxis(self._slid(x, axis), axis - 1, 0)
            x = reduce(ufunc, taps) if len(taps) <= _MOST_UNROLLED_TAPS else ufunc.reduce(taps)
        return x

    def sizes(self, with_pads: int) -> Tensor:
        """How many taps of each window count.

        ONNX does not say whether what `ceil_mode` adds is padding. In the frameworks it is not.
        Only ONNX has dilated windows, and its tests count all their taps.
        """
        if with_pads and any(it.dilation > 1 for it, _, _ in self._axes):
            return np.int64(math.prod(it.taps for it, _, _ in self._axes))
        sizes = []
        for it, extent, count in self._axes:
            tabulated(count * it.taps)
            places = np.arange(count)[:, None] * it.stride + np.arange(it.taps) * it.dilation
            end = it.before + extent
            start, end = (0, end + it.after) if with_pads else (it.before, end)
            sizes.append(((places >= start) & (places < end)).sum(1))
        product = reduce(np.multiply.outer, sizes)
        return product if product.min() < product.max() else product.flat[0]


@lowers("MaxPool")
def _max_pool(
    context: Context,
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
) -> list[Tensor]:
    choice("storage_order", storage_order, (0, 1))
    pool = _Pool(context, x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    largest = pool.combined(np.maximum, x, lowest(x.dtype))
    if not context.wants(1):
        return [largest]
    windows, taps = pool.windows(x, lowest(x.dtype)), tuple(range(2, 2 * x.ndim - 2, 2))
    wins = (windows == np.expand_dims(largest, taps)) | (windows != windows)
    image, size = x.shape[2:], math.prod(x.shape[2:])
    places = pool.windows(positions(context, size).reshape(image), size)
    first = np.where(wins, places, size).min(taps)
    if storage_order:
        first = np.take(positions(context, size).reshape(image[::-1]).T, first, mode="clip")
    planes = positions(context, math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(image))
    return [largest, planes * size + first]


@lowers("AveragePool")
def _average_pool(
    context: Context,
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    pool = _Pool(context, x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    totals = pool.combined(np.add, widened(x), 0)
    return cast(totals / np.maximum(pool.sizes(count_include_pad), 1).astype(totals.dtype), x.dtype)


def _powers(x: Tensor, p: int) -> Tensor:
    if p < 1:
        raise ValueError(f"its p must be positive, not {p}")
    return abs(widened(x)) ** p


@lowers("LpPool")
def _norm_pool(
    context: Context,
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    p: int = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    pool = _Pool(context, x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return cast(pool.combined(np.add, _powers(x, p), 0) ** (1 / p), x.dtype)


def _image_axes(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


@lowers("GlobalMaxPool")
def _global_max_pool(context: Context, x: Tensor) -> Tensor:
    return maximum(x, _image_axes(x))


@lowers("GlobalAveragePool")
def _global_average_pool(context: Context, x: Tensor) -> Tensor:
    return cast(mean(x, _image_axes(x)), x.dtype)


@lowers("GlobalLpPool")
def _global_norm_pool(context: Context, x: Tensor, *, p: int = 2) -> Tensor:
    return cast(_powers(x, p).sum(_image_axes(x), keepdims=True) ** (1 / p), x.dtype)


@lowers("MaxUnpool", static=[2])
def _max_unpool(
    context: Context,
    x: Tensor,
    places: Tensor,
    output_shape: Tensor = None,
    *,
    kernel_shape: Ints,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    require_shape("the indices", places, x.shape)
    axes = geometry(x.shape[2:], kernel_shape or (), strides, None, pads)
    image = (it.span(n) - it.before - it.after for it, n in zip(axes, x.shape[2:], strict=True))
    shape = (*x.shape[:2], *image) if output_shape is None else tuple(ints(output_shape))
    if len(shape) != x.ndim or min(shape) < 0:
        raise ValueError(f"an output of shape {shape} does not suit an input of {x.shape}")
    return scattered_flat(context, shape, places, x)
