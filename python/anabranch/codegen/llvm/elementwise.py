"""Emits one elementwise op, named and typed as a NumPy ufunc loop, at any number of lanes.

A lane's result depends on neither the lane count nor the other lanes (a NaN's bits aside), and no
op traps or hangs. docs/jit/accuracy.md says how close each op is to NumPy.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cache, reduce

import numpy as np

from anabranch.codegen.llvm import complexes, floats, integers
from anabranch.codegen.llvm.builder import Builder, Value
from anabranch.codegen.llvm.casts import cast
from anabranch.codegen.llvm.terms import Term, select
from anabranch.codegen.llvm.values import COMPLEX_PART, ITEMSIZE, join, part_dtypes, split

SCIPY_SPECIAL = ("erf", "erfc", "ndtr", "expit")
_LOGICAL: dict[str, Callable[..., Term]] = {
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "logical_not": operator.invert,
}


@cache
def supports(name: str, inputs: tuple[str, ...], output: str) -> bool:
    if not inputs or any(dtype not in ITEMSIZE for dtype in (*inputs, output)):
        return False
    if name == "cast":
        return len(inputs) == 1
    if name in ("copy", "byteswap"):
        return inputs == (output,)
    if name == "where":
        return inputs == ("bool", output, output)
    if name in SCIPY_SPECIAL:
        return inputs == (output,) and output in ("float32", "float64")
    if inputs[0] in COMPLEX_PART:
        known = name in complexes.FUNCTIONS
    else:
        known = name in (floats if inputs[0].startswith("float") else integers).FUNCTIONS
    return (known or name in _LOGICAL) and (*inputs, output) in _numpy_loops(name)


def emit(b: Builder, name: str, arguments: Sequence[Value], output: str) -> Value:
    """Append the op, which `supports` must accept. It may leave `b` in a new basic block."""
    inputs = tuple(argument.dtype for argument in arguments)
    assert supports(name, inputs, output), f"no kernel for {name}{inputs} -> {output}"
    assert len({argument.lanes for argument in arguments}) == 1
    operands = [split(b, argument) for argument in arguments]
    result = _apply(name, operands, output)
    return join(output, [result] if isinstance(result, Term) else result)


@cache
def _numpy_loops(name: str) -> frozenset[tuple[str, ...]]:
    # np.clip is a wrapper; its ufunc has one loop per dtype.
    if name == "clip":
        return frozenset((dtype,) * 4 for dtype in ITEMSIZE)
    loops = (loop.replace("->", "") for loop in getattr(np, name).types)
    return frozenset(tuple(_dtype_name(code) for code in loop) for loop in loops)


@cache
def _dtype_name(code: str) -> str:
    return np.dtype(code).name


def _apply(name: str, operands: list[tuple[Term, ...]], output: str) -> Term | Sequence[Term]:
    first = operands[0]
    if name == "copy":
        return first
    if name == "cast":
        return _cast(first, output)
    if name == "byteswap":
        return [x.bits().intrinsic("bswap").view(x.dtype) if x.width > 8 else x for x in first]
    if name == "where":
        return [select(first[0], x, y) for x, y in zip(operands[1], operands[2], strict=True)]
    if name in _LOGICAL:
        return _LOGICAL[name](*map(_is_nonzero, operands))
    if len(first) == 2:
        return complexes.FUNCTIONS[name](*(complexes.Complex(*parts) for parts in operands))
    reals = [parts[0] for parts in operands]
    if reals[0].dtype == "float16":
        return floats.half(name, *reals)
    if reals[0].is_float:
        return floats.FUNCTIONS[name](*reals)
    if reals[0].dtype != reals[-1].dtype:
        return integers.compare_mixed(name, *reals)
    return integers.FUNCTIONS[name](*reals)


def _is_nonzero(parts: Sequence[Term]) -> Term:
    return reduce(operator.or_, (cast(part, "bool") for part in parts))


def _cast(parts: Sequence[Term], output: str) -> list[Term]:
    if output == "bool":
        return [_is_nonzero(parts)]
    dtypes = part_dtypes(output)
    converted = [cast(part, dtype) for part, dtype in zip(parts, dtypes, strict=False)]
    return converted if len(converted) == len(dtypes) else [converted[0], converted[0].like(0)]
