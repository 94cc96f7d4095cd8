"""The built-in scalar functions: NumPy's ufuncs, a few of SciPy's, and casts and choices."""

import importlib
import sys
from functools import partial
from typing import Any

import numpy as np

from anabranch.codegen.llvm.elementwise import SCIPY_SPECIAL
from anabranch.ops.declaration import (
    DTYPE_CODES,
    DTYPE_NAMES,
    Array,
    Declaration,
    Function,
    Signature,
    built_in,
    with_bfloat16,
)

_UFUNCS_BY_COST = {
    1: """add subtract multiply negative positive absolute fabs square conjugate floor ceil trunc
        rint equal not_equal less less_equal greater greater_equal logical_and logical_or
        logical_xor logical_not bitwise_and bitwise_or bitwise_xor invert left_shift right_shift
        isnan isinf isfinite signbit copysign deg2rad radians rad2deg degrees""",
    2: "maximum minimum fmax fmin sign heaviside bitwise_count",
    8: "divide reciprocal sqrt",
    20: """floor_divide remainder fmod exp exp2 expm1 log log2 log10 log1p sin cos tanh hypot
        nextafter spacing ldexp""",
    40: """power float_power cbrt tan sinh cosh arcsin arccos arctan arctan2 arcsinh arccosh
        arctanh logaddexp logaddexp2 gcd lcm""",
}
_BAKING = {"floor_divide", "remainder", "fmod", "power", "float_power", "left_shift", "right_shift"}
_PROMOTIONS = {
    **dict.fromkeys(("subtract", "negative", "positive", "sign", "gcd", "lcm"), "numeric_loop"),
    "divide": "division",
}
_NAMES_BY_CODE = {code: DTYPE_NAMES[np.dtype(code)] for code in DTYPE_CODES}
_NAMES = [*dict.fromkeys(DTYPE_NAMES.values()), "bfloat16"]


def _loops(ufunc: np.ufunc) -> list[Signature]:
    loops = (
        [_NAMES_BY_CODE.get(code, "") for code in loop.replace("->", "")] for loop in ufunc.types
    )
    return with_bfloat16([(tuple(loop[:-1]), loop[-1]) for loop in loops if all(loop)])


def _ufunc(name: str, cost: int) -> Declaration:
    ufunc = getattr(np, name)
    return built_in(
        name,
        "elementwise",
        ufunc,
        ("broadcast", _PROMOTIONS.get(name, "loop")),
        inputs=(ufunc.nin, ufunc.nin),
        cost=cost,
        signatures=partial(_loops, ufunc),
        loop=ufunc,
        bakes_literal=name in _BAKING,
    )


def _special(name: str) -> Declaration:
    def function(value: Array, **out: Array) -> Any:
        # SciPy's own choice of a loop for narrow dtypes differs between its releases.
        dtype = np.promote_types(value.dtype, np.float32)
        return getattr(importlib.import_module("scipy.special"), name)(value, dtype=dtype, **out)

    def signatures() -> list[Signature]:
        return [((dtype,), dtype) for dtype in ("float32", "float64")]

    rule = ("broadcast", "loop")
    return built_in(
        name, "elementwise", function, rule, cost=30, signatures=signatures, loop=function
    )


def _cast(value: Array, *, dtype: Any) -> Array:
    discards_imaginary = value.dtype.kind == "c" and np.dtype(dtype).kind not in "cb"
    return (value.real if discards_imaginary else value).astype(dtype)


def _cast_into(value: Array, out: Array) -> None:
    out[...] = _cast(value, dtype=out.dtype)


def _into(function: Function, *arguments: Array, out: Array) -> None:
    out[...] = function(*arguments)


DECLARATIONS = [
    *(_ufunc(name, cost) for cost, names in _UFUNCS_BY_COST.items() for name in names.split()),
    *map(_special, SCIPY_SPECIAL),
    built_in(
        "cast",
        "elementwise",
        _cast,
        ("first", "attribute"),
        required=("dtype",),
        signatures=lambda: [((a,), b) for a in _NAMES for b in _NAMES],
        loop=_cast_into,
    ),
    built_in(
        "where",
        "elementwise",
        np.where,
        ("broadcast", "choice"),
        inputs=(3, 3),
        signatures=lambda: [(("bool", t, t), t) for t in _NAMES],
        loop=partial(_into, np.where),
    ),
    built_in(
        "clip",
        "elementwise",
        np.clip,
        ("broadcast", "common"),
        inputs=(3, 3),
        cost=3,
        signatures=lambda: [((t, t, t), t) for t in _NAMES],
        loop=np.clip,
    ),
    # Only the tracer needs it: a graph's values have no byte order.
    Declaration(
        "byteswap",
        "elementwise",
        np.ndarray.byteswap,
        signatures=lambda: [((t,), t) for t in _NAMES],
        loop=partial(_into, np.ndarray.byteswap),
    ),
]
_BY_NAME = {declaration.name: declaration for declaration in DECLARATIONS}


def declaration_of(ufunc: np.ufunc) -> Declaration | None:
    """The op that is this very ufunc, not merely one of its name."""
    name = ufunc.__name__
    home = sys.modules.get("scipy.special") if name in SCIPY_SPECIAL else np
    return _BY_NAME.get(name) if getattr(home, name, None) is ufunc else None
