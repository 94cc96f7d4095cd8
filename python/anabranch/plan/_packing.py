"""Offsets in one arena for buffers with known lifetimes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from anabranch._native import packing
from anabranch.errors import error
from anabranch.plan import _arguments


@dataclass(frozen=True, eq=False, match_args=False)
class Packing:
    __module__ = "anabranch.types"

    offsets: NDArray[np.int64]
    """Of each buffer. One that is empty or never live takes no room, and is at 0."""
    size: int
    """The bytes of the arena."""
    lower_bound: int
    """The most bytes live at once, which no layout can beat."""


def pack(
    lower: ArrayLike,
    upper: ArrayLike,
    sizes: ArrayLike,
    alignment: int = 1,
    time_limit: float | None = None,
) -> Packing:
    """Lay out buffers so that those which are live together share no byte.

    Args:
        lower: The time at which each buffer becomes live.
        upper: The first time at which it is live no longer.
        sizes: Its bytes. They count as rounded up to the alignment.
        alignment: Divides every offset.
        time_limit: Seconds in which to search on for a smaller arena. The search ends early when
            it proves that there is none. Without a limit, the result is deterministic.
    """
    alignment = _arguments.integer("alignment", alignment, 1, _arguments.MOST_BYTES)
    if time_limit is not None:
        time_limit = _arguments.duration("time_limit", time_limit)
    lower = _arguments.integers("lower", lower)
    upper = _arguments.integers("upper", upper, len(lower))
    sizes = _arguments.sizes("sizes", sizes, len(lower), alignment)
    if (upper < lower).any():
        at = int(np.argmax(upper < lower))
        cause = f"buffer {at} dies at {upper[at]}, before it becomes live at {lower[at]}"
        raise error(ValueError, cause)
    return Packing(*packing.pack(lower, upper, sizes, alignment, time_limit))
