"""Every supported op and signature against NumPy. test_accuracy.py has the tight error bounds."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

from anabranch.codegen.llvm import elementwise, values
from codegen.harness import (
    DTYPES,
    Kernels,
    Op,
    check,
    compile_cases,
    host,
    oldest,
    same,
    samples,
    ulps,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

UFUNCS = {f.__name__: f for f in vars(np).values() if isinstance(f, np.ufunc) and f.nout == 1}
INEXACT = {"power", "float_power", "hypot", "cbrt", "logaddexp", "logaddexp2", "arctan2"}
INEXACT |= {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p"}
INEXACT |= {f"{a}{f}{h}" for a in ("", "arc") for f in ("sin", "cos", "tan") for h in ("", "h")}
X86 = "sse2" in host().features


def supported_ops(dtype):
    ops = {Op(name, (dtype,), dtype) for name in ("copy", "byteswap")}
    ops |= {Op("where", ("bool", dtype, dtype), dtype), Op("clip", (dtype,) * 3, dtype)}
    ops |= {Op("cast", (dtype,), output) for output in DTYPES}
    for name, ufunc in UFUNCS.items():
        for loop in ufunc.types:
            *inputs, output = (np.dtype(code).name for code in loop.replace("->", ""))
            if inputs[0] == dtype:
                ops.add(Op(name, tuple(inputs), output))
    return sorted(op for op in ops if elementwise.supports(*op[:3]))


def reference(op, arguments):
    if op.name == "cast":
        return arguments[0].astype(op.output)
    others = {"copy": np.copy, "byteswap": np.ndarray.byteswap, "where": np.where, "clip": np.clip}
    return (others | UFUNCS)[op.name](*arguments)


def close(op, arguments, got):
    """Within a few units of NumPy's answer in the next wider dtype, with equal special values."""
    wider = {"float16": "f8", "float32": "f8", "float64": "g", "complex64": "D", "complex128": "G"}
    exact = reference(op, [argument.astype(wider[op.inputs[0]]) for argument in arguments])
    if op.name.startswith("logaddexp"):  # The sum can cancel, in NumPy too.
        near = abs(got - exact) <= 2 * np.finfo(got.dtype).eps
        return near | (ulps(got, exact) <= 2)
    if got.dtype.kind == "f":
        return ulps(got, exact) <= (1 if op.output == "float16" else 4)
    near = abs(got - exact) <= 3 * np.finfo(got.dtype).eps * abs(exact)
    near &= np.isfinite(exact) & (got.real != 0) & (got.imag != 0)
    return near | ((ulps(got.real, exact.real) <= 5) & (ulps(got.imag, exact.imag) <= 5))


def acceptable(op, arguments, got, expected, target):
    kind = np.dtype(op.inputs[0]).kind
    good = same(got, expected)
    if (op.name in INEXACT and kind in "fc") or (op.name == "sqrt" and kind == "c"):
        return good | close(op, arguments, got)
    if op.name in ("fmax", "fmin", "clip") or (op.name in ("maximum", "minimum") and not X86):
        # Which of two zeros NumPy picks depends on their place in the array, or on the strides.
        good |= got == expected
    if op.name == "cast" and kind in "fc" and op.output == "uint32":
        # NumPy's vector loop and its scalar tail disagree out here.
        real = arguments[0].real.astype("float64")
        good |= ~((real >= -(2.0**31)) & (real < 2.0**32))
    if kind == "c" and op.name in ("multiply", "square", "absolute") and target != host():
        # NumPy fuses these on the host. Without FMA they are the textbook formulas.
        x, y = arguments[0], arguments[-1]
        if op.name == "absolute":
            return good | close(op, arguments, got)
        real, imag = x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real
        return same(got.real, real) & same(got.imag, imag)
    return good


