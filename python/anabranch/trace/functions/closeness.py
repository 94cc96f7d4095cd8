"""Whether arrays are equal, or nearly so."""

from typing import Any

import numpy as np

from anabranch.trace.arrays.operands import prepare, weak_type
from anabranch.trace.functions.common import array_of, cast, composite
from anabranch.trace.values import Kind, TracedArray, apply


def _all(conditions: Any) -> TracedArray:
    return TracedArray(array_of(conditions).all().window, Kind.PYTHON_SCALAR)


@composite(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b, rtol, atol = map(prepare, (a, b, rtol, atol))
    if weak_type(b) is int or type(b) is bool:
        b = apply(float, b)
    elif not weak_type(b):
        b = cast(b := array_of(b), np.result_type(b.dtype, 1.0))
    close = np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    if equal_nan:
        close = close | np.isnan(a) & np.isnan(b)
    return close


@composite(np.allclose)
def allclose(*args: Any, **kwargs: Any) -> Any:
    close = isclose(*args, **kwargs)
    return _all(close) if isinstance(close, TracedArray) else bool(close)


@composite(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = array_of(a1), array_of(a2)
    if a.shape != b.shape:
        return False
    return _all((a == b) | np.isnan(a) & np.isnan(b) if equal_nan else a == b)
