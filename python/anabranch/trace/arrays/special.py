"""Special functions on stand-ins and real arrays, without the time that importing SciPy takes."""

import math
from typing import Any

import numpy as np

from anabranch.trace.arrays import nodes
from anabranch.trace.values import TracedArray

_ON_NUMBERS = {"erf": math.erf, "ndtr": lambda x: math.erfc(-x * math.sqrt(0.5)) / 2}
_SLOPE = 2 * math.sqrt(2 / math.pi)


def special(name: str, x: Any) -> Any:
    """`erf`, `ndtr` or `expit` of float32 or float64."""
    if isinstance(x, TracedArray):
        dtype = nodes.native(x.dtype)
        return TracedArray(nodes.elementwise(name, [nodes.cast_view(x.window, dtype)], dtype))
    if name == "expit":
        return 1 / (1 + np.exp(-x))
    return np.vectorize(_ON_NUMBERS[name], [nodes.native(x.dtype)])(x)


def gelu(x: Any, approximate: str = "none") -> Any:
    """Neither form adds 1 to a number near -1, so the negative tail keeps its digits."""
    if approximate == "none":
        return x * special("ndtr", x)
    return x / (1 + np.exp(x * (x * x * (-0.044715 * _SLOPE) - _SLOPE)))
