"""Checks of what users pass, so that the extension sees only what it expects."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from anabranch._native.limits import MOST_EDGES, MOST_OUTPUTS
from anabranch.errors import error
from anabranch.ops.declaration import is_masked

T = TypeVar("T")


def index(value: Any, what: str, limit: int = MOST_OUTPUTS) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise error(TypeError, f"{what} must be an integer, not {type(value).__name__}") from None
    if not 0 <= number < limit:
        raise error(IndexError, f"{what} must be from 0 to {limit - 1}, not {number}")
    return number


def count(value: Any, what: str, most: int) -> int:
    try:
        return index(value, what, most + 1)
    except IndexError as cause:
        raise error(ValueError, str(cause)) from None


def several(values: Iterable[T], what: str) -> Iterable[T]:
    if isinstance(values, str) or not hasattr(values, "__iter__"):
        raise error(TypeError, f"{what} must be a list, not {type(values).__name__}")
    return values


def dictionary(values: Mapping[T, Any], what: str) -> dict[T, Any]:
    if not isinstance(values, dict | Mapping):
        raise error(TypeError, f"{what} must be a mapping, not {type(values).__name__}")
    return dict(values)


def pairs(mapping: Mapping[int, int], what: str) -> list[tuple[int, int]]:
    items = dictionary(mapping, what).items()
    return [(index(key, "a port"), index(value, "a port")) for key, value in items]


def array(value: ArrayLike, what: str) -> NDArray[Any]:
    if is_masked(value):
        raise error(TypeError, f"{what} cannot be a masked array, whose mask would be lost")
    try:
        return np.asarray(value)
    except ValueError as cause:
        raise error(ValueError, f"{what} must be an array: {cause}") from None


def edge_array(edges: ArrayLike) -> NDArray[np.int64]:
    given = array(edges, "the edges")
    if given.shape in ((0,), (0, 2)):
        return np.empty((0, 2), np.int64)
    if given.dtype.kind not in "iu":
        raise error(TypeError, f"the edges must be integers, not {given.dtype}")
    if given.shape[1:] != (2,):
        raise error(ValueError, f"the edges must have the shape (m, 2), not {given.shape}")
    if len(given) > MOST_EDGES:
        raise error(ValueError, f"at most {MOST_EDGES:,} edges may be added at once")
    return np.require(given, np.int64, ("C", "A", "E"))
