"""Compiles elementwise ops into plain loops over arrays, many to a module."""

import ctypes
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from anabranch.codegen import native
from anabranch.codegen.llvm import elementwise, machine, values
from anabranch.codegen.llvm.builder import Builder

DTYPES = tuple(values.ITEMSIZE)
WIDEST = 64


class Op(NamedTuple):
    name: str
    inputs: tuple[str, ...]
    output: str
    literal: float | None = None
    """Stands in for the last input, as a constant."""


def host():
    return native.target()


def oldest():
    """On x86-64, a CPU with only SSE2: no FMA, no F16C and no rounding instructions."""
    if "sse2" not in host().features:
        return host()
    return replace(host(), cpu="x86-64", features=frozenset({"sse", "sse2"}), missing=frozenset())


@cache
def _linker():
    return machine.Linker(host())


def compile_cases(cases, write, target):
    """Gives `bind(case, count, *arrays)`, whose result runs that case on those arrays.

    `write(b, case, count, pointers)` emits each case's body.
    """
    b = Builder(target.features)
    arms = " ".join(f"i64 {index}, label %case{index}" for index in range(len(cases)))
    b.do(f"switch i64 %case, label %done [{arms}]")
    pointers = [f"%p{i}" for i in range(4)]
    parameters = ", ".join(["i64 %count", *(f"ptr {pointer}" for pointer in pointers)])
    for index, case in enumerate(cases):
        body = Builder(target.features)
        write(body, case, "%count", pointers)
        body.do("ret void")
        b.define(f"internal void @body{index}({parameters}) nounwind", body)
        b.start(f"case{index}")
        b.do(f"call void @body{index}({parameters})")
        b.do("br label %done")
    b.start("done")
    b.do("ret void")
    code = machine.compile_object(b.module(f"void @run(i64 %case, {parameters})"), target)
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, *[ctypes.c_void_p] * 4)
    library = _linker().link(code, "run")
    function = prototype(library.address)
    function.library = library

    def bind(case, count, *arrays):
        addresses = [array.ctypes.data_as(ctypes.c_void_p) for array in arrays]
        return partial(function, cases.index(case), count, *addresses, *[None] * (4 - len(arrays)))

    return bind


def _write_loop(b, case, count, pointers):
    op, lanes = case
    with b.loop("0", count, lanes) as index:

        def place(pointer, dtype):
            size = values.ITEMSIZE[dtype]
            return b.emit(f"getelementptr [{size} x i8], ptr {pointer}, i64 {index}"), size

        loaded = op.inputs if op.literal is None else op.inputs[:-1]
        arguments = [
            values.load(b, dtype, lanes, *place(pointer, dtype))
            for pointer, dtype in zip(pointers[1:], loaded, strict=False)
        ]
        if op.literal is not None:
            data = np.array(op.literal, op.inputs[-1]).tobytes()
            arguments.append(values.constant(b, op.inputs[-1], lanes, data))
        result = elementwise.emit(b, op.name, arguments, op.output)
        values.store(b, result, *place(pointers[0], op.output))


class Kernels:
    """Each op at each lane count. Calling one checks that the lane counts agree."""

    def __init__(self, ops, lane_counts, target):
        self.lane_counts = lane_counts
        cases = [(op, lanes) for op in ops for lanes in lane_counts]
        self.bind = compile_cases(cases, _write_loop, target)

    def __call__(self, op, *arrays):
        count = len(arrays[0])
        padded = [np.resize(array, -(-count // WIDEST) * WIDEST) for array in arrays]
        results = [np.empty(len(padded[0]), op.output) for _ in self.lane_counts]
        for lanes, result in zip(self.lane_counts, results, strict=True):
            self.bind((op, lanes), len(result), result, *padded)()
        for result in results[1:]:
            check(same(result, results[0]), f"lanes of {op}", padded, result, results[0])
        return results[0][:count]


def same(got, expected):
    """Equal bit for bit, except that any NaN equals any other."""
    if got.dtype.kind == "c":
        return same(got.real, expected.real) & same(got.imag, expected.imag)
    if got.dtype.kind != "f":
        return got == expected
    equal = (got == expected) & (np.signbit(got) == np.signbit(expected))
    return equal | (np.isnan(got) & np.isnan(expected))


def check(good, what, arguments, got, expected):
    wrong = np.flatnonzero(~good)
    lines = [f"{[a[i].item() for a in arguments]}: {got[i]}, not {expected[i]}" for i in wrong[:4]]
    assert not lines, f"{what} is wrong {len(wrong)} times: " + "; ".join(lines)


def ulps(got, exact):
    """The error in units of the last place of `got`'s dtype. A wrong special value is infinite."""
    limits = np.finfo(got.dtype)
    rounded = exact.astype(got.dtype)
    exponent = np.frexp(np.maximum(abs(exact), limits.tiny))[1]
    error = abs(got - exact) / np.ldexp(exact.dtype.type(limits.eps), exponent - 1)
    special = ~np.isfinite(rounded) | ~np.isfinite(got) | ((rounded == 0) & (got == 0))
    return np.where(special, np.where(same(got, rounded), 0, np.inf), error)


@cache
def edge_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        numbers = [0, 1, 2, 3, 7, 8, 10, 15, 16, 31, 32, 33, 63, 64, 65, 100, 2049, 2**24 + 1]
        numbers += [2**53 + 1, 2**63, 2**63 + 2**39 + 1, limits.max - 1, limits.max, limits.max + 1]
        signed = {*numbers, *(-number for number in numbers)}
        return np.array(sorted(n for n in signed if limits.min <= n <= limits.max), dtype)
    limits = np.finfo(dtype)
    numbers = [0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 3, limits.max, np.inf, np.nan]
    if dtype.kind == "f":
        numbers += [limits.eps, 0.1, 1 - limits.epsneg, 1 + limits.eps, 1.5, 2, 2.5, np.pi, 10, 89]
        numbers += [127.5, 256, 710, 65504, 65520, 2.0**-25, 2.0**31, 2.0**32, 2.0**63, 2.0**64]
    reals = np.array(numbers, "float64").astype(limits.dtype)
    reals = np.concatenate([reals, -reals])
    if dtype.kind == "f":
        return reals
    return np.stack(np.meshgrid(reals, reals), axis=-1).ravel().view(dtype)


def random_bits(dtype, count, random):
    if dtype == "bool":
        return random.random(count) < 0.5
    return np.frombuffer(random.bytes(count * values.ITEMSIZE[dtype]), dtype).copy()


def samples(dtypes, count=600):
    """Every combination of edge values, then random bits, then numbers of everyday size."""
    random = np.random.default_rng(0)
    grids = np.meshgrid(*map(edge_values, dtypes))
    keep = slice(None, None, grids[0].size // 20_000 * 2 + 1)
    arrays = []
    for dtype, grid in zip(dtypes, grids, strict=True):
        real, imag = random.standard_normal((2, count)) * 4.0 ** random.integers(-2, 4, count)
        kind = np.dtype(dtype).kind
        everyday = real + 1j * imag if kind == "c" else real if kind == "f" else real.astype(int)
        bits = random_bits(dtype, count, random)
        if kind in "fc":
            # C's fmax and pow treat signalling NaNs apart, and NumPy only sometimes calls them.
            parts = bits.view(bits.real.dtype)
            parts[np.isnan(parts)] = np.nan
        arrays.append(np.concatenate([grid.ravel()[keep], bits, everyday.astype(dtype)]))
    return arrays
