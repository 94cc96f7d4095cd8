"""NumPy's other functions, each written in terms of the core in `arrays`."""

from anabranch.trace import arrays
from anabranch.trace.functions import extrema, norms, products, repetition, statistics

__all__ = ["arrays", "extrema", "norms", "products", "repetition", "statistics"]
