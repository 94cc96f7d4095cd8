"""Real values with Python's operators, so that a formula reads as one.

Each operator appends exactly one instruction, with no fast-math or no-wrap flag.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass

from anabranch.codegen.llvm.builder import Builder, vector_type

# float16 is held as its bits, because LLVM's `half` needs library calls on some CPUs.
ELEMENT = {
    "bool": "i1",
    **{f"{sign}int{bits}": f"i{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "float16": "i16",
    "float32": "float",
    "float64": "double",
}
BITS = {dtype: int(re.sub(r"\D", "", dtype) or 1) for dtype in ELEMENT}

_PACKING = {"float16": "<e", "float32": "<f", "float64": "<d"}
_LITERAL = re.compile(r"(?:splat \(\w+ )?(?:bitcast \(i\d+ )?(-?\d+)(?: to \w+\))?\)?")


def literal(dtype: str, lanes: int, bits: int) -> str:
    """The operand with these bits in every lane. Decimal text could not spell a NaN's payload."""
    element = ELEMENT[dtype]
    text = str(bits) if element[0] == "i" else f"bitcast (i{BITS[dtype]} {bits} to {element})"
    return text if lanes == 1 else f"splat ({element} {text})"


def literal_bits(operand: str) -> int | None:
    """The inverse of `literal`; None for an operand that is computed."""
    match = _LITERAL.fullmatch(operand)
    return int(match[1]) if match else None


