"""The built-in ops: NumPy's ufuncs, a few of SciPy's, and what the tracer needs besides."""

import sys
from functools import cache, partial
from typing import Any

import numpy as np

from anabranch import _native
from anabranch.codegen.llvm.elementwise import SCIPY_SPECIAL, supports
from anabranch.ops.declaration import DTYPE_CODES, DTYPE_NAMES, Declaration, Signature

Array = np.ndarray[Any, Any]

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
_NAMES_BY_CODE = {code: DTYPE_NAMES[np.dtype(code)] for code in DTYPE_CODES}
_NAMES = list(dict.fromkeys(DTYPE_NAMES.values()))


def _loops(ufunc: np.ufunc) -> list[Signature]:
    loops = (
        [_NAMES_BY_CODE.get(code, "") for code in loop.replace("->", "")] for loop in ufunc.types
    )
    return [(tuple(loop[:-1]), loop[-1]) for loop in loops if all(loop)]


def _cast(value: Array, out: Array) -> None:
    discards_imaginary = value.dtype.kind == "c" and out.dtype.kind not in "cb"
    np.copyto(out, value.real if discards_imaginary else value, casting="unsafe")


def _where(condition: Array, if_true: Array, if_false: Array, out: Array) -> None:
    out[...] = np.where(condition, if_true, if_false)


def _byteswap(value: Array, out: Array) -> None:
    out[...] = value.byteswap()


def _special(name: str, value: Array, out: Array) -> None:
    # The op only ever enters a graph through SciPy's own ufunc, so the module is loaded.
    getattr(sys.modules["scipy.special"], name)(value, out=out)


def _declarations() -> list[Declaration]:
    ufuncs = [
        Declaration(
            name, getattr(np, name), partial(_loops, getattr(np, name)), cost, name in _BAKING
        )
        for cost, names in _UFUNCS_BY_COST.items()
        for name in names.split()
    ]
    special = [
        Declaration(
            name, partial(_special, name), lambda: [((t,), t) for t in ("float32", "float64")], 30
        )
        for name in SCIPY_SPECIAL
    ]
    return [
        *ufuncs,
        *special,
        Declaration("cast", _cast, lambda: [((a,), b) for a in _NAMES for b in _NAMES], 1),
        Declaration("where", _where, lambda: [(("bool", t, t), t) for t in _NAMES], 1),
        Declaration("clip", np.clip, lambda: [((t, t, t), t) for t in _NAMES], 3),
        Declaration("byteswap", _byteswap, lambda: [((t,), t) for t in _NAMES], 1),
    ]


DECLARATIONS = {declaration.name: declaration for declaration in _declarations()}


def declaration_of(ufunc: np.ufunc) -> Declaration | None:
    """The op that is this very ufunc, not merely one of its name."""
    name = ufunc.__name__
    home = sys.modules.get("scipy.special") if name in SCIPY_SPECIAL else np
    return DECLARATIONS.get(name) if getattr(home, name, None) is ufunc else None


@cache
def table() -> _native.ops.OpTable:
    """The declarations as the passes see them."""
    return _native.ops.OpTable(
        [
            (
                op.name,
                op.cost,
                op.bakes_literal,
                [
                    (inputs, output, supports(op.name, inputs, output))
                    for inputs, output in op.signatures()
                ],
            )
            for op in DECLARATIONS.values()
        ]
    )
