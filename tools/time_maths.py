"""Times each inline maths function against NumPy or SciPy, on one core and data in cache.

PYTHONPATH=tests python tools/time_maths.py
"""

import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from codegen.harness import Kernels, Op, host

COUNT = 4096
UNARY = "exp exp2 expm1 sinh cosh tanh expit log log2 log10 log1p sin cos tan arcsin arccos arctan"
UNARY += " erf erfc ndtr"


def nanoseconds(function: Callable[[], object]) -> float:
    return min(timeit.repeat(function, number=5, repeat=15)) / 5 / COUNT * 1e9


def compare(name: str, arity: int, literal: float | None, dtype: str) -> str:
    op = Op(name, (dtype,) * arity, dtype, literal)
    lanes = host().vector_bytes // np.dtype(dtype).itemsize
    limit = 1 if name in ("arcsin", "arccos") else 5
    x, y, out = np.random.default_rng(0).uniform(0.01, limit, (3, COUNT)).astype(dtype)
    ours = Kernels([op], [lanes], host()).bind((op, lanes), COUNT, out, x, y)
    function = getattr(np, name, None) or getattr(special, name)
    theirs = partial(function, *[x, literal or y][:arity], out=out)
    return f"{nanoseconds(ours):.2f} / {nanoseconds(theirs):.2f}"


if __name__ == "__main__":
    cases: list[tuple[str, int, float | None]] = [(name, 1, None) for name in UNARY.split()]
    cases += [(name, 2, None) for name in ("arctan2", "hypot", "remainder", "power")]
    cases += [("power", 2, exponent) for exponent in (3, 1.5, -1.5, 6)]
    print(f"ns per element on {host().cpu}, generated / library: float32, float64")
    for case in cases:
        times = "   ".join(f"{compare(*case, dtype):>13}" for dtype in ("float32", "float64"))
        print(f"{case[0]:10}{case[2] or '':>5}   {times}")