@dataclass(frozen=True, slots=True, eq=False)
class Term:
    b: Builder
    dtype: str
    lanes: int
    operand: str

    def __str__(self) -> str:
        return f"{self.type} {self.operand}"

    def __bool__(self) -> bool:
        raise TypeError("a term has no value until the kernel runs; use select")

    @property
    def type(self) -> str:
        return vector_type(ELEMENT[self.dtype], self.lanes)

    @property
    def width(self) -> int:
        return BITS[self.dtype]

    @property
    def is_float(self) -> bool:
        return self.dtype[0] == "f"

    @property
    def is_signed(self) -> bool:
        return self.dtype[0] == "i"

    @property
    def has_fma(self) -> bool:
        return "fma" in self.b.features or "neon" in self.b.features

    def known(self) -> float | None:
        """The number in every lane, if this is a literal."""
        bits = literal_bits(self.operand)
        if bits is None:
            return None
        data = (bits % (1 << self.width)).to_bytes((self.width + 7) // 8, "little")
        if self.is_float:
            return float(struct.unpack(_PACKING[self.dtype], data)[0])
        return int.from_bytes(data, "little", signed=self.is_signed)

    def like(self, number: Term | float) -> Term:
        """A Python number as a literal of this dtype. Terms pass through."""
        if isinstance(number, Term):
            return number
        if self.is_float:
            bits = int.from_bytes(struct.pack(_PACKING[self.dtype], number), "little")
        else:
            bits = int(number) % (1 << self.width)
        return Term(self.b, self.dtype, self.lanes, literal(self.dtype, self.lanes, bits))

    def derive(self, instruction: str, dtype: str | None = None) -> Term:
        return Term(self.b, dtype or self.dtype, self.lanes, self.b.emit(instruction))

    def convert(self, opcode: str, dtype: str) -> Term:
        """Apply one of LLVM's conversions, unless the register type is already right."""
        if ELEMENT[dtype] == ELEMENT[self.dtype]:
            return Term(self.b, dtype, self.lanes, self.operand)
        return self.derive(f"{opcode} {self} to {vector_type(ELEMENT[dtype], self.lanes)}", dtype)

    def view(self, dtype: str) -> Term:
        return self.convert("bitcast", dtype)

    def bits(self) -> Term:
        return self.view(f"uint{self.width}")

    def resize(self, dtype: str) -> Term:
        """Convert between integer dtypes, or between float32 and float64."""
        if BITS[dtype] < self.width:
            return self.convert("fptrunc" if self.is_float else "trunc", dtype)
        return self.convert(self._choose("fpext", "sext", "zext"), dtype)

    def intrinsic(self, name: str, *others: Term) -> Term:
        """Call an LLVM intrinsic whose operands and result all have this type."""
        function = f"{self.type} @llvm.{name}.{self.suffix}"
        self.b.declare(f"declare {function}({', '.join([self.type] * (1 + len(others)))})")
        return self.derive(f"call {function}({', '.join(map(str, (self, *others)))})")

    @property
    def suffix(self) -> str:
        """How LLVM spells this type in the name of an intrinsic."""
        element = ELEMENT[self.dtype]
        scalar = element if element[0] == "i" else f"f{self.width}"
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"

    def binary(self, opcode: str, other: Term | float, dtype: str | None = None) -> Term:
        return self.derive(f"{opcode} {self}, {self.like(other).operand}", dtype)

    def _choose(self, floating: str, signed: str, unsigned: str) -> str:
        return floating if self.is_float else signed if self.is_signed else unsigned

    def __add__(self, other: Term | float) -> Term:
        return self.binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.binary("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Term | float) -> Term:
        return self.binary("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.binary("fdiv", other)

    def __radd__(self, other: float) -> Term:
        return self + other

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __rmul__(self, other: float) -> Term:
        return self * other

    def __rtruediv__(self, other: float) -> Term:
        return self.like(other) / self

    def __neg__(self) -> Term:
        return self.derive(f"fneg {self}") if self.is_float else 0 - self

    def __abs__(self) -> Term:
        if self.is_float:
            return self.intrinsic("fabs")
        return select(self < 0, -self, self) if self.is_signed else self

    def __and__(self, other: Term | int) -> Term:
        return self.binary("and", other)

    def __or__(self, other: Term | int) -> Term:
        return self.binary("or", other)

    def __xor__(self, other: Term | int) -> Term:
        return self.binary("xor", other)

    def __invert__(self) -> Term:
        return self ^ -1

    def __lshift__(self, other: Term | int) -> Term:
        return self.binary("shl", other)

    def __rshift__(self, other: Term | int) -> Term:
        return self.binary("ashr" if self.is_signed else "lshr", other)

    def _order(self, relation: str, other: Term | float) -> Term:
        return self.binary(self._choose("fcmp o", "icmp s", "icmp u") + relation, other, "bool")

    def __lt__(self, other: Term | float) -> Term:
        return self._order("lt", other)

    def __le__(self, other: Term | float) -> Term:
        return self._order("le", other)

    def __gt__(self, other: Term | float) -> Term:
        return self._order("gt", other)

    def __ge__(self, other: Term | float) -> Term:
        return self._order("ge", other)

    def equals(self, other: Term | float) -> Term:
        return self.binary("fcmp oeq" if self.is_float else "icmp eq", other, "bool")

    def differs(self, other: Term | float) -> Term:
        return self.binary("fcmp une" if self.is_float else "icmp ne", other, "bool")

    def is_nan(self) -> Term:
        return self.binary("fcmp uno", 0, "bool")

    def sign_bit(self) -> Term:
        return self.view(f"int{self.width}") < 0

    def copysign(self, other: Term) -> Term:
        return self.intrinsic("copysign", other)

    def sqrt(self) -> Term:
        return self.intrinsic("sqrt")

    def at_most(self, limit: Term | float) -> Term:
        """The lesser of the two, in one instruction: self wins if they tie or either is NaN."""
        return select(self > limit, limit, self)

    def at_least(self, limit: Term | float) -> Term:
        """The greater of the two, in one instruction: self wins if they tie or either is NaN."""
        return select(self < limit, limit, self)

    def lane_mask(self) -> str:
        """A bool term as an integer operand of `lanes` bits."""
        return self.operand if self.lanes == 1 else self.b.emit(f"bitcast {self} to i{self.lanes}")

    def any_lane(self) -> str:
        return self.b.emit(f"icmp ne i{self.lanes} {self.lane_mask()}, 0")


def select(condition: Term, if_true: Term | float, if_false: Term | float) -> Term:
    model = if_true if isinstance(if_true, Term) else if_false
    assert isinstance(model, Term), "one side must give the dtype"
    return model.derive(f"select {condition}, {model.like(if_true)}, {model.like(if_false)}")


def multiply_add(x: Term, y: Term | float, z: Term | float) -> Term:
    """x * y + z, rounded once where the CPU can and twice where it cannot."""
    return x.intrinsic("fma", x.like(y), x.like(z)) if x.has_fma else x * y + z


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """Evaluate from the constant term up. Long ones run as two chains, to halve the latency."""
    if len(coefficients) <= 6:
        return _horner(x, coefficients)
    square = x * x
    return multiply_add(_horner(square, coefficients[1::2]), x, _horner(square, coefficients[::2]))


def _horner(x: Term, coefficients: Sequence[float]) -> Term:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total
