"""Reductions, scans, and chains of launches that run row by row as one kernel."""

import numpy as np
import pytest
from kernel_harness import Loops

from anabranch.trace.arrays.reductions import identity

RANDOM = np.random.default_rng


def reduced(memory, ufunc, x, axes, extents=None):
    shape = [1 if axis in axes else it for axis, it in enumerate(x.shape)]
    result, loops = memory.empty(shape, x.dtype), Loops(memory, extents or x.shape, axes)
    memory.run(loops.reduce(ufunc.__name__, loops.load(x), identity(ufunc, x.dtype), result))
    return result


@pytest.mark.parametrize(
    ("shape", "axes", "kernels"),
    [
        ((5,), (0,), 1),
        ((3001,), (0,), 1),
        ((100_003,), (0,), 2),
        ((700, 3), (1,), 1),
        ((140, 300), (1,), 1),
        ((3, 40_000), (1,), 2),
        ((3, 700), (0,), 1),
        ((50, 70), (0,), 1),
        ((9000, 3), (0,), 2),
        ((900, 45), (0,), 2),
        ((6, 7, 8, 9), (0, 2), 1),
        ((6, 7, 8, 9), (1, 3), 1),
    ],
)
def test_sums_of_every_shape(memory, shape, axes, kernels):
    x = memory.array(RANDOM(0).integers(-1000, 1000, shape).astype("float32"))
    assert (reduced(memory, np.add, x, axes) == x.sum(axes, "f8", keepdims=True)).all()
    assert len(memory.names) == kernels


@pytest.mark.parametrize(
    ("ufunc", "dtype"),
    [
        (np.maximum, "float64"),
        (np.fmin, "float16"),
        (np.multiply, "int8"),
        (np.logical_xor, "bool"),
        (np.add, "complex64"),
    ],
)
def test_other_reductions(memory, ufunc, dtype):
    x = memory.array((RANDOM(0).integers(-30, 30, (5, 2001)) | 1).astype(dtype))
    if x.dtype.kind == "f":
        x[2, 1777] = np.nan
    expected = ufunc.reduce(x, 1, dtype, keepdims=True)
    np.testing.assert_array_equal(reduced(memory, ufunc, x, (1,)), expected)


def test_a_sum_does_not_depend_on_alignment(memory):
    values = RANDOM(0).standard_normal(60_001)
    totals = {reduced(memory, np.add, memory.array(values, at), (0,)).item() for at in (0, 8)}
    assert len(totals) == 1
    assert totals.pop() == pytest.approx(values.sum(), abs=1e-10)


@pytest.mark.parametrize(("rows", "columns"), [(0, 9), (2, 0), (3, 129), (4, 40_000)])
def test_reductions_with_extents_from_the_table(memory, rows, columns):
    x = memory.array(RANDOM(0).integers(1, 1000, (4, 40_000)))
    extents = (memory.varying(4, rows), memory.varying(40_000, columns))
    result = reduced(memory, np.add, x, (1,), extents)[:, 0]
    assert (result[:rows] == x[:rows, :columns].sum(1)).all()
    assert (result[rows:].view("uint8") == 0xA5).all()


def test_two_reductions_and_a_store_share_a_kernel(memory):
    x = memory.array(RANDOM(0).integers(-99, 99, (2, 50_000)).astype("float32"))
    totals, squares = memory.empty((2, 2, 1), "float32"), memory.empty(x.shape, "float32")
    loops = Loops(memory, x.shape, (1,))
    value = loops.load(x)
    loops.reduce("add", value, np.float32(0), totals[0])
    loops.reduce("minimum", value, np.float32(np.inf), totals[1])
    memory.run(loops.store(squares, loops.apply("square", "float32", value)))
    assert (totals[..., 0] == [x.sum(1), x.min(1)]).all()
    assert (squares == x * x).all()


def scanned(memory, ufunc, x, axis, extents=None):
    result, loops = memory.array(np.zeros_like(x)), Loops(memory, extents or x.shape, (axis,))
    start = identity(ufunc, x.dtype)
    memory.run(loops.store(result, loops.scan(ufunc.__name__, loops.load(x), start)))
    return result


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((9001,), 0, "f4"), ((70, 45), 1, "f2"), ((300, 45), 0, "f8"), ((90, 5), 1, "c16")],
)
def test_running_sums_of_floats_match_bit_for_bit(memory, shape, axis, dtype):
    x = memory.array(RANDOM(0).standard_normal(shape).astype(dtype))
    assert (scanned(memory, np.add, x, axis) == x.cumsum(axis)).all()
    assert memory.names == ["scan"]


