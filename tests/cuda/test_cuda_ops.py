"""Every op and signature of the CUDA renderer against NumPy, many to a kernel."""

import itertools
import math

import numpy as np
import pytest
from kernel_harness import Loops

from anabranch.codegen.cuda.scalars import supports
from anabranch.codegen.llvm.elementwise import SCIPY_SPECIAL
from codegen.harness import DTYPES, Op, check, host, same, samples, ulps
from codegen.test_elementwise import INEXACT, acceptable, reference, supported_ops

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def evaluate(memory, ops, arguments):
    """Ops with the same inputs, as one kernel."""
    loops = Loops(memory, arguments[0].shape)
    loaded = [loops.load(memory.array(it)) for it in arguments]
    results = [memory.empty(arguments[0].shape, op.output) for op in ops]
    values = []
    for op in ops:
        last = [] if op.literal is None else [loops.constant(np.array(op.literal, op.inputs[-1]))]
        values.append(loops.apply(op.name, op.output, *loaded[: len(op.inputs) - len(last)], *last))
    for result, value in zip(results, values, strict=True):
        loops.store(result, value)
    assert memory.run(loops) is None
    return results


def compare(memory, ops):
    failures = []
    for inputs in sorted({op.inputs for op in ops}):
        group, sampled = [op for op in ops if op.inputs == inputs], samples(inputs, 300)
        for op, got in zip(group, evaluate(memory, group, sampled), strict=True):
            arguments = list(sampled)
            if op.literal is not None:
                arguments[-1] = np.full_like(arguments[-1], op.literal)
            if op.name == "power" and op.output.startswith("int"):
                valid = arguments[1] >= 0  # NumPy raises for the rest, which only had to finish.
                arguments, got = [argument[valid] for argument in arguments], got[valid]
            expected = reference(op, arguments)
            try:
                check(
                    acceptable(op, arguments, got, expected, host()), op, arguments, got, expected
                )
            except AssertionError as error:
                failures.append(str(error).splitlines()[0])
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_op_of_the_cpu_matches_numpy(memory, dtype):
    ops = supported_ops(dtype)
    assert all(supports(*op[:3]) for op in ops)
    compare(memory, ops)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_powers_with_a_known_exponent(memory, dtype):
    exponents = [-3, -1.5, -1, -0.5, 0, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, 4, 7, 31.5, math.inf]
    compare(memory, [Op("power", (dtype, dtype), dtype, it) for it in exponents])


def test_integer_ops_with_a_known_operand(memory):
    names = ("floor_divide", "remainder", "fmod", "power", "left_shift", "right_shift")
    pairs = itertools.product(names, [0, 3, 8, 100, -1, -8])
    compare(memory, [Op(name, ("int32", "int32"), "int32", number) for name, number in pairs])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_special_functions(memory, dtype):
    special = pytest.importorskip("scipy.special")
    x = np.concatenate([np.linspace(-5, 5, 301), [np.inf, -np.inf, np.nan]]).astype(dtype)
    ops = [Op(name, (dtype,), dtype) for name in SCIPY_SPECIAL]
    for op, got in zip(ops, evaluate(memory, ops, [x]), strict=True):
        expected = getattr(special, op.name)(x.astype("float64"))
        np.testing.assert_allclose(got, expected, rtol=64 * np.finfo(dtype).eps)


def test_every_float16_converts_and_rounds_once(memory):
    halves = np.arange(1 << 16, dtype="uint16").view("float16")
    (wide,) = evaluate(memory, [Op("cast", ("float16",), "float32")], [halves])
    assert same(wide, halves.astype("float32")).all()
    for dtype in ("float32", "float64"):
        wide = halves.astype(dtype)
        ties = (wide[1:] + wide[:-1]) / 2
        near = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, ties * 2)])
        (got,) = evaluate(memory, [Op("cast", (dtype,), "float16")], [near])
        assert same(got, near.astype("float16")).all()


def test_bfloat16_matches_ml_dtypes(memory):
    bfloat16 = np.dtype(pytest.importorskip("ml_dtypes").bfloat16)
    failures = []

    def renamed(*dtypes):
        return tuple("bfloat16" if it == "float16" else it for it in dtypes)

    ops = [Op(op.name, renamed(*op.inputs), *renamed(op.output)) for op in supported_ops("float16")]
    ops += [
        Op("cast", (it,), "bfloat16") for it in ("bool", "int64", "float16", "float32", "float64")
    ]
    ops = [op for op in ops if op.name != "byteswap" and "int64" not in op.inputs[1:]]
    for inputs in sorted({op.inputs for op in ops}):
        group = [op for op in ops if op.inputs == inputs]
        sampled = samples(tuple("float32" if it == "bfloat16" else it for it in inputs), 300)
        arguments = [it.astype(dtype) for it, dtype in zip(sampled, inputs, strict=True)]
        for op, got in zip(group, evaluate(memory, group, arguments), strict=True):
            expected = reference(op, arguments).astype(op.output)
            if got.dtype == bfloat16:
                got, expected = got.astype("float32"), expected.astype("float32")
            good = same(got, expected)
            if op.name in INEXACT:
                good |= ulps(got, expected.astype("float64")) <= 1 << 16
            elif op.name in ("maximum", "minimum", "fmax", "fmin", "clip"):
                good |= got == expected
            elif op.name == "cast" and got.dtype.kind in "iu":
                limits, values = np.iinfo(got.dtype), arguments[0].astype("float64")
                good |= ~((values >= limits.min) & (values < limits.max))
            try:
                check(good, op, arguments, got, expected)
            except AssertionError as error:
                failures.append(str(error).splitlines()[0])
    assert not failures, "\n".join(failures)


def test_a_product_and_a_sum_are_never_fused_and_subnormals_stay(memory):
    x = memory.array(np.array([0.1, 1 / 3, np.pi, 1e-20], "float32"))
    squares, result = memory.array(x * x), memory.empty((2, 4), "float32")
    loops = Loops(memory, (4,))
    square = loops.apply("square", "float32", loops.load(x))
    loops.store(result[0], loops.apply("subtract", "float32", square, loops.load(squares)))
    memory.run(loops.store(result[1], square))
    assert not result[0].any()
    assert result[1, 3] == squares[3] > 0


def test_any_byte_but_zero_is_true(memory):
    flags = np.array([0, 1, 2, 255], "uint8").view("bool")
    ops = [Op("cast", ("bool",), "int8"), Op("invert", ("bool",), "bool")]
    numbers, inverted = evaluate(memory, ops, [flags])
    assert numbers.tolist() == [0, 1, 1, 1]
    assert inverted.view("uint8").tolist() == [1, 0, 0, 0]
