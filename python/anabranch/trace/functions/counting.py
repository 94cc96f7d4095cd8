"""`np.bincount`, whose length is guessed: only the run can tell the largest index."""

from typing import Any

import numpy as np

from anabranch.trace.arrays import lengths, nodes
from anabranch.trace.arrays.nodes import INT64
from anabranch.trace.extents import most
from anabranch.trace.functions.common import array_of, composite, known_int
from anabranch.trace.record import current
from anabranch.trace.registry import NoKernelError
from anabranch.trace.values import TracedArray
from anabranch.trace.views import Operand

_FEWEST_BINS = 2**16
"""Without `minlength` there is room for so many bins, or for one per element if that is more."""


@composite(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    record, indices = current(), array_of(x)
    if not record.guesses.are_allowed or minlength is None or (least := known_int(minlength)) < 0:
        raise NoKernelError
    if indices.ndim != 1 or indices.shape == (0,) or not np.can_cast(indices.dtype, INT64):
        raise NoKernelError
    if weights is None and indices.window.is_foreseen:
        raise NoKernelError  # It is a constant.
    bins = nodes.cast_view(indices.window, INT64)
    terms: Operand = np.int64(1)
    if weights is not None:
        weights = array_of(weights)
        if weights.ndim != 1 or not np.can_cast(weights.dtype, float):
            raise NoKernelError
        failure = ValueError, "The weights and list don't have the same length."
        terms = lengths.matched(weights.window, 0, bins.shape[0], failure)
        terms = nodes.cast_view(terms, np.dtype(float))

    room = least or max(most(bins.shape[0]), _FEWEST_BINS)
    sides = (
        lengths.compute("greater_equal", bins, np.int64(0)),
        lengths.compute("less", bins, np.int64(room)),
    )
    fits = lengths.compute("logical_and", *sides)
    if weights is not None and lengths.least(bins.shape[0]) < 1:
        # With no elements NumPy gives integers, even for weights.
        count = nodes.in_memory(lengths.size(bins.shape))
        record.guesses.assume(record, lengths.compute("greater", count, np.int64(0)))
    record.guesses.assume(record, fits)

    length = least or lengths.loaded(_needed(TracedArray(bins), room), room)
    totals = record.allocate((length,), terms.dtype)
    nodes.assign(totals, np.False_)
    target = totals.restrided((*bins.shape, most(length)), (0, *totals.strides))
    record.add("scatter", [terms, bins], [target], "add")
    return TracedArray(totals)


def _needed(bins: Any, room: int) -> Any:
    return (np.minimum(bins.max(initial=-1), room - 1) + 1).window
