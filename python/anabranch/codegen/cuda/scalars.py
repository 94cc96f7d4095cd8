"""One elementwise op, named and typed as a NumPy ufunc loop, as a C expression.

Arguments must be names, since they may be repeated. The functions called are in `prelude/`.
"""

from collections.abc import Sequence

import numpy as np

from anabranch.codegen.llvm import elementwise, values

ITEMSIZE = values.ITEMSIZE | {"bfloat16": 2}
_NARROW = ("float16", "bfloat16")
_LONGEST_PRODUCT = 32

_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_LOGICAL = {
    "logical_and": "{0} && {1}",
    "logical_or": "{0} || {1}",
    "logical_xor": "{0} != {1}",
    "logical_not": "!{0}",
}
_REALS = {name: f"{{0}} {sign} {{1}}" for name, sign in _COMPARISONS.items()}

# What a table lacks is the function of that name in the prelude's namespace for the kind of dtype.
_INTEGERS = _REALS | {
    **dict.fromkeys(("positive", "conjugate", "floor", "ceil", "trunc"), "{0}"),
    **dict.fromkeys(("maximum", "fmax"), "most({0}, {1})"),
    **dict.fromkeys(("minimum", "fmin"), "least({0}, {1})"),
    **dict.fromkeys(("isnan", "isinf"), "false"),
    "isfinite": "true",
    "sign": "({0} > 0) - ({0} < 0)",
    "square": "integers::multiply({0}, {0})",
    "clip": "least(most({0}, {1}), {2})",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "invert": "~{0}",
    "bitwise_count": "__popcll(integers::absolute({0}))",
}
_BOOLS = _INTEGERS | {
    "add": "{0} || {1}",
    "multiply": "{0} && {1}",
    "absolute": "{0}",
    "invert": "!{0}",
}
_UNARY_IN_C = """floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan
    sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh erf erfc"""
_FLOATS = _REALS | {
    **{name: name.replace("arc", "a") + "({0})" for name in _UNARY_IN_C.split()},
    **{name: name + "({0}, {1})" for name in ("fmod", "copysign", "nextafter", "hypot")},
    **dict.fromkeys(("positive", "conjugate"), "{0}"),
    **dict.fromkeys(("absolute", "fabs"), "fabs({0})"),
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "square": "{0} * {0}",
    "reciprocal": "1 / {0}",
    "isnan": "{0} != {0}",
    "arctan2": "atan2({0}, {1})",
    "ndtr": "normcdf({0})",
    "deg2rad": "floats::radians({0})",
    "rad2deg": "floats::degrees({0})",
    "ldexp": "floats::scale({0}, {1})",
    "float_power": "floats::power({0}, {1})",
}
_ON_NARROW_BITS = {
    **dict.fromkeys(("positive", "conjugate"), "{0}.bits"),
    **dict.fromkeys(("absolute", "fabs"), "{0}.bits & 0x7FFF"),
    "negative": "{0}.bits ^ 0x8000",
    "copysign": "({0}.bits & 0x7FFF) | ({1}.bits & 0x8000)",
    "nextafter": "floats::nextafter_narrow({0}, {1}).bits",
}
_COMPLEXES = {
    "positive": "{0}",
    "square": "complexes::multiply({0}, {0})",
    "not_equal": "!complexes::equal({0}, {1})",
    "less": "complexes::greater({1}, {0})",
    "less_equal": "complexes::greater_equal({1}, {0})",
}


def supports(name: str, inputs: tuple[str, ...], output: str) -> bool:
    """Whatever the CPU has, and bfloat16 wherever that has float16."""
    *plain, result = ("float16" if it == "bfloat16" else it for it in (*inputs, output))
    mixes = name != "cast" and {*_NARROW} <= {*inputs, output}
    return not mixes and elementwise.supports(name, tuple(plain), result)


def c_type(dtype: str) -> str:
    return "boolean" if dtype == "bool" else dtype


def literal(dtype: str, data: bytes) -> str:
    words = (int.from_bytes(data[at : at + 8], "little") for at in range(0, len(data), 8))
    return f"from_words<{c_type(dtype)}>({', '.join(f'{word:#x}ll' for word in words)})"


def apply(
    name: str,
    arguments: Sequence[str],
    inputs: Sequence[str],
    output: str,
    last: bytes | None = None,
) -> str:
    """The op, which `supports` must accept. `last` is its last argument, if that is known."""
    dtype = inputs[0]
    if name == "copy":
        return arguments[0]
    if name == "cast":
        return cast(arguments[0], dtype, output)
    if name == "byteswap":
        return f"byteswap({arguments[0]})"
    if name == "where":
        return "({} ? {} : {})".format(*arguments)
    if name in _LOGICAL:
        text = _LOGICAL[name].format(*(cast(it, dtype, "truth") for it in arguments))
    elif dtype in values.COMPLEX_PART:
        text = _look_up(_COMPLEXES, "complexes", name, arguments)
    elif dtype in _NARROW:
        return _narrow(name, arguments, inputs, output, last)
    elif dtype.startswith("float"):
        text = _float(name, arguments, dtype, last)
    else:
        text = _integer(name, arguments, inputs)
    return f"{c_type(output)}({text})"


