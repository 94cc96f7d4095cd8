"""Checks the feeds of a run against the graph's inputs."""

import difflib
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anabranch import devices
from anabranch.errors import error
from anabranch.graph import Graph
from anabranch.graph.node import Dimension
from anabranch.ops import DTYPE_NAMES
from anabranch.ops.declaration import Array, is_masked
from anabranch.program.steps import Input, Type
from anabranch.trace.arrays import nodes

_NAME = re.compile(r'"(?:[^"\\]|\\.)*"|(?<!\w)[^\W\d]\w*(?![\w(])')
"""Of a symbol, as a graph writes it in a dimension."""
_FAR = 2**20


def gather(inputs: Sequence[Input], feeds: Mapping[str, Any]) -> list[Array]:
    """The arrays for the inputs that are needed."""
    if not isinstance(feeds, Mapping):
        raise error(TypeError, f"feeds must map names to arrays, but is a {type(feeds).__name__}")
    names = [it.name for it in inputs]
    for name in feeds:
        if name not in names:
            close = difflib.get_close_matches(str(name), [it for it in names if it not in feeds], 1)
            advice = f"; did you mean {close[0]!r}?" if close else ""
            raise error(ValueError, f"there is no input {name!r}, only {names}{advice}")
    if missing := [_describe(it) for it in inputs if it.is_needed and it.name not in feeds]:
        raise error(ValueError, f"there is no feed for {', nor for '.join(missing)}")
    return [_array(it, feeds[it.name]) for it in inputs if it.is_needed]


def _array(declared: Input, value: Any) -> Array:
    """Python's numbers have no dtype, so they take the input's if it is of their kind or wider."""
    name, dtype = declared.name, declared.type.dtype
    value = devices.as_cupy(value) if devices.is_foreign(value) else value
    if declared.convert is not None:
        return declared.convert(devices.to_host(value))  # type: ignore[no-any-return]
    if devices.is_cupy(value):
        return value  # type: ignore[no-any-return]
    if is_masked(value):
        raise error(TypeError, f"the feed '{name}' is a masked array, whose mask would be lost")
    try:
        array = np.asarray(value)
        is_plain = isinstance(value, int | float | complex | list | tuple) and not isinstance(
            value, np.generic
        )
        if (
            is_plain
            and dtype is not None
            and (not array.size or _rank(array.dtype) <= _rank(dtype))
        ):
            array = np.array(array.tolist(), dtype).reshape(array.shape)
    except (TypeError, ValueError, OverflowError) as cause:
        raise error(
            type(cause), f"the feed for {_describe(declared)} cannot be converted: {cause}"
        ) from None
    return array


def _rank(dtype: np.dtype[Any]) -> int:
    kind = "f" if nodes.is_float(dtype) else dtype.kind
    return {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}.get(kind, 4)


def verify(inputs: Sequence[Input], arrays: Sequence[Array]) -> dict[str, int]:
    """Fails unless the arrays have the needed inputs' types. Returns the value of each symbol."""
    needed = zip((it for it in inputs if it.is_needed), arrays, strict=True)
    pairs = [(declared, array) for declared, array in needed if declared.convert is None]
    symbols: dict[str, int] = {}
    sources: dict[str, str] = {}
    for declared, array in pairs:
        shape, dtype = declared.type
        found = nodes.native(array.dtype)
        if found not in DTYPE_NAMES if dtype is None else found != dtype:
            raise _mismatch(TypeError, declared, f"the dtype {array.dtype}")
        if shape is not None and len(shape) != array.ndim:
            raise _mismatch(ValueError, declared, f"the shape {array.shape}")
        for dimension, size in zip(shape or (), array.shape, strict=False):
            if isinstance(dimension, str) and _NAME.fullmatch(dimension):
                symbols.setdefault(dimension, size)
                sources.setdefault(dimension, declared.name)
    unsolved: dict[str, tuple[int, str]] = {}
    for declared, array in pairs:
        for dimension, size in zip(declared.type.shape or (), array.shape, strict=False):
            if isinstance(dimension, str) and extent(dimension, symbols) is None:
                if (solution := _solve(dimension, size, symbols)) is None:
                    first, source = unsolved.setdefault(dimension, (size, declared.name))
                    reason = None if first == size else f"and {dimension} is {first} in '{source}'"
                else:
                    name, symbols[name], sources[name] = *solution, declared.name
                    fits = extent(dimension, symbols) == size
                    reason = None if fits else f"but no {name} makes {dimension} equal to {size}"
                if reason:
                    raise _mismatch(ValueError, declared, f"the shape {array.shape}, {reason}")
    for declared, array in pairs:
        for dimension, size in zip(declared.type.shape or (), array.shape, strict=False):
            if extent(dimension, symbols) not in (None, size):
                used = dict.fromkeys(_NAME.findall(str(dimension)))
                reasons = "".join(f", and {it} is {symbols[it]} in '{sources[it]}'" for it in used)
                raise _mismatch(ValueError, declared, f"the shape {array.shape}{reasons}")
    return symbols


def _solve(dimension: str, size: int, symbols: Mapping[str, int]) -> tuple[str, int] | None:
    """If the dimension rises linearly with its one unknown symbol, that and its nearest value."""
    unknown = [name for name in _NAME.findall(dimension) if name not in symbols]
    if len(unknown) != 1 or re.search(r"[/%(]", _NAME.sub("", dimension)):
        return None
    # `extent` cuts off what is negative, so the line is measured well above that.
    low, high = (extent(dimension, {**symbols, unknown[0]: it}) or 0 for it in (_FAR, _FAR + 1))
    if not 0 <= low < high:
        return None
    return unknown[0], max(_FAR + (size - low) // (high - low), 0)


def extent(dimension: Dimension, symbols: Mapping[str, int]) -> int | None:
    """The value of a dimension, if all its symbols have one."""
    if not isinstance(dimension, str):
        return dimension
    if dimension in symbols:
        return symbols[dimension]
    if any(name not in symbols for name in _NAME.findall(dimension)):
        return None
    # A graph's own reader does the arithmetic.
    text = _NAME.sub(lambda name: str(symbols[name[0]]), dimension)
    shape: Any = Graph().input(shape=[f"max({text}, -1) + 1"]).shape
    return int(shape[0]) - 1


def _mismatch(kind: type, declared: Input, found: str) -> Exception:
    return error(kind, f"the feed for {_describe(declared)} has {found}")


def _describe(declared: Input) -> str:
    return f"'{declared.name}' ({declared.convert or describe_type(declared.type)})"


def describe_type(declared: Type) -> str:
    shape, dtype = declared
    axes = "" if shape is None else f"[{', '.join('?' if it is None else str(it) for it in shape)}]"
    return f"{'numeric' if dtype is None else dtype}{axes}"
