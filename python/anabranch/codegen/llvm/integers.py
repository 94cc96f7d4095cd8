"""NumPy's ufuncs on integers and bools. Nothing here traps or yields poison."""

import operator
from collections.abc import Callable

from anabranch.codegen.llvm.casts import cast
from anabranch.codegen.llvm.terms import Term, select

COMPARISONS: dict[str, Callable[..., Term]] = {
    "equal": Term.equals,
    "not_equal": Term.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}


def compare_mixed(name: str, x: Term, y: Term) -> Term:
    """Compare an int64 with a uint64, in either order, by their true values."""
    compare = COMPARISONS[name]
    negative = (x if x.is_signed else y) < 0
    if_negative = compare(x.like(y.is_signed).bits(), y.like(x.is_signed).bits())
    return select(negative, if_negative, compare(x.bits(), y.bits()))


def repeated_product(x: Term, count: int) -> Term:
    """x to a known positive power, by squaring."""
    result = x
    for bit in f"{count:b}"[1:]:
        result = result * result
        if bit == "1":
            result = result * x
    return result


def _divide(x: Term, y: Term) -> tuple[Term, Term]:
    """C's quotient and remainder. Both are 0 for a zero divisor; the least value over -1 wraps."""
    zero = y.equals(0)
    divisor = select(zero | y.equals(-1) if x.is_signed else zero, 1, y)
    if x.width < 64 and x.lanes > 1 and y.known() is None:
        # CPUs divide floats by the vector, and a wide enough float truncates to the exact quotient.
        real = "float64" if x.width == 32 else "float32"
        ratio = cast(x, real) / cast(divisor, real)
        quotient = ratio.convert("fptosi" if x.is_signed else "fptoui", x.dtype)
    else:
        quotient = x.binary("sdiv" if x.is_signed else "udiv", divisor)
    remainder = x - quotient * divisor
    if x.is_signed:
        quotient = select(y.equals(-1), -x, quotient)
    return select(zero, 0, quotient), remainder


def _floor_divmod(x: Term, y: Term) -> tuple[Term, Term]:
    divisor = int(y.known() or 0)
    if divisor > 0 and divisor.bit_count() == 1:
        return x >> (divisor.bit_length() - 1), x & (divisor - 1)
    quotient, remainder = _divide(x, y)
    if not x.is_signed:
        return quotient, remainder
    overshot = remainder.differs(0) & ((remainder ^ y) < 0)
    return select(overshot, quotient - 1, quotient), select(overshot, remainder + y, remainder)


def _repeat_until_zero(state: list[Term], step: Callable[..., list[Term]]) -> list[Term]:
    """Apply `step` until the last term is zero in all lanes. It must leave such lanes' results."""
    b = state[0].b
    again, done, before = b.fresh("again"), b.fresh("done"), b.block
    names = [b.fresh("%carried") for _ in state]
    latch = b.fresh("latch")
    b.do(f"br label %{again}")
    b.start(again)
    current = [
        term.derive(f"phi {term.type} [{term.operand}, %{before}], [{name}, %{latch}]")
        for term, name in zip(state, names, strict=True)
    ]
    following = step(*current)
    b.do(f"br label %{latch}")
    b.start(latch)
    for term, name in zip(following, names, strict=True):
        b.do(f"{name} = freeze {term}")  # Only a copy: the phi needed the name in advance.
    b.do(f"br i1 {following[-1].differs(0).any_lane()}, label %{again}, label %{done}")
    b.start(done)
    return following


def _power(x: Term, y: Term) -> Term:
    """A negative exponent, which NumPy rejects, is read as unsigned."""
    if (count := y.known()) is not None and count >= 0:
        return repeated_product(x, int(count)) if count else x.like(1)

    def step(result: Term, base: Term, exponent: Term) -> list[Term]:
        odd = (exponent & 1).differs(0)
        return [select(odd, result * base, result), base * base, exponent >> 1]

    return _repeat_until_zero([x.like(1), x, y.bits()], step)[0]


def _gcd(x: Term, y: Term) -> Term:
    def step(first: Term, second: Term) -> list[Term]:
        return [select(second.equals(0), first, second), _divide(first, second)[1]]

    return _repeat_until_zero([abs(x).bits(), abs(y).bits()], step)[0].view(x.dtype)


def _lcm(x: Term, y: Term) -> Term:
    # NumPy takes magnitudes after C's promotion, so they are unsigned even for the least value.
    return (_divide(abs(x).bits(), _gcd(x, y).bits())[0] * abs(y).bits()).view(x.dtype)


def _left_shift(x: Term, y: Term) -> Term:
    return select(y.bits() < x.width, x << y, 0)


def _right_shift(x: Term, y: Term) -> Term:
    if x.is_signed:
        return x >> y.bits().at_most(x.width - 1)
    return select(y < x.width, x >> y, 0)


def _sign(x: Term) -> Term:
    positive = (x > 0).resize(x.dtype)
    return positive - (x < 0).resize(x.dtype) if x.is_signed else positive


def _identity(x: Term) -> Term:
    return x


def _never(x: Term) -> Term:
    return Term(x.b, "bool", x.lanes, "zeroinitializer")


FUNCTIONS: dict[str, Callable[..., Term]] = {
    **COMPARISONS,
    **dict.fromkeys(("positive", "conjugate", "floor", "ceil", "trunc"), _identity),
    **dict.fromkeys(("maximum", "fmax"), Term.at_least),
    **dict.fromkeys(("minimum", "fmin"), Term.at_most),
    "add": lambda x, y: x | y if x.dtype == "bool" else x + y,
    "subtract": operator.sub,
    "multiply": lambda x, y: x & y if x.dtype == "bool" else x * y,
    "floor_divide": lambda x, y: _floor_divmod(x, y)[0],
    "remainder": lambda x, y: _floor_divmod(x, y)[1],
    "fmod": lambda x, y: _divide(x, y)[1],
    "power": _power,
    "gcd": _gcd,
    "lcm": _lcm,
    "negative": operator.neg,
    "absolute": abs,
    "sign": _sign,
    "square": lambda x: x * x,
    "reciprocal": lambda x: cast(
        1 / cast(x, "float64"), "int64" if x.dtype == "uint32" else x.dtype
    ).resize(x.dtype),
    "clip": lambda x, low, high: x.at_least(low).at_most(high),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "bitwise_count": lambda x: abs(x).intrinsic("ctpop").resize("uint8"),
    "left_shift": _left_shift,
    "right_shift": _right_shift,
    "isnan": _never,
    "isinf": _never,
    "isfinite": lambda x: ~_never(x),
}
