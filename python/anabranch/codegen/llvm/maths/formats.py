"""The layout and range of the two float formats."""

import math
from typing import NamedTuple

from anabranch.codegen.llvm.terms import Term


class Format(NamedTuple):
    fraction_bits: int
    bias: int

    @property
    def epsilon(self) -> float:
        return 2.0**-self.fraction_bits

    @property
    def tiny(self) -> float:
        """The least normal number."""
        return 2.0 ** (1 - self.bias)

    @property
    def log_largest(self) -> float:
        return (self.bias + 1) * math.log(2)

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, and leaves that in the low bits."""
        return 1.5 * 2.0**self.fraction_bits


FORMATS = {"float32": Format(23, 127), "float64": Format(52, 1023)}


def leading_half(x: Term) -> Term:
    """x cut to half its significant bits, so that the product of two such numbers is exact."""
    return (x.bits() & (-1 << (FORMATS[x.dtype].fraction_bits // 2 + 1))).view(x.dtype)