def compare(ops, lane_counts, target):
    kernels = Kernels(ops, lane_counts, target)
    inputs = {dtypes: samples(dtypes) for dtypes in {op.inputs for op in ops}}
    failures = []
    for op in ops:
        arguments = list(inputs[op.inputs])
        if op.literal is not None:
            arguments[-1] = np.full_like(arguments[-1], op.literal)
        try:
            got = kernels(op, *arguments)
            if op.name == "power" and op.output.startswith("int"):
                valid = arguments[1] >= 0  # NumPy raises for the rest, which only had to finish.
                arguments, got = [argument[valid] for argument in arguments], got[valid]
            expected = reference(op, arguments)
            assert got.dtype == expected.dtype
            check(acceptable(op, arguments, got, expected, target), op, arguments, got, expected)
        except AssertionError as error:
            failures.append(str(error).splitlines()[0])
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_op_matches_numpy(dtype):
    compare(supported_ops(dtype), (1, 8), host())


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex128"])
def test_floats_match_numpy_on_the_oldest_cpu(dtype):
    compare(supported_ops(dtype), (2,), oldest())


def test_every_lane_count():
    ops = [
        Op("sin", ("float32",), "float32"),
        Op("less", ("float16", "float16"), "bool"),
        Op("power", ("int8", "int8"), "int8"),
        Op("cast", ("float64",), "float16"),
        Op("conjugate", ("complex64",), "complex64"),
    ]
    compare(ops, (1, 2, 4, 16, 32, 64), host())


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64"])
def test_integer_literals(dtype):
    numbers = [0, 1, 3, 8, 100] + ([-1, -8] if dtype[0] == "i" else [2**31])
    names = ("floor_divide", "remainder", "fmod", "power", "left_shift", "right_shift")
    pairs = itertools.product(names, numbers)
    compare([Op(name, (dtype, dtype), dtype, number) for name, number in pairs], (4,), host())


@pytest.mark.parametrize("target", [host, oldest])
def test_every_float16_converts_and_rounds_once(target):
    widen = Op("cast", ("float16",), "float32")
    narrow = [Op("cast", (dtype,), "float16") for dtype in ("float32", "float64")]
    kernels = Kernels([widen, *narrow], (1, 8), target())
    halves = np.arange(1 << 16, dtype="uint16").view("float16")
    assert same(kernels(widen, halves), halves.astype("float32")).all()
    for op in narrow:
        wide = halves.astype(op.inputs[0])
        ties = (wide[1:] + wide[:-1]) / 2
        near = np.concatenate([wide, ties, np.nextafter(ties, 0), np.nextafter(ties, ties * 2)])
        assert same(kernels(op, near), near.astype("float16")).all()


def test_a_product_and_a_sum_are_never_fused():
    def write(b, case, count, pointers):
        x, y = (values.load(b, "float64", 4, pointer, 8) for pointer in pointers[:2])
        square = elementwise.emit(b, "multiply", [x, x], "float64")
        values.store(b, elementwise.emit(b, "subtract", [square, y], "float64"), pointers[0], 8)

    x = np.array([0.1, 1 / 3, np.pi, 1.7])
    compile_cases([0], write, host())(0, 4, x, x * x)()
    assert not x.any()


@pytest.mark.parametrize(
    "op",
    [
        Op("add", ("float32", "float64"), "float64"),
        Op("add", ("float128", "float128"), "float128"),
        Op("add", ("int8",), "int8"),
        Op("subtract", ("bool", "bool"), "bool"),
        Op("tan", ("complex64",), "complex64"),
        Op("erf", ("float16",), "float16"),
        Op("matmul", ("float32", "float32"), "float32"),
        Op("unheard_of", ("float32",), "float32"),
        Op("copy", (), "float32"),
    ],
)
def test_refusals(op):
    assert not elementwise.supports(*op[:3])


def test_only_these_ufuncs_lack_a_real_loop():
    served = {op.name for dtype in DTYPES for op in supported_ops(dtype)}
    assert UFUNCS.keys() - served <= {"isnat", "spacing", "matmul", "matvec", "vecdot", "vecmat"}


def test_asking_does_not_import_llvmlite():
    script = """
import sys
from anabranch.codegen import native
from anabranch.codegen.llvm import elementwise
assert elementwise.supports("exp", ("float32",), "float32")
assert "llvmlite" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
