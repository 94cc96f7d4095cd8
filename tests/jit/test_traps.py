"""Kinds of fault that other array compilers have shipped, in writes, aliasing and numerics."""

import numpy as np
import pytest

import anabranch as ab
from agreement import assert_agrees, assert_same_values

# Some aliasing faults appear only once a loop is vectorised or split between threads.
both_sizes = pytest.mark.parametrize("size", [8, 1_000_000])
float_types = pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])


def jit(fn):
    return ab.jit(fn, strict=True)


@both_sizes
def test_a_read_before_a_write_sees_the_old_value(size):
    def program(x):
        a = x + 1
        x *= 10
        return x + a

    x = np.resize([1, 2], size)
    assert_agrees(program, x)
    assert_same_values(jit(program)(x), np.resize([12, 23], size))


@both_sizes
def test_a_copy_does_not_see_a_later_write_to_its_source(size):
    def program(destination, source):
        destination[:] = source[:]
        source += 1

    destination, source = np.zeros(size, int), np.arange(size)
    jit(program)(destination, source)
    assert_same_values(destination, np.arange(size))
    assert_same_values(source, np.arange(size) + 1)


@pytest.mark.parametrize("size", [8, 20_000, 1_000_000])
def test_an_update_between_overlapping_slices_reads_old_values(size):
    def program(x):
        x[1:] += x[:-1]

    x = np.ones(size)
    jit(program)(x)
    assert_same_values(x, np.r_[1.0, np.full(size - 1, 2.0)])


@both_sizes
@pytest.mark.parametrize(
    ("target", "source"),
    [
        (np.s_[1:], np.s_[:-1]),
        (np.s_[:-1], np.s_[1:]),
        (np.s_[:], np.s_[::-1]),
        (np.s_[::2], np.s_[1::2]),
        (np.s_[:], np.s_[3:4]),
    ],
    ids=["forwards", "backwards", "reversed", "interleaved", "broadcast"],
)
def test_every_direction_of_overlap(size, target, source):
    def update(x):
        x[target] += x[source]

    def assign(x):
        x[target] = x[source]

    assert_agrees(update, np.arange(float(size)))
    assert_agrees(assign, np.arange(float(size)))


@pytest.mark.parametrize("side", [3, 1000])
def test_adding_a_transpose_in_place(side):
    def program(x):
        x += x.T

    assert_agrees(program, np.arange(float(side**2)).reshape(side, side))


@pytest.mark.parametrize("size", [4, 1_000_000])
def test_a_plan_for_separate_arguments_is_not_reused_for_overlapping_ones(size):
    @jit
    def program(x, y):
        x *= 2
        return x + y

    half = size // 2
    assert_same_values(program(np.ones(size), np.ones(size)), np.full(size, 3.0))
    ones = np.ones(size + half)
    assert_same_values(program(ones[:size], ones[half:]), np.repeat([4.0, 3.0], half))
    ones = np.ones(size + 1)
    assert_same_values(program(ones[:-1], ones[1:]), np.r_[np.full(size - 1, 4.0), 3.0])
    ones = np.ones(size)
    assert_same_values(program(ones, ones), np.full(size, 4.0))
    assert_same_values(program(np.ones(size), np.ones(size)), np.full(size, 3.0))


@both_sizes
@pytest.mark.parametrize(
    "neutral",
    [lambda x: x * 1, lambda x: x - 0, lambda x: +x, lambda x: x.astype(float), np.copy],
    ids=["times one", "minus zero", "plus", "astype", "copy"],
)
def test_a_neutral_operation_returns_a_new_array(size, neutral):
    x = np.ones(size)
    jit(lambda x: neutral(x))(x)[:] = 0
    assert_same_values(x, np.ones(size))


