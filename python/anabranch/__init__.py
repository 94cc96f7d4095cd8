"""A graph engine for array programs."""

from anabranch import plan
from anabranch._native import __version__
from anabranch.errors import Error, FallbackWarning
from anabranch.function import jit

__all__ = ["Error", "FallbackWarning", "__version__", "jit", "plan"]
