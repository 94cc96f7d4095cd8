"""A branch or loop may hand back an array from before it, and then the two are one array."""

import itertools

import numpy as np
import pytest
from test_control import for_some_counts, loops, on_both_paths, ramp

import anabranch as ab
from agreement import assert_agrees
from sources import function_from


def test_the_callers_own_array_is_returned():
    on_both_paths(lambda flag, x: ab.cond(flag, lambda: x[:], lambda: x), ramp())
    on_both_paths(lambda flag, x: ab.cond(flag, lambda: x, lambda: x + 1), ramp())
    on_both_paths(lambda flag, x: ab.cond(flag, lambda: x[:2], lambda: x[::-2])[1:], ramp())
    on_both_paths(lambda flag, x: ab.cond(flag, lambda: x.T, lambda: x + 1)[1], np.eye(3))


@pytest.mark.parametrize("view", [lambda x: x[:3], lambda x: x[::-2], lambda x: x[1:4]])
def test_writes_reach_both_ends(view):
    def program(flag, x):
        y = ab.cond(flag, lambda: view(x), lambda: view(x) * 10)
        y[1:] += 100
        before = x + 0
        x *= 2
        y[[0, 0]] = -1
        return before, y + 0

    on_both_paths(program, ramp(6))


def test_two_results_that_overlap_in_an_argument():
    def program(flag, x):
        left = ab.cond(flag, lambda: x[:4], lambda: -x[:4])
        right = ab.cond(x[0] > 0, lambda: x[2:], lambda: -x[2:])
        inner = ab.cond(x[0] > 0, lambda: right[1:], lambda: -x[3:])
        left += 10
        return right + 0, inner + 0

    on_both_paths(program, ramp(6))


def test_arguments_that_overlap():
    def program(flag, x, y):
        z = ab.cond(flag, lambda: x, lambda: x * 2)
        y += 10
        return z + 0

    whole = ramp(6)
    on_both_paths(program, whole[:4], whole[2:])


def test_two_results_that_are_one_new_array():
    def program(flag, x):
        a, b = ab.cond(flag, lambda: (x + 1,) * 2, lambda: (x + 2, x + 3))
        b[0] = 0
        a[1] = -1
        return a, b

    on_both_paths(program, ramp())


def test_separate_parts_of_one_new_array():
    def program(flag, x):
        def halves(y):
            return y[::2], y[1::2]

        a, b = ab.cond(flag, lambda: halves(x + 1), lambda: halves(x * 2))
        a += 1
        return a + b

    on_both_paths(program, ramp())


def test_a_long_chain_of_branches_stays_linear():
    def program(x, steps):
        for step in range(steps):
            x = ab.cond(x[0] > step, lambda it: it, lambda it: it + 2, x)
        return x

    short, long = (assert_agrees(program, ramp(), it).explain(ramp(), it) for it in (10, 40))
    assert long.kernels < 5 * short.kernels


@loops
class TestLoops:
    def test_only_the_first_iteration_writes_the_argument(self, loop):
        def program(count, x):
            def body(i, it):
                it[0] += 10
                return it + x

            return loop(count, body, x)

        for_some_counts(program, ramp())

    @pytest.mark.parametrize("buffers", [2, 3, 5])
    def test_buffers_that_go_round(self, loop, buffers):
        def program(count, arrays):
            def body(i, it):
                it[1][1:-1] = it[0][2:] - it[0][:-2] + i
                return (*it[1:], it[0])

            result = loop(count, body, arrays)
            result[0][0] = -5
            return result

        for_some_counts(program, tuple(ramp(5) ** it for it in range(buffers)))

    def test_the_previous_value_is_kept(self, loop):
        def program(count, x, y):
            def body(i, it):
                it[1][0] += 1
                return it[0] + it[1], it[0]

            return loop(count, body, (x, y)), loop(count, body, (x, x))

        for_some_counts(program, ramp(), ramp() * 2)

    def test_a_swap_that_stops(self, loop):
        def program(count, x, y):
            def body(i, it):
                it[0][0] += 1
                return ab.cond(it[0][0] < 2.5, lambda: it[::-1], lambda: it)

            return loop(count, body, (x, y))

        for_some_counts(program, ramp(), ramp() * 2)

    def test_a_view_of_the_state(self, loop):
        def program(count, x):
            def body(i, it):
                it[0] += 10
                return it[::-1]

            return loop(count, body, x)

        for_some_counts(program, ramp())

    def test_a_read_only_argument(self, loop):
        x = ramp()
        x.flags.writeable = False
        for_some_counts(lambda count, x: loop(count, lambda i, it: it + 1, x), x)


