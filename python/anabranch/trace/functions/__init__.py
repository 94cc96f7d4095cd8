"""NumPy's other functions, each written in terms of the core in `arrays`."""

from anabranch.trace import arrays
from anabranch.trace.functions import (
    axes,
    calculus,
    closeness,
    diagonals,
    einsum,
    elementwise,
    extrema,
    grids,
    joining,
    norms,
    padding,
    products,
    questions,
    repetition,
    rounding,
    statistics,
    taking,
)

__all__ = [
    "arrays",
    "axes",
    "calculus",
    "closeness",
    "diagonals",
    "einsum",
    "elementwise",
    "extrema",
    "grids",
    "joining",
    "norms",
    "padding",
    "products",
    "questions",
    "repetition",
    "rounding",
    "statistics",
    "taking",
]
