"""Resizing, axis by axis. Tables say where each result reads, and with what weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from anabranch.onnx._ops.lowering import Context, Tensor, lowers
from anabranch.onnx._ops.tensors import choice, inexact, ints, lift, saturated, tabulated
from anabranch.onnx._ops.windows import Ints
from anabranch.trace.views import Array

_TRANSFORMATIONS = """half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric
    tf_half_pixel_for_nn tf_crop_and_resize""".split()  # noqa: SIM905
_TIE = 1e-6
"""So near to a half, a place is taken to be one that was rounded."""
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x.astype(float) - 0.5 - _TIE),
    "round_prefer_ceil": lambda x: np.floor(x.astype(float) + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}
_MOST_UNROLLED_TAPS = 4


@dataclass(frozen=True)
class _Change:
    """What happens to one axis."""

    axis: int
    old: int
    new: int
    scale: float
    start: float
    end: float
    """With `start`, the part of the input that is resized, as fractions."""

    def sources(self, transformation: str, kind: type[np.floating]) -> Array:
        """For each result, its place in the input."""
        at, scale = np.arange(tabulated(self.new), dtype=kind), kind(self.scale)
        last, start, end = kind(self.old - 1), kind(self.start), kind(self.end)
        places: Array
        if transformation == "tf_crop_and_resize" and self.new == 1:
            places = at + 0.5 * (start + end) * last
        elif transformation == "tf_crop_and_resize":
            places = start * last + at * (end - start) * last / kind(self.new - 1)
        elif transformation == "align_corners":
            places = at * last / kind(max(self.new - 1, 1))
        elif transformation == "asymmetric":
            places = at / scale
        elif transformation == "tf_half_pixel_for_nn":
            places = (at + 0.5) / scale
        elif transformation == "pytorch_half_pixel" and self.new == 1:
            places = at
        elif transformation == "half_pixel_symmetric":
            offset = self.old / 2 * (1 - kind(self.new) / (scale * self.old))
            places = offset + (at + 0.5) / scale - 0.5
        else:
            places = (at + 0.5) / scale - 0.5
        return places


def cubic_weight(distance: Tensor, a: float) -> Tensor:
    """Keys's kernel, for distances from 0 to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return np.where(distance <= 1, near, (((distance - 5) * distance + 8) * distance - 4) * a)


def _changes(
    x: Tensor, region: Tensor, scales: Tensor, sizes: Tensor, axes: Ints, policy: str
) -> list[_Change]:
    choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    axes = normalize_axis_tuple(axes or range(x.ndim), x.ndim)
    olds = [x.shape[axis] for axis in axes]
    factors = [] if scales is None else np.ravel(scales).tolist()
    news = [] if sizes is None else ints(sizes)
    if sorted([len(factors), len(news)]) != [0, len(axes)]:
        raise ValueError(f"it needs either {len(axes)} scales or {len(axes)} sizes")
    if not all(0 < it < math.inf for it in factors) or min(news, default=0) < 0:
        raise ValueError(f"it cannot resize by the scales or to the sizes {factors or news}")
    if factors:
        # In single precision, as in ONNX's shape inference, ten times 0.7 is 7.
        news = [
            int(np.float32(old) * np.float32(it)) for old, it in zip(olds, factors, strict=True)
        ]
    else:
        factors = [new / old if old else 1.0 for old, new in zip(olds, news, strict=True)]
        if policy != "stretch":
            factors = [(min if policy == "not_larger" else max)(factors)] * len(axes)
            news = [int(factors[0] * old + 0.5) for old in olds]
    ends = [0.0] * len(axes) + [1.0] * len(axes) if region is None else np.ravel(region).tolist()
    if len(ends) != 2 * len(axes) or not all(map(math.isfinite, ends)):
        raise ValueError(f"its region must be {2 * len(axes)} finite numbers, not {ends}")
    changes = list(map(_Change, axes, olds, news, factors, ends, ends[len(axes) :]))
    if any(it.new and not it.old for it in changes):
        raise ValueError(f"an empty axis of the shape {x.shape} cannot grow")
    changes = [it for it in changes if (it.new, it.scale, it.start, it.end) != (it.old, 1, 0, 1)]
    # Shrinking first leaves less to do. So does growing the inner axes, whose gathers are slow.
    return sorted(
        changes, key=lambda it: (it.new > it.old, -it.axis if it.new > it.old else it.axis)
    )


