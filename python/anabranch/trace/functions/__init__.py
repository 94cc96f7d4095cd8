"""NumPy's other functions, each written in terms of the core in `arrays`."""

from anabranch.trace import arrays

__all__ = ["arrays"]
