"""Conversions between real dtypes, as `ndarray.astype` does them."""

from anabranch.codegen.llvm.builder import vector_type
from anabranch.codegen.llvm.terms import BITS, Term, select


def cast(x: Term, dtype: str) -> Term:
    if x.dtype == dtype:
        return x
    if x.dtype == "float16":
        # NumPy has no vector loop here, and its scalar one reaches uint32 through int64.
        return cast(cast(_widen_half(x), "int64" if dtype == "uint32" else "float32"), dtype)
    if dtype == "bool":
        return x.differs(0)
    if dtype == "float16":
        # An integer that float32 would round is beyond float16's range anyway.
        return _narrow_to_half(_round_to_odd(x) if x.dtype == "float64" else cast(x, "float32"))
    if x.is_float == dtype.startswith("float"):
        return x.resize(dtype)
    if x.is_float:
        return _to_integer(x, dtype)
    return x.convert("sitofp" if x.is_signed else "uitofp", dtype)


def _to_integer(x: Term, dtype: str) -> Term:
    """C leaves values out of range undefined, so NumPy gives what the CPU's instructions give."""
    if BITS[dtype] < 32:
        return _to_integer(x, "int32").resize(dtype)
    if "sse2" not in x.b.features:
        return _saturate(x, dtype)
    limit = 1 << (BITS[dtype] - 1)
    if dtype.startswith("int"):
        # fptosi is poison out of range, but select does not pass on the side it rejects.
        return select(abs(x) < limit, x.convert("fptosi", dtype), -limit)
    high = x >= limit
    signed = _to_integer(select(high, x - limit, x), dtype.removeprefix("u")).view(dtype)
    return select(high, signed ^ limit, signed)


def _saturate(x: Term, dtype: str) -> Term:
    result = Term(x.b, dtype, x.lanes, "poison")
    opcode = "fptosi" if result.is_signed else "fptoui"
    function = f"{result.type} @llvm.{opcode}.sat.{result.suffix}.{x.suffix}"
    x.b.declare(f"declare {function}({x.type})")
    return result.derive(f"call {function}({x})")


def _converts_half(x: Term) -> bool:
    return "f16c" in x.b.features or "neon" in x.b.features


def _widen_half(x: Term) -> Term:
    if (number := x.known()) is not None:
        return Term(x.b, "float32", x.lanes, "poison").like(number)
    if _converts_half(x):
        half = vector_type("half", x.lanes)
        operand = x.b.emit(f"bitcast {x} to {half}")
        return x.derive(f"fpext {half} {operand} to {vector_type('float', x.lanes)}", "float32")
    bits = x.bits().resize("uint32")
    magnitude = bits & 0x7FFF
    shifted = magnitude << 13
    normal = select(magnitude >= 0x7C00, shifted | 0x7F800000, shifted + (112 << 23))
    subnormal = (magnitude.convert("sitofp", "float32") * 2.0**-24).bits()
    return (select(magnitude < 0x400, subnormal, normal) | ((bits & 0x8000) << 16)).view("float32")


def _narrow_to_half(x: Term) -> Term:
    if _converts_half(x):
        half = vector_type("half", x.lanes)
        operand = x.b.emit(f"fptrunc {x} to {half}")
        return x.derive(f"bitcast {half} {operand} to {vector_type('i16', x.lanes)}", "float16")
    size = abs(x)
    bits = size.bits()
    # Adding just under half a unit, plus the last kept bit, rounds to nearest even.
    normal = (bits + (0xFFF - (112 << 23)) + ((bits >> 13) & 1)) >> 13
    # Floats next to 0.5 are spaced as float16's subnormals are, so the adder does the rounding.
    subnormal = (size + 0.5).bits() & 0x7FF
    number = select(size >= 65520, 0x7C00, select(size < 2.0**-14, subnormal, normal))
    magnitude = select(x.is_nan(), ((bits >> 13) & 0x3FF) | 0x7E00, number)
    return (magnitude | ((x.bits() >> 16) & 0x8000)).resize("uint16").view("float16")


def _round_to_odd(x: Term) -> Term:
    """float64 to float32 with a sticky last bit, so that rounding again is as rounding once."""
    dropped = (1 << 29) - 1
    bits = x.bits()
    sticky = (bits | ((bits & dropped) + dropped)) & ~dropped
    return sticky.view("float64").resize("float32")
