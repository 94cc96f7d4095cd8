"""Fallbacks of our own, for ops that ONNX's evaluator lacks or gets wrong."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anabranch.onnx._ops.tensors import choice, dtype_of, only, require_rank
from anabranch.ops.declaration import Array


def _insert(sequence: list[Any], tensor: Array, position: Array | None = None) -> list[Any]:
    """The evaluator takes the position after the last for the first."""
    at = len(sequence) if position is None else only(position)
    if abs(at) > len(sequence):
        raise IndexError(f"there is no position {at} in a sequence of {len(sequence)}")
    return [*sequence[:at], tensor, *sequence[at:]]


def _slice(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    """Backwards from before the first element, the evaluator takes nothing and ONNX takes that."""
    axes = range(len(starts)) if axes is None else axes
    steps = [1] * len(starts) if steps is None else steps
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        places = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
        x = x.take(np.array(places, np.intp), axis)
    return x


def _draw_classes(
    logits: Array, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Any:
    require_rank("the input", logits, 2)
    random = np.random.default_rng(None if seed is None else np.float32(seed).view(np.uint32))
    # With Gumbel's noise, each class is the largest with its probability.
    noise = random.gumbel(size=(len(logits), sample_size, logits.shape[1]))
    return (logits[:, None] + noise).argmax(2).astype(dtype_of(dtype))


def _normalise(x: Array, *, norm: str = "MAX") -> Any:
    """The evaluator's largest is the largest magnitude."""
    choice("norm", norm, ("MAX", "L1", "L2"))
    x = x.astype(np.promote_types(x.dtype, np.float32))
    if norm == "MAX":
        divisor = x.max(-1, keepdims=True)
    else:
        divisor = np.linalg.norm(x, 1 if norm == "L1" else 2, -1, keepdims=True)
    return (x / np.where(divisor == 0, 1, divisor)).astype(np.float32)


def _label_scores(
    scores: Array,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
) -> list[dict[Any, float]]:
    labels, rows = classlabels_strings or classlabels_int64s, np.atleast_2d(scores)
    if rows.shape[1:] != (len(labels),):
        raise ValueError(f"scores of shape {scores.shape} do not suit {len(labels)} labels")
    return [dict(zip(labels, row, strict=True)) for row in rows.tolist()]


def _map_categories(
    x: Array,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Any:
    if x.dtype.kind == "O":
        numbers = dict(zip(cats_strings, cats_int64s, strict=True))
        return np.vectorize(numbers.get, [np.int64])(x, default_int64)
    names = dict(zip(cats_int64s, cats_strings, strict=True))
    return np.vectorize(names.get, [object])(x, default_string)


CORRECTIONS: dict[tuple[str, str], Callable[..., Any]] = {
    ("", "Identity"): lambda value: value,  # The evaluator refuses an empty optional.
    ("", "Multinomial"): _draw_classes,
    ("", "SequenceInsert"): _insert,
    ("", "Slice"): _slice,
    ("ai.onnx.ml", "CategoryMapper"): _map_categories,
    ("ai.onnx.ml", "Normalizer"): _normalise,
    ("ai.onnx.ml", "ZipMap"): _label_scores,
}
"""By domain and op, `function(*inputs, **attributes)`, which gives the one output."""
