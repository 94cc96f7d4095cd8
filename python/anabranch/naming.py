"""How messages name a function."""

from collections.abc import Callable
from typing import Any


def describe(function: Callable[..., Any]) -> tuple[str, str]:
    """The name of a callable, and where it is defined."""
    name = getattr(function, "__name__", type(function).__name__)
    code = getattr(function, "__code__", None)
    return name, name if code is None else f"{code.co_filename}:{code.co_firstlineno}"
