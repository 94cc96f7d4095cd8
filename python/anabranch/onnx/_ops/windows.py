"""The geometry of sliding windows, which convolution and pooling share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from anabranch.onnx._ops.lowering import Context, Tensor
from anabranch.onnx._ops.tensors import choice, full, is_real
from anabranch.trace.functions.common import between

Ints = Sequence[int] | None


class Axis(NamedTuple):
    """How windows slide along one spatial axis."""

    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def windows_in(self, extent: int, ceil_mode: int = 0) -> int:
        room = extent + self.before + self.after - self.reach
        count = (room + (self.stride - 1 if ceil_mode else 0)) // self.stride + 1
        if ceil_mode and (count - 1) * self.stride >= extent + self.before:
            count -= 1  # It would start in the padding.
        if count < 1:
            raise ValueError(f"a window of {self.reach} exceeds {extent} elements and pads")
        return count

    def span(self, count: int) -> int:
        """The elements that so many windows cover, padding included."""
        return (count - 1) * self.stride + self.reach

    def with_padding(self, total: int, auto_pad: str) -> "Axis":
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return self._replace(before=before, after=total - before)


def per_axis(name: str, values: Ints, count: int, default: int) -> list[int]:
    """An attribute whose default is also its least value."""
    values = list(values or [default] * count)
    if len(values) != count or min(values, default=default) < default:
        raise ValueError(f"its {name} must be {count} numbers of at least {default}, not {values}")
    return values


def geometry(
    extents: Sequence[int],
    kernel: Sequence[int],
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str = "NOTSET",
) -> list[Axis]:
    choice("auto_pad", auto_pad or "NOTSET", ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"))
    if not (rank := len(extents)) or len(kernel) != rank:
        raise ValueError(f"a kernel of shape {tuple(kernel)} does not suit {rank} spatial axes")
    widths = per_axis("pads", None if auto_pad == "VALID" else pads, 2 * rank, 0)
    steps = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    axes = list(map(Axis, per_axis("kernel", kernel, rank, 1), *steps, widths, widths[rank:]))
    if not auto_pad.startswith("SAME"):
        return axes
    return [
        axis.with_padding(max(axis.span(-(-extent // axis.stride)) - extent, 0), auto_pad)
        for axis, extent in zip(axes, extents, strict=True)
    ]


def slide(
    x: Tensor, axis: int, *, taps: int, count: int, stride: int = 1, dilation: int = 1
) -> Tensor:
    """A view in which one axis has become two: the taps of a window, and the windows."""
    assert not count or (count - 1) * stride + (taps - 1) * dilation < x.shape[axis]
    steps = x.strides if is_real(x) else x.window.strides
    shape = (*x.shape[:axis], taps, count, *x.shape[axis + 1 :])
    pair = (steps[axis] * (by if n > 1 else 0) for n, by in ((taps, dilation), (count, stride)))
    steps = (*steps[:axis], *pair, *steps[axis + 1 :])
    if is_real(x):
        return np.lib.stride_tricks.as_strided(x, shape, steps)
    return x.viewed(x.window.restrided(shape, steps))


def overlap_add(context: Context, columns: Tensor, axes: Sequence[Axis]) -> Tensor:
    """The adjoint of sliding: (N, C, *taps, *windows) is summed into (N, C, *spans).

    It goes axis by axis, and adds at once as many taps as fall between two windows.
    """
    rank = len(axes)
    for axis in axes:
        # The first of the remaining tap axes goes in front of its windows.
        at = rank + 1
        columns = np.moveaxis(columns, 2, at)
        count = columns.shape[at + 1]
        shape = (*columns.shape[:at], axis.span(count), *columns.shape[at + 2 :])
        total = full(context, shape, 0, columns.dtype)
        together = -(-axis.stride // axis.dilation)
        for first in range(0, axis.taps, together):
            part = between(columns, at, first, first + together)
            target = slide(
                between(total, at, first * axis.dilation, None),
                at,
                taps=part.shape[at],
                count=count,
                stride=axis.stride,
                dilation=axis.dilation,
            )
            target += part
        columns = total
    return columns
