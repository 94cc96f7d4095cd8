"""Loops of small ops run as one kernel, on all threads where their iterations are independent."""

import copy
import itertools
import json
import signal
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

import anabranch as ab
from agreement import assert_agrees
from anabranch.codegen import native
from anabranch.trace import binding
from benches.suite.loops import LOOPS
from kernel_counts import statistics
from sources import function_from

ROWS = 600
"""A square of this size is work enough for threads."""


def square(n=ROWS):
    return np.random.default_rng(0).random((n, n))


def loops_of(function, *arguments, **options):
    return ab.jit(function, strict=True, **options).explain(*arguments).loops


def nest_of(jitted, *arguments):
    with mock.patch.object(binding, "load_kernels", wraps=native.load_kernels) as load:
        jitted.explain(*arguments)
    (description,), _ = load.call_args.args
    return json.loads(description)


@pytest.mark.parametrize("program", LOOPS.values(), ids=LOOPS)
def test_a_benchmark_agrees_with_numpy_and_is_a_few_kernels(program):
    arguments = program.arguments("small")
    report = assert_agrees(program.function, *arguments, exact=False).explain(*arguments)
    assert not report.fallbacks
    assert report.kernels <= 5
    assert report.loops and all(it.is_rolled and it.is_in_kernel for it in report.loops)


def test_neither_sizes_nor_trip_counts_are_part_of_the_code():
    jitted = ab.jit(lambda u: LOOPS["gauss_seidel"].function(u, len(u) - 40), strict=True)
    jitted(square(50))
    before = statistics()
    for size in (61, 150):
        jitted(square(size))
    assert statistics() == before


def test_large_ops_stay_instructions_around_a_nest():
    def program(u, total):
        for _ in range(10):
            u *= 0.5
            for i in range(1, 50):
                total[i] = total[i - 1] + u[i, i]

    report = assert_agrees(program, square(), np.ones(50)).explain(square(), np.ones(50))
    assert [it.is_in_kernel for it in report.loops] == [False, True]
    assert "large" in report.loops[0].reason


def test_small_products_are_inline_and_large_ones_are_not():
    def program(matrix, x):
        for i in range(1, len(x)):
            x[i] = (matrix @ (matrix * x[i - 1])) @ x[0] + matrix[:, :i] @ x[0, :i]

    for size, is_inline in ((6, True), (40, False)):
        arguments = square(size) / size, square(size)
        report = assert_agrees(program, *arguments, exact=False).explain(*arguments)
        assert ("matmul" not in report.listing) == is_inline == report.loops[0].is_in_kernel


def test_an_op_that_runs_in_python_is_given_as_the_reason():
    def program(x):
        for _ in range(10):
            x[:] = np.sort(x) * 2

    (loop,) = loops_of(program, np.ones(4))
    assert not loop.is_in_kernel and "Python" in loop.reason


SHIFTS = list(itertools.product((-1, 0, 1), repeat=2))


@pytest.mark.parametrize(("down", "right"), SHIFTS)
def test_only_independent_iterations_share_threads_or_vectors(down, right):
    def program(a):
        for i in range(1, len(a) - 1):
            for j in range(1, len(a) - 1):
                a[i, j] = 0.5 * a[i + down, j + right] + 1

    expected, actual = square(400), square(400)
    program(expected)
    jitted = ab.jit(program, strict=True, threads=2)
    jitted(actual)
    assert np.array_equal(actual, expected)
    assert [it.is_parallel for it in jitted.explain(actual).loops] == [down == 0, False]


INDICES = st.sampled_from(
    ["i", "j", "j", "j", "j + 1", "j - 1", "j - 3", "i - 1", "2 * j", "-j", "n + j", "3", "b[0, i]"]
)
ELEMENTS = st.builds("{}[{}, {}]".format, st.sampled_from("aab"), INDICES, INDICES)
FORMS = ["{} = {} + {}", "{} += {} ^ {}", "if {} > 9: {} = {}", "{} = min({}, {} + j)"]
STATEMENTS = st.builds(str.format, st.sampled_from(FORMS), ELEMENTS, ELEMENTS, ELEMENTS)
RANGES = st.sampled_from(["20", "i, 20", "n", "1, 39, 2", "19, i, -1", "b[1, i], 20"])