@pytest.mark.parametrize(
    ("ufunc", "shape", "axis", "kernels"),
    [(np.add, (50, 77), 1, 1), (np.add, (2, 20_011), 1, 3), (np.maximum, (300, 45), 0, 3)],
)
def test_exact_scans_are_cut_into_parts(memory, ufunc, shape, axis, kernels):
    x = memory.array(RANDOM(0).integers(-(2**62), 2**62, shape))
    assert (scanned(memory, ufunc, x, axis) == ufunc.accumulate(x, axis)).all()
    assert len(memory.names) == kernels


@pytest.mark.parametrize("length", [0, 1, 5000])
def test_a_running_maximum_of_varying_length_spreads_nan(memory, length):
    x = memory.array(RANDOM(0).standard_normal(9000))
    x[4000] = np.nan
    result = scanned(memory, np.maximum, x, 0, [memory.varying(9000, length)])
    np.testing.assert_array_equal(result[:length], np.maximum.accumulate(x[:length]))
    assert not result[length:].any()


def softmax(memory, x, result, peaks=None):
    """The three launches that the planner makes of it, and the array of exponentials."""
    dtype, column = x.dtype, (len(x), 1)
    powers, sums = memory.array(np.zeros_like(x)), memory.empty(column, dtype)
    private = (powers, sums)
    peaks = memory.empty(column, dtype) if peaks is None else peaks
    first, second = (Loops(memory, x.shape, (1,), private) for _ in range(2))
    first.reduce("maximum", first.load(x), dtype.type(-np.inf), peaks)
    power = second.apply(
        "exp", dtype, second.apply("subtract", dtype, *map(second.load, (x, peaks)))
    )
    second.reduce("add", power, dtype.type(0), sums).store(powers, power)
    third = Loops(memory, x.shape, (), private)
    third.store(result, third.apply("divide", dtype, third.load(powers), third.load(sums)))
    return (first, second, third), powers


def expected_softmax(x):
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


@pytest.mark.parametrize("shape", [(1, 10), (533, 10), (140, 260), (3, 5000)])
def test_softmax_is_one_kernel_that_stores_no_exponential(memory, shape):
    x = memory.array(RANDOM(0).standard_normal(shape, "float32"))
    expected = expected_softmax(x)
    launches, powers = softmax(memory, x, x)
    memory.run(*launches)
    assert memory.names == ["rows"]
    assert not powers.any()
    np.testing.assert_allclose(x, expected, rtol=2e-6)


def test_a_temporary_that_a_later_kernel_reads_stays_in_memory(memory):
    x = memory.array(RANDOM(0).standard_normal((533, 10), "float32"))
    launches, powers = softmax(memory, x, memory.empty(x.shape, "float32"))
    sums, later = memory.empty(10, "float32"), Loops(memory, x.shape, (0,), (powers,))
    memory.run(*launches, later.reduce("add", later.load(powers), np.float32(0), sums))
    assert memory.names[0] == "rows"
    np.testing.assert_allclose(sums, np.exp(x - x.max(1, keepdims=True)).sum(0), rtol=1e-5)


@pytest.mark.parametrize("overwritten", ["input", "peaks"])
def test_a_chain_ends_where_one_row_would_write_over_another(memory, overwritten):
    block = memory.array(RANDOM(0).standard_normal((2, 534, 10), "float32"))
    x, expected = block[0, :-1], expected_softmax(block[0, :-1])
    result = block[0, 1:] if overwritten == "input" else block[1, :-1]
    memory.run(*softmax(memory, x, result, block[1].reshape(-1, 1)[:533])[0])
    assert memory.names == ["rows", "map"]
    np.testing.assert_allclose(result, expected, rtol=2e-6)


def test_a_flat_loop_is_split_to_join_a_chain(memory):
    x, sums = memory.array(RANDOM(0).integers(0, 99, (533, 10))), memory.empty((533, 1), "int64")
    before, first, second = x.copy(), Loops(memory, x.shape, (1,)), Loops(memory, (x.size,))
    first.reduce("add", first.load(x), np.int64(0), sums)
    memory.run(first, second.store(x.ravel(), second.count(0, [1])))
    assert memory.names == ["rows"]
    assert (sums[:, 0] == before.sum(1)).all()
    assert (x.ravel() == np.arange(x.size)).all()


def test_small_launches_share_a_block_whatever_they_touch(memory):
    a, b = (memory.array(RANDOM(seed).integers(0, 99, (30, 30))) for seed in (0, 1))
    expected, launches = {id(a): a.copy(), id(b): b.copy()}, []
    for source, target in [(a, b), (b, a)] * 5:
        loops = Loops(memory, (29, 30))
        total = loops.apply("add", "int64", loops.load(source[1:]), loops.load(source.T[:-1]))
        launches.append(loops.store(target[:-1], total))
        expected[id(target)][:-1] = expected[id(source)][1:] + expected[id(source)].T[:-1]
    memory.run(*launches)
    assert memory.names == ["rows", "rows"]
    assert (a == expected[id(a)]).all()
