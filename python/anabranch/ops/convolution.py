"""Convolution as neural networks define it, without flipping the kernel."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from anabranch.ops.declaration import Array

Shape = tuple[int, ...]


class Geometry(NamedTuple):
    """How the kernel slides over an image of shape `(batch, channel, *space)`."""

    groups: int
    kernel: Shape
    strides: Shape
    dilations: Shape
    pads: tuple[tuple[int, int], ...]
    padded: Shape
    """The shape of the image with its padding."""
    positions: Shape

    @property
    def centre(self) -> tuple[Any, ...]:
        """The index of the image within its padding."""
        ends = zip(self.pads, self.padded[2:], strict=True)
        return ..., *(slice(before, extent - after) for (before, after), extent in ends)

    def windows(self, strides: Shape) -> tuple[Shape, Shape]:
        """The layout `(batch, group, channel, *kernel, *positions)`, given the padded image's."""
        (batch, channels, *_), (across, down, *space) = self.padded, strides
        channels //= self.groups
        steps = zip(space * 2, self.dilations + self.strides, strict=True)
        return (
            (batch, self.groups, channels, *self.kernel, *self.positions),
            (across, down * channels, down, *(stride * step for stride, step in steps)),
        )


def geometry(
    image: Shape,
    weights: Shape,
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[Sequence[int]] | None = None,
    groups: int = 1,
) -> Geometry:
    if len(image) < 3 or len(weights) != len(image):
        raise ValueError(f"the shapes {image} and {weights} need one rank, of 3 or more")
    if groups < 1 or weights[0] % groups or weights[1] * groups != image[1]:
        raise ValueError(f"weights {weights} do not fit {image[1]} channels in {groups} groups")
    kernel = weights[2:]
    strides, dilations = (
        (1,) * len(kernel) if it is None else tuple(map(int, np.atleast_1d(it)))
        for it in (strides, dilations)
    )
    pairs = tuple((int(before), int(after)) for before, after in pads or [(0, 0)] * len(kernel))
    if not len(strides) == len(dilations) == len(pairs) == len(kernel):
        raise ValueError(f"strides, dilations and pads need {len(kernel)} entries each")
    if min(*kernel, *strides, *dilations) < 1 or min(map(min, pairs)) < 0:
        raise ValueError("the kernel, strides and dilations must be positive, and no pad negative")
    space = tuple(extent + sum(pair) for extent, pair in zip(image[2:], pairs, strict=True))
    reach = tuple((size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True))
    positions = tuple((n - r) // s + 1 for n, r, s in zip(space, reach, strides, strict=True))
    if min(positions) < 1:
        raise ValueError(f"the kernel spans {reach}, which is more than the padded image {space}")
    return Geometry(groups, kernel, strides, dilations, pairs, image[:2] + space, positions)


def convolve(image: Any, weights: Any, **options: Any) -> Any:
    """`(batch, channel, *space)` and `(filter, channel in its group, *kernel)` give
    `(batch, filter, *positions)`. The options are those of `geometry`.
    """
    for operand in (image, weights):
        if not isinstance(operand, np.ndarray):
            return operand.__array_function__(convolve, (), (image, weights), options)
    at = geometry(image.shape, weights.shape, **options)
    padded = np.zeros(at.padded, np.result_type(image, weights))
    padded[at.centre] = image
    filters = weights.reshape(at.groups, len(weights) // at.groups, *weights.shape[1:])
    result = contract(as_strided(padded, *at.windows(padded.strides)), filters)
    return result.reshape(len(image), len(weights), *at.positions)


def contract(windows: Array, weights: Array) -> Array:
    """The IR's convolution, which `rust/core/src/ir/node.rs` describes."""
    (groups, filters, *terms), positions = weights.shape, windows.shape[weights.ndim :]
    depth = int(np.prod(terms))
    columns = windows.reshape(len(windows), groups, depth, int(np.prod(positions)))
    product: Array = weights.reshape(groups, filters, depth) @ columns
    return product.reshape(len(windows), groups, filters, *positions)
