"""The built-in ops on whole arrays. Most are the NumPy function of their name."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from anabranch.ops.convolution import convolve
from anabranch.ops.declaration import Array, Class, Declaration, Function, built_in

_Bounds = Sequence[int | None] | int | None


def _reshape(value: Array, *, shape: Any) -> Array:
    return value.reshape(shape)


def _slice(value: Array, *, starts: _Bounds, stops: _Bounds, steps: _Bounds, axes: Any) -> Array:
    *bounds, axes = ([it] if isinstance(it, int) else it for it in (starts, stops, steps, axes))
    if axes is None:
        axes = range(max(len(it or ()) for it in bounds))
    index: list[Any] = [slice(None)] * value.ndim
    for entry, axis in enumerate(normalize_axis_tuple(axes, value.ndim)):
        index[axis] = slice(*(it and it[entry] for it in bounds))
    return value[(*index, ...)]


def _along(source: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    """The subscripts of `take_along_axis`."""
    if indices.ndim != source.ndim:
        raise ValueError("the indices need as many axes as the array")
    grid: list[Array] = list(np.indices(source.shape, sparse=True))
    grid[axis] = indices
    return tuple(grid)


def _scatter(target: Array, indices: Array, values: Array, *, axis: int) -> Array:
    result = target.copy()
    np.put_along_axis(result, indices, values, axis)
    return result


def _scatter_add(target: Array, indices: Array, values: Array, *, axis: int) -> Array:
    result = target.copy()
    np.add.at(result, _along(result, indices, axis), values)
    return result


def _size(value: Array, *, axis: int | None) -> np.int64:
    return np.int64(value.size if axis is None else value.shape[axis])


def _assign(variable: Array, value: Array) -> Array:
    variable[...] = value
    return variable.copy()


def _update(ufunc: np.ufunc, variable: Array, value: Array) -> Array:
    ufunc(variable, value, out=variable)
    return variable.copy()


def _moving(
    name: str, kind: Class, reference: Function, rule: tuple[str, str], **rest: Any
) -> Declaration:
    """An op whose result has other axes than its inputs, so that no layout passes through it."""
    return built_in(name, kind, reference, rule, layout="stop", **rest)


def _view(name: str, reference: Function, **rest: Any) -> Declaration:
    return _moving(name, "view", reference, (name, "first"), cost=0, **rest)


_REDUCTIONS = {
    "sum": ("reduce", "sum"),
    "prod": ("reduce", "sum"),
    "mean": ("reduce", "mean"),
    "var": ("reduce", "spread"),
    "std": ("reduce", "spread"),
    "any": ("reduce", "bool"),
    "all": ("reduce", "bool"),
    "max": ("extremum", "first"),
    "min": ("extremum", "first"),
    "argmax": ("position", "int64"),
    "argmin": ("position", "int64"),
}
_UPDATES: dict[str, tuple[Function, str]] = {
    "assign": (_assign, "update"),
    "assign_add": (partial(_update, np.add), "update"),
    "assign_subtract": (partial(_update, np.subtract), "numeric_update"),
}
_INDEXING: dict[str, Any] = {"defaults": {"axis": 0}, "cost": 12}

DECLARATIONS = [
    built_in("identity", "view", lambda value: value, ("first", "first"), cost=0),
    built_in("zeros_like", "elementwise", np.zeros_like, ("first", "first"), cost=0),
    built_in("ones_like", "elementwise", np.ones_like, ("first", "first"), cost=0),
    _moving("size", "view", _size, ("size", "int64"), defaults={"axis": None}, cost=0),
    _moving("matmul", "matmul", np.matmul, ("matmul", "common"), inputs=(2, 2)),
    _moving(
        "convolution",
        "composite",
        convolve,
        ("convolution", "common"),
        inputs=(2, 2),
        defaults={"strides": None, "dilations": None, "pads": None, "groups": 1},
    ),
    *(
        _moving(name, "reduce", getattr(np, name), rule, defaults={"axis": None, "keepdims": False})
        for name, rule in _REDUCTIONS.items()
    ),
    *(
        _moving(name, "scan", getattr(np, name), ("scan", "sum"), defaults={"axis": None})
        for name in ("cumsum", "cumprod")
    ),
    _view("reshape", _reshape, required=("shape",)),
    _view("transpose", np.transpose, defaults={"axes": None}),
    _view("squeeze", np.squeeze, defaults={"axis": None}),
    _view("expand_dims", np.expand_dims, required=("axis",)),
    _view("broadcast_to", np.broadcast_to, required=("shape",)),
    _view("broadcast_like", lambda value, like: np.broadcast_to(value, like.shape), inputs=(2, 2)),
    built_in(
        "slice",
        "view",
        _slice,
        ("slice", "first"),
        defaults=dict.fromkeys(("starts", "stops", "steps", "axes")),
        cost=0,
    ),
    built_in(
        "concatenate",
        "composite",
        lambda *arrays, axis: np.concatenate(arrays, axis),
        ("concatenate", "common"),
        inputs=(1, None),
        defaults={"axis": 0},
    ),
    _moving(
        "stack",
        "composite",
        lambda *arrays, axis: np.stack(arrays, axis),
        ("stack", "common"),
        inputs=(1, None),
        defaults={"axis": 0},
    ),
    _moving("take", "gather", np.take, ("take", "indexed"), inputs=(2, 2), **_INDEXING),
    _moving(
        "gather",
        "gather",
        np.take_along_axis,
        ("take_along_axis", "indexed"),
        inputs=(2, 2),
        **_INDEXING,
    ),
    *(
        _moving(name, "scatter", it, ("put_along_axis", "indexed"), inputs=(3, 3), **_INDEXING)
        for name, it in (("scatter", _scatter), ("scatter_add", _scatter_add))
    ),
    *(
        built_in(name, "elementwise", it, ("update", dtype), inputs=(2, 2), writes=(0,))
        for name, (it, dtype) in _UPDATES.items()
    ),
]