@both_sizes
def test_identical_outputs_are_both_filled_and_separate(size):
    first, second = jit(lambda x: (x.mean(axis=1), x.mean(axis=1)))(np.ones((size // 2, 2)))
    assert_same_values(first, np.ones(size // 2))
    assert_same_values(second, np.ones(size // 2))
    assert not np.shares_memory(first, second)


def test_a_very_deep_chain_needs_no_recursion(monkeypatch):
    monkeypatch.setattr("anabranch.trace.builder.MOST_TRACED_OPERATIONS", 300_000)

    def program(x):
        for _ in [None] * 100_000:
            x = x + 1
        return x

    assert_same_values(jit(program)(np.zeros(1, int)), [100_000])


def test_fusion_keeps_an_intermediate_that_is_also_an_output():
    def program(x):
        sigmoid = 1 / (1 + np.exp(-x))
        return sigmoid, x * sigmoid

    assert_same_values(jit(program)(np.zeros(1)), [[0.5], [0.0]])


@both_sizes
def test_each_call_updates_state_exactly_once(size):
    @jit
    def program(state):
        state += 1

    state = np.zeros(size)
    for count in (1.0, 2.0, 3.0):
        program(state)
        assert_same_values(state, np.full(size, count))


@both_sizes
def test_a_call_leaves_the_previous_result_alone(size):
    program = jit(lambda x: x + 1)
    y = program(np.ones(size))
    z = program(y)
    assert_same_values(y, np.full(size, 2.0))
    assert_same_values(z, np.full(size, 3.0))


def test_arithmetic_between_python_scalars_does_not_widen_the_result():
    result = jit(lambda x, factor: x * (2.0 * factor))(np.float32([1, 2]), 1.0)
    assert_same_values(result, np.float32([2, 4]))


def test_arithmetic_between_python_scalars_is_done_in_double_precision():
    assert_agrees(lambda x, small: x * ((1.0 + small) - 1.0), np.float32([1, 2]), 1e-10)


@float_types
@pytest.mark.parametrize("size", [2, 70])
def test_extrema_keep_nan_in_either_operand(dtype, size):
    def program(a, b, nan):
        pairwise = np.maximum(a, b), np.minimum(a, b), np.clip(a, b, 2), np.clip(a, 0, b)
        relus = np.maximum(nan, 0), np.maximum(0, nan)
        return *pairwise, *relus, a.max(), b.max(), a.min(), b.min()

    a = np.resize(np.array([np.nan, 1], dtype), size)
    for result in jit(program)(a, a[::-1].copy(), np.full(size, np.nan, dtype)):
        assert np.isnan(result).all()


@float_types
def test_constants_keep_every_digit(dtype):
    assert_agrees(lambda x: x * (1 / 3), np.linspace(-7, 7, 101, dtype=dtype))


@float_types
@pytest.mark.parametrize("constant", [np.nan, np.inf, -np.inf, -0.0])
def test_special_constants_can_be_selected(dtype, constant):
    result = jit(lambda x: np.where(x > 0, x, constant))(np.array([1, -1], dtype))
    assert_same_values(result, np.array([1, constant], dtype))


@float_types
def test_simplification_respects_signed_zeros_infinities_and_nan(dtype):
    def program(x):
        return x + 0, x * 0, x - x, x / x, 0 - x, x == x, x / 3, (x + 1000) - 1000

    tiny = np.finfo(dtype).smallest_subnormal
    assert_agrees(program, np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 0.1, 5, tiny], dtype))


def test_a_product_over_an_empty_axis_is_zero():
    assert_same_values(jit(lambda a, b: a @ b)(np.ones((10, 0)), np.ones(0)), np.zeros(10))


def test_sums_of_empty_arrays_have_the_right_shape():
    rows, columns = jit(lambda x: (x.sum(axis=1), x.sum(axis=0)))(np.ones((0, 10)))
    assert_same_values(rows, np.zeros(0))
    assert_same_values(columns, np.zeros(10))


@pytest.mark.parametrize(("dtype", "epsilons"), [(np.float32, 2), (np.float64, 20)])
@pytest.mark.parametrize("shape", [(4_000_003,), (2001, 1999)])
def test_long_sums_do_not_drift(dtype, epsilons, shape):
    # Equal terms round the same way each time, which is the worst case for a running total.
    x = np.full(shape, 0.1, dtype)[..., 1:]
    exact = float(dtype(0.1)) * x.size
    error = abs(float(ab.jit(lambda x: x.sum(), strict=True)(x)) - exact) / exact
    assert error <= epsilons * np.finfo(dtype).eps