def cast(value: str, source: str, target: str) -> str:
    """As `ndarray.astype`. The target "truth" is C's bool."""
    if source == target:
        return value
    if source in values.COMPLEX_PART:
        part = values.COMPLEX_PART[source]
        real, imag = f"{value}.real", f"{value}.imag"
        if target in ("bool", "truth"):
            return f"({cast(real, part, target)} || {cast(imag, part, target)})"
        if to := values.COMPLEX_PART.get(target):
            return f"{target}{{{cast(real, part, to)}, {cast(imag, part, to)}}}"
        return cast(real, part, target)
    if to := values.COMPLEX_PART.get(target):
        return f"{target}{{{cast(value, source, to)}, 0}}"
    if source in _NARROW:
        # NumPy has no vector loop here, and its scalar one reaches uint32 through int64.
        through = "int64" if target == "uint32" else "float32"
        return cast(cast(f"widen({value})", "float32", through), through, target)
    if target in ("bool", "truth"):
        return f"({value} != 0)"
    if source == "bool":
        return cast(f"int32({value} != 0)", "int32", target)
    if target in _NARROW:
        # ml_dtypes rounds twice. An integer that float32 would round is beyond float16's range.
        direct = (source, target) == ("float64", "float16")
        return f"to_{target}({value if direct else cast(value, source, 'float32')})"
    if source.startswith("float") and not target.startswith("float"):
        signed = "int64" if ITEMSIZE[target] == 8 else "int32"
        value = f"to_{'unsigned' if target == f'u{signed}' else 'signed'}<{signed}>({value})"
    return f"{target}({value})"


def _look_up(table: dict[str, str], namespace: str, name: str, arguments: Sequence[str]) -> str:
    if name in table:
        return table[name].format(*arguments)
    return f"{namespace}::{name}({', '.join(arguments)})"


def _integer(name: str, arguments: Sequence[str], inputs: Sequence[str]) -> str:
    dtype = inputs[0]
    if dtype == "bool":
        return _BOOLS[name].format(*(cast(it, dtype, "truth") for it in arguments))
    if dtype != inputs[-1]:
        return f"integers::compare({', '.join(arguments)}) {_COMPARISONS[name]} 0"
    if name == "reciprocal":
        through = "int64" if dtype == "uint32" else dtype
        return cast(f"1 / float64({arguments[0]})", "float64", through)
    return _look_up(_INTEGERS, "integers", name, arguments)


def _float(name: str, arguments: Sequence[str], dtype: str, last: bytes | None) -> str:
    if name in ("power", "float_power") and last is not None:
        halves = 2 * float(np.frombuffer(last, dtype)[0])
        # These round three times at most, and overflow only where the result does.
        if halves in (-2, -1, 0, 1, 2, 3, 4, 5, 6, 8):
            return f"floats::power_by_product<{int(halves)}>({arguments[0]})"
        if dtype == "float32" and abs(halves) <= 2 * _LONGEST_PRODUCT and halves.is_integer():
            return f"floats::power_by_product<{int(halves)}>(float64({arguments[0]}))"
    return _look_up(_FLOATS, "floats", name, arguments)


def _narrow(
    name: str, arguments: Sequence[str], inputs: Sequence[str], output: str, last: bytes | None
) -> str:
    """Computes in float32 and rounds the result, as NumPy does after every op."""
    dtype = inputs[0]
    if name == "signbit":
        return f"boolean({arguments[0]}.bits >> 15)"
    if name in _ON_NARROW_BITS:
        bits = _ON_NARROW_BITS[name].format(*arguments)
        # Between zeros of unlike sign, float16's `nextafter` gives the first before NumPy 2.5.
        is_old = dtype == "float16" and np.lib.NumpyVersion(np.__version__) < "2.5.0"
        if name == "nextafter" and is_old:
            bits = "widen({0}) == widen({1}) ? {0}.bits : ".format(*arguments) + bits
        return f"{dtype}{{uint16({bits})}}"
    typed = zip(arguments, inputs, strict=True)
    wide = [f"widen({value})" if it == dtype else value for value, it in typed]
    if name in ("maximum", "minimum") and dtype == "float16":
        wide.reverse()  # Of two zeros, NumPy's float16 loops keep the first, its others the second.
    if last is not None and dtype == "float16":
        last = np.frombuffer(last, dtype).astype("float32").tobytes()
    text = _float(name, wide, "float32", last and last.rjust(4, b"\0"))
    if name == "sign" and dtype == "bfloat16":
        text = f"copysign({text}, {wide[0]})"  # Unlike NumPy, ml_dtypes keeps the sign of a zero.
    return f"to_{dtype}(float32({text}))" if output == dtype else f"boolean({text})"
