"""Checks of what users hand to the planners. Each array returned is a private, contiguous copy."""

import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from anabranch._native.limits import MOST_EDGES, MOST_NODES
from anabranch.errors import error
from anabranch.options import integer as integer
from anabranch.options import shown

MOST_BYTES = 2**62
"""Of all sizes together, each rounded up to the alignment."""
MOST_DURATION = 1e290

INT64 = np.iinfo(np.int64)


def node_count(n: Any) -> int:
    return integer("n", n, 0, MOST_NODES)


def power_of_two(name: str, value: Any) -> int:
    number = integer(name, value, 1, MOST_BYTES)
    if number & (number - 1):
        raise error(ValueError, f"{name} must be a power of two, not {number}")
    return number


def integers(name: str, values: ArrayLike, length: int | None = None) -> NDArray[np.int64]:
    """A vector of any integers that fit in 64 bits."""
    array = _integral(name, values, _vector(name, values, length))
    if array.size and not INT64.min <= int(array.min()) <= int(array.max()) <= INT64.max:
        raise error(OverflowError, f"{name} must fit in signed 64-bit integers")
    return array.astype(np.int64, order="C")


def labels(name: str, values: ArrayLike, length: int) -> NDArray[np.int64]:
    """A vector of integers or bools that are only ever compared for equality."""
    array = _vector(name, values, length)
    if array.dtype.kind in "biu":
        return array.astype(np.int64, order="C")
    return integers(name, values, length)


def sizes(
    name: str, values: ArrayLike, length: int | None = None, alignment: int = 1
) -> NDArray[np.int64]:
    """A vector of byte counts whose sum cannot overflow."""
    array = integers(name, values, length)
    if (array < 0).any():
        at = int(np.argmax(array < 0))
        raise error(ValueError, f"{name} must not be negative, but {name}[{at}] is {array[at]}")
    units = -(-array // alignment)
    total = (int((units >> 32).sum()) << 32) + int((units & 0xFFFFFFFF).sum())
    if total * alignment > MOST_BYTES:
        raise error(OverflowError, f"{name} add up to more than the limit of 2**62")
    return array


def durations(name: str, values: ArrayLike, length: int | None = None) -> NDArray[np.float64]:
    """A vector of finite numbers, none negative, whose sum cannot overflow."""
    array = _vector(name, values, length)
    if array.dtype.kind not in "iuf" and not _holds_only(array, numbers.Real):
        raise error(TypeError, f"{name} must be real numbers, not {array.dtype}")
    with np.errstate(over="ignore"):
        try:
            array = array.astype(np.float64, order="C")
        except OverflowError:
            raise error(OverflowError, f"{name} must fit in a float") from None
        bad = ~(np.isfinite(array) & (array >= 0))
        if bad.any():
            at = int(np.argmax(bad))
            cause = f"{name} must be finite and not negative, but {name}[{at}] is {array[at]}"
            raise error(ValueError, cause)
        if array.sum() > MOST_DURATION:
            raise error(OverflowError, f"the sum of {name} is past the limit of {MOST_DURATION}")
    # The planners sort times by their bits, and those of -0.0 would come last.
    array += 0.0
    return array


def duration(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise error(TypeError, f"{name} must be a real number, not {type(value).__name__}")
    return float(durations(name, np.array([value], dtype=object))[0])


def ids(
    name: str, values: ArrayLike, kind: str, count: int, length: int | None = None
) -> NDArray[np.uint32]:
    """A vector of numbers below `count`, each of which names a `kind`."""
    return rows(name, integers(name, values, length)[:, None], (kind, count))[:, 0]


def rows(name: str, values: ArrayLike, *columns: tuple[str, int]) -> NDArray[np.uint32]:
    """A table of ids. Each column is described by what it names, and how many of those exist."""
    array = _array(name, values)
    if array.shape == (0,):
        array = array.reshape(0, len(columns))
    if array.ndim != 2 or array.shape[1] != len(columns):
        raise error(ValueError, f"{name} must have shape (m, {len(columns)}), not {array.shape}")
    if len(array) > MOST_EDGES:
        raise error(ValueError, f"{name} has more rows than the limit of {MOST_EDGES:,}")
    array = _integral(name, values, array)
    if array.size and not _all_below(array, min(count for _, count in columns)):
        for column, (kind, count) in zip(array.T, columns, strict=True):
            bad = (column < 0) | (column >= count)
            if bad.any():
                at = int(np.argmax(bad))
                named = f"{name}[{at}] names {kind} {shown(column[at])}"
                raise error(ValueError, f"{named}, out of range for {count} {kind}s")
    return array.astype(np.uint32, order="C")


def edges(n: int, values: ArrayLike, name: str = "edges") -> NDArray[np.uint32]:
    return rows(name, values, ("node", n), ("node", n))


def _all_below(array: NDArray[Any], count: int) -> bool:
    """Whether all lie in `range(count)`."""
    if array.dtype == np.int64:
        # Seen as unsigned, a negative number is huge, which saves a pass.
        return int(array.view(np.uint64).max()) < count
    return array.min() >= 0 and int(array.max()) < count


def _hides_length(values: Any) -> bool:
    """Whether NumPy would spell out a vast range or broadcast array, also one that is a row."""
    if isinstance(values, range):
        return bool(values[MOST_NODES:])
    if not isinstance(values, list | tuple) or {range, np.ndarray}.isdisjoint(map(type, values)):
        return False
    return any(
        row.size > MOST_NODES if isinstance(row, np.ndarray) else bool(row[MOST_NODES:])
        for row in values
        if isinstance(row, range | np.ndarray)
    )


def _array(name: str, values: ArrayLike) -> NDArray[Any]:
    if _hides_length(values):
        raise error(ValueError, f"{name} is longer than the limit of {MOST_NODES:,}")
    if isinstance(values, np.ndarray) and np.any(getattr(values, "mask", False)):
        raise error(ValueError, f"{name} has masked entries")
    try:
        array = np.asarray(values)
    except (ValueError, TypeError) as cause:
        raise error(ValueError, f"{name} is not a regular array: {cause}") from None
    if array.ndim == 0:
        raise error(TypeError, f"{name} must be a sequence or array, not {type(values).__name__}")
    return array


def _vector(name: str, values: ArrayLike, length: int | None) -> NDArray[Any]:
    array = _array(name, values)
    if array.ndim != 1:
        raise error(ValueError, f"{name} must have one dimension, not shape {array.shape}")
    if length is not None and len(array) != length:
        raise error(ValueError, f"{name} has length {len(array):,}, but {length:,} are needed")
    if len(array) > MOST_NODES:
        raise error(ValueError, f"{name} is longer than the limit of {MOST_NODES:,}")
    return array


def _integral(name: str, values: ArrayLike, array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind in "iu":
        return array
    if array.size == 0:
        return np.empty(array.shape, np.int64)
    if array.dtype.kind == "b":
        raise error(TypeError, f"{name} must be integers, not bool")
    # NumPy turns a list of integers into floats or objects when no one type holds them all.
    exact = array if isinstance(values, np.ndarray) else np.array(values, dtype=object)
    if not _holds_only(exact, numbers.Integral):
        raise error(TypeError, f"{name} must be integers, not {array.dtype}")
    return exact


def _holds_only(array: NDArray[Any], kind: type) -> bool:
    return array.dtype.kind == "O" and all(isinstance(item, kind) for item in array.flat)