@pytest.mark.parametrize("count", [10, 11])
def test_double_buffering_and_updates_in_place_take_no_memory(count):
    def swapping(u, v):
        def body(i, it):
            it[1][1:-1] = it[0][2:] + it[0][:-2]
            return it[::-1]

        return ab.fori_loop(0, count, body, (u, v))

    def in_place(u, v):
        return ab.fori_loop(0, count, lambda i, it: np.add(it, v, out=it), u)

    u, v = ramp(1000), ramp(1000)
    for program in (swapping, in_place):
        assert assert_agrees(program, u, v).explain(u, v).arena_bytes < u.nbytes


def test_a_column_assigned_to_a_row_of_an_overlapping_argument():
    """NumPy does not copy between such vectors, so it reads elements that it has replaced."""

    def program(x, y):
        y[1] = x[:, 2]

    square = ramp(16).reshape(4, 4)
    assert_agrees(program, square, square[:])
    assert assert_agrees(program, square, square + 1).explain(square, square + 1).fallbacks == []


@pytest.mark.parametrize(("target", "source"), [(0, 1), (1, 0), (2, 2)])
def test_a_column_assigned_to_a_row_of_what_may_be_the_same_array(target, source):
    def program(x):
        arrays = x, *ab.cond(x[0, 0] > 0, lambda: (x, x.T), lambda: (-x, x + 1))
        arrays[target][1] = arrays[source][:, 2]

    ours, theirs = (ramp(16).reshape(4, 4) for _ in range(2))
    with pytest.warns(ab.FallbackWarning, match="may overlap"):
        ab.jit(program)(ours)
    program(theirs)
    np.testing.assert_array_equal(ours, theirs)


def test_a_moving_column_of_what_may_be_a_strided_argument():
    def program(x):
        x[1] = ab.cond(x[0, 0] > 0, lambda: x, lambda: -x)[:, x[0].argmax() - 1]

    ours, theirs = (ramp(20).reshape(4, 5)[:, 1:] for _ in range(2))
    with pytest.warns(ab.FallbackWarning, match="may overlap"):
        ab.jit(program)(ours)
    program(theirs)
    np.testing.assert_array_equal(ours, theirs)


def test_a_shift_between_what_may_be_the_same_array():
    def program(flag, x):
        y = ab.cond(flag, lambda: x, lambda: -x)
        y[1:] = x[:-1]

    on_both_paths(program, ramp(8)[::2])


@pytest.mark.parametrize("sign", [1, -1])
def test_one_call_writes_two_arrays_that_a_branch_handed_back(sign):
    def program(u, v, c):
        a, b = (u, v) if c[0] > 0 else (v, u + 1)
        np.modf(u[:2] + 0.5, out=(b[:2], a[2:]))
        return a + 0, b + 0

    assert_agrees(program, np.arange(4.0) + 4, np.arange(4.0) + 10, np.array([sign]))


@pytest.mark.filterwarnings("ignore::anabranch.FallbackWarning")
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("outputs", list(itertools.permutations(("a", "b", "u", "v[::-1]"), 2)))
def test_two_outputs_may_be_any_of_the_arrays(sign, outputs):
    plain = function_from(f"""def program(u, v, c):
        a, b = (u, v) if c[0] > 0 else (v, u + 1)
        np.modf(u + 0.5, out=({", ".join(outputs)}))
        for _ in range(7):
            np.divmod(a[:2], 3, out=(b[-2:], a[:2]))
            a, b = b, a + b
        return a + 0, b + 0""")
    ours, theirs = ([np.arange(4.0) + 4, np.arange(4.0) + 10, np.array([sign])] for _ in range(2))
    np.testing.assert_equal((ab.jit(plain)(*ours), ours), (plain(*theirs), theirs))
