"""The description of a benchmark program."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

Array = NDArray[Any]
Arguments = tuple[Any, ...]
Kind = Literal["stencil", "elementwise", "other"]

KINDS: tuple[Kind, ...] = ("stencil", "elementwise", "other")
SIZES = ("small", "large")


@dataclass(frozen=True)
class Program:
    """A NumPy function and its inputs.

    The function may be called on the same arguments any number of times: its state never drifts
    into NaN or subnormal numbers, which would change what is being timed.
    """

    function: Callable[..., Any]
    kind: Kind
    make_arguments: Callable[[int], Arguments]
    small: int
    large: int
    state_count: int = 0
    """How many leading arguments the function updates in place."""

    @property
    def name(self) -> str:
        return self.function.__name__

    def arguments(self, size: str) -> Arguments:
        """Return fresh arguments, with the same values every time."""
        return self.make_arguments({"small": self.small, "large": self.large}[size])