@settings(max_examples=settings().max_examples // 3)
@given(RANGES, st.lists(STATEMENTS, min_size=1, max_size=2), st.booleans())
def test_generated_loops_that_are_long_enough_for_vectors(bounds, statements, is_one_array):
    lines = ["def program(a, b, n):", " n = int(n)", " for i in range(20):"]
    lines += [f"  for j in range({bounds}):", *(f"   {it}" for it in statements)]
    note(source := "\n".join(lines))
    a, b = np.random.default_rng(0).integers(0, 20, (2, 80, 80))
    arguments = a, a if is_one_array else b, np.array(19)
    try:
        with np.errstate(over="ignore"):
            function_from(source)(*copy.deepcopy(arguments))
    except IndexError:
        with pytest.raises(IndexError):
            ab.jit(function_from(source), strict=True)(*arguments)
    else:
        assert_agrees(function_from(source), *arguments)


def test_an_inner_loop_takes_the_threads_if_the_outer_one_cannot():
    for name in ("lu", "gram_schmidt", "eliminate_with_pivots"):
        function, matrix = LOOPS[name].function, square() + ROWS * np.eye(ROWS)
        alone, shared = (ab.jit(function, strict=True, threads=it) for it in (1, 3))
        assert np.array_equal(alone(matrix), shared(matrix))
        assert [it.is_parallel for it in shared.explain(matrix).loops][:2] == [False, True]


def test_overlapping_arguments_and_carried_sums_are_dependences():
    def scale(source, target):
        for i in range(len(target)):
            target[i] = 2 * source[i]

    def total(a):
        result = 0.0
        for row in a:
            result += row.max()
        return result

    a = square()
    assert loops_of(scale, a, square())[0].is_parallel
    assert not loops_of(scale, a[:-1], a[1:])[0].is_parallel
    assert not loops_of(total, a)[0].is_parallel


def test_tasks_give_up_their_memory_under_a_limit():
    def program(a):
        for i in range(len(a)):
            a[i] = a[i, ::-1] * a[i] + 1

    row_bytes = 8 * ROWS
    assert ab.jit(program, threads=2).explain(square()).arena_bytes >= 2 * row_bytes
    assert_agrees(program, square(), threads=2, memory_limit=row_bytes)


def test_each_task_has_temporaries_of_its_own():
    def program(a, count):
        for i in range(count[0]):
            a[i] = np.cumsum(a[i] * a[i])[::-1]

    arguments = np.random.default_rng(0).integers(0, 99, (ROWS, ROWS)), np.array([ROWS - 7])
    assert_agrees(program, *arguments, threads=3)

    def with_result(a, count):
        result = a.copy()
        program(result, count)
        return result

    assert (
        assert_agrees(with_result, *arguments, threads=3).explain(*arguments).loops[0].is_parallel
    )


@pytest.mark.parametrize("threads", [1, 3])
def test_a_parallel_loop_fails_as_the_plain_one_does(threads):
    def program(table, picks, totals):
        for i in range(len(picks)):
            for j in range(picks.shape[1]):
                totals[i] += table[picks[i, j]]

    picks = np.zeros((ROWS, ROWS), int)
    picks[ROWS // 3, 0], picks[-1, 0] = 77, 99
    jitted, totals = ab.jit(program, strict=True, threads=threads), np.ones(ROWS)
    assert jitted.explain(np.ones(2), picks, totals).loops[0].is_parallel
    line = program.__code__.co_firstlineno + 3
    with pytest.raises(IndexError, match=f":{line}: .*index 77 "):
        jitted(np.ones(2), picks, totals)
    assert np.array_equal(totals, np.where(np.arange(ROWS) < ROWS // 3, ROWS + 1, 1))


def wait_for_zeros(counts, picks):
    """An iteration with a negative count never ends."""
    result = np.zeros(len(picks))
    for i in range(len(picks)):
        left = counts[picks[i]]
        while left != 0:
            left = left - 1 if left > 0 else left
            result[i] += 1
    return result


def test_a_failure_ends_later_iterations_that_are_endless():
    counts, picks = np.array([3, -1]), np.ones(20_000, int)
    picks[:5_000], picks[5_000] = 0, 9
    jitted = ab.jit(wait_for_zeros, strict=True, threads=3)
    assert jitted.explain(counts, picks).loops[0].is_parallel
    with pytest.raises(IndexError, match="index 9 "):
        jitted(counts, picks)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_long_nests_stop_at_a_signal():
    def counted(x, trips):
        for _ in range(trips[0]):
            x[0] = np.sqrt(x[0])

    def beside(counts, picks):
        with ab.stream("side"):
            result = wait_for_zeros(counts, picks)
        return np.sqrt(picks), result

    cases = [(counted, np.ones(1), np.array([2**50]))]
    for function, endless in itertools.product((wait_for_zeros, beside), (0, 10_000, -1)):
        cases.append((function, np.array([3, -1]), np.zeros(20_000, int)))
        cases[-1][2][endless] = 1
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for function, *arguments in cases:
            jitted = ab.jit(function, strict=True, threads=2)
            jitted(arguments[0], np.zeros_like(arguments[1]))
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                jitted(*arguments)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)


def test_hoisted_checks_wrap_and_fail_like_the_plain_loop():
    def program(x, numbers):
        first, step, count = int(numbers[0]), numbers[1], numbers[2]
        for i in range(count):
            x[first + step * i] += i + 1

    jitted = ab.jit(program, strict=True)
    (loop,) = nest_of(jitted, np.zeros(8), np.zeros(3, int))["statements"]
    checked = [it["symbol"] for it in loop["body"] if it["statement"] == "index"]
    assert checked and [it["symbol"] for it in loop["spans"]] == checked
    steps = (-3, -1, 0, 1, 2, 2**62, -(2**63))
    for numbers in itertools.product((-9, -8, -1, 0, 3, 7, 8), steps, (0, 1, 2, 5, 8, 9)):
        outcomes = []
        for function in (program, jitted):
            memory = np.zeros(24)
            try:
                with np.errstate(over="ignore"):
                    function(memory[8:16], np.array(numbers))
                outcomes.append((None, memory.tolist()))
            except IndexError as error:
                outcomes.append((str(error).rpartition("index ")[2], memory.tolist()))
        assert outcomes[0] == outcomes[1], numbers


def test_a_counter_needs_no_overflow_check_but_other_ints_keep_theirs():
    def count(x, start):
        for value in x:
            if value > 0:
                start += 1
        return start

    def from_zero(x):
        counts = np.zeros(len(x), int)
        for i in range(len(x)):
            counts[i] = count(x[i], 0)
        return counts

    assert_agrees(from_zero, square(20) - 0.5)
    assert '"check"' not in json.dumps(nest_of(ab.jit(from_zero), square(20)))
    for start in (lambda x: 2**63 - 5, lambda x: int(x[0]) + (2**63 - 6)):
        with pytest.raises(OverflowError):
            ab.jit(lambda x, start=start: count(x, start(x)), strict=True)(np.ones(9))


@pytest.mark.parametrize(
    "operation",
    [lambda a, b: a + b, lambda a, b: a - b, lambda a, b: 3 * a, lambda a, b: 7 + a],
    ids=["add", "subtract", "scale", "shift"],
)
def test_python_ints_overflow_exactly_at_64_bits(operation):
    jitted = ab.jit(lambda x: operation(int(x[0]), int(x[1])), strict=True)
    ends = [-(2**63), -(2**63 // 3) - 1, 0, 2**63 // 3, 2**63 - 8, 2**63 - 2]
    for pair in itertools.product([it + step for it in ends for step in (0, 1)], repeat=2):
        if -(2**63) <= operation(*pair) < 2**63:
            assert jitted(np.array(pair)) == operation(*pair)
        else:
            with pytest.raises(OverflowError):
                jitted(np.array(pair))


def test_complex_takes_two_traced_parts():
    def program(x, z):
        for i in range(len(x)):
            z[i] = complex(x[i], i) * complex(0.5, x[i])

    assert_agrees(program, np.arange(9, dtype=np.float32), np.zeros(9, complex))