def _along(table: Array, x: Tensor, axis: int) -> Array:
    return table.reshape(*table.shape, *[1] * (x.ndim - 1 - axis))


def _picked(x: Tensor, change: _Change, places: Array) -> Tensor:
    axis, indices = change.axis, np.clip(places, 0, change.old - 1).astype(np.int64)
    times = change.new // change.old
    if np.array_equal(indices, np.arange(change.old).repeat(times)):
        return np.repeat(x, times, axis)
    return np.take(x, indices, axis)


def _taps(
    change: _Change, places: Array, cubic: float | None, antialias: int, exclude_outside: int
) -> tuple[Array, Array]:
    """Indices and weights, of shape (taps, results)."""
    squeeze, radius = min(change.scale, 1) if antialias else 1, 1 if cubic is None else 2
    first = math.floor(-radius / squeeze) + 1
    tabulated((2 - 2 * first) * change.new)
    indices = np.floor(places) + np.arange(first, 2 - first)[:, None]
    distances = np.minimum(abs(indices - places) * squeeze, radius)
    weights = 1 - distances if cubic is None else cubic_weight(distances, cubic)
    if exclude_outside:
        weights *= (indices >= 0) & (indices < change.old)
    totals = weights.sum(0)
    weights /= np.where(totals == 0, 1, totals)
    # A tap without weight reads the nearest element, so that it brings no NaN in from further off.
    indices = np.where(weights == 0, np.rint(places), indices)
    return np.clip(indices, 0, change.old - 1).astype(np.int64), weights


def _blended(x: Tensor, axis: int, indices: Array, weights: Array) -> Tensor:
    weights = _along(weights.astype(x.dtype), x, axis)
    if len(indices) > _MOST_UNROLLED_TAPS:
        return (np.take(x, indices, axis) * weights).sum(axis)
    taps = zip(indices, weights, strict=True)
    return reduce(np.add, (np.take(x, index, axis) * weight for index, weight in taps))


@lowers("Resize Upsample", static=[1, 2, 3])
def _resize(
    context: Context,
    x: Tensor,
    region: Tensor = None,
    scales: Tensor = None,
    sizes: Tensor = None,
    *,
    antialias: int = 0,
    axes: Ints = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    transformation, is_old = coordinate_transformation_mode, context.opset < 11
    if is_old:
        transformation, scales = "asymmetric", region if scales is None else scales
    choice("mode", mode, ("nearest", "linear", "cubic"))
    choice("nearest_mode", nearest_mode, _ROUNDINGS)
    choice("coordinate_transformation_mode", transformation, _TRANSFORMATIONS)
    crops = transformation == "tf_crop_and_resize"
    changes = _changes(x, region if crops else None, scales, sizes, axes, keep_aspect_ratio_policy)
    news = {it.axis: it.new for it in changes}
    if 0 in (shape := [news.get(*it) for it in enumerate(x.shape)]):
        return np.empty(shape, x.dtype)
    if not changes:
        return x
    result = lift(context, x if mode == "nearest" else inexact(x))
    for change in changes:
        if mode == "nearest":
            # Single precision picks the elements that ONNX Runtime picks.
            places = change.sources(transformation, np.float32)
            rounding = ("ceil" if change.scale < 1 else "floor") if is_old else nearest_mode
            result = _picked(result, change, _ROUNDINGS[rounding](places))
        else:
            places = change.sources(transformation, np.float64)
            cubic = cubic_coeff_a if mode == "cubic" else None
            taps = _taps(change, places, cubic, antialias, exclude_outside)
            result = _blended(result, change.axis, *taps)
    for change in changes if crops else ():
        places = _along(change.sources(transformation, np.float32), x, change.axis)
        filler = saturated(np.float64(extrapolation_value), result.dtype)
        result = np.where((places < 0) | (places > change.old - 1), filler, result)
    return result if mode == "nearest" else saturated(result, x.dtype)
