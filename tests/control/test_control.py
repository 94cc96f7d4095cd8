"""`cond`, `while_loop` and `fori_loop` against the same code run as plain Python."""

import collections
import math
import operator

import numpy as np
import pytest

import anabranch as ab
from agreement import assert_agrees, assert_same_values

Pair = collections.namedtuple("Pair", "first second")
YES, NO = np.array(True), np.array(False)


def ramp(size=4, dtype=float):
    return np.arange(1, size + 1, dtype=dtype)


def on_both_paths(program, *arguments, **options):
    assert_agrees(program, YES, *arguments, **options)
    return assert_agrees(program, NO, *arguments, **options)


def for_some_counts(program, *arguments, **options):
    for count in range(5):
        jitted = assert_agrees(program, np.array(count), *arguments, **options)
    return jitted


def counting(count, body, state):
    """`fori_loop`, as a `while_loop`."""
    step = lambda it: (it[0] + 1, body(it[0], it[1]))  # noqa: E731
    return ab.while_loop(lambda it: it[0] < count, step, (0, state))[1]


def counted(count, body, state):
    return ab.fori_loop(0, count, body, state)


loops = pytest.mark.parametrize("loop", [counted, counting])


class TestPlainPython:
    def test_cond_is_an_if(self):
        x = ramp()
        assert ab.cond(x[0] > 0, lambda a: a, lambda a: 1 / 0, x) is x
        assert ab.cond(0, lambda: "yes", lambda: None) is None

    def test_loops_loop(self):
        assert ab.while_loop(lambda n: n < 100, lambda n: 2 * n, 3) == 192
        assert ab.fori_loop(np.int8(2), 5, lambda i, seen: [*seen, i], []) == [2, 3, 4]

    def test_a_stream_changes_only_the_plan(self):
        def program(x):
            with ab.stream("side"):
                y = x * 2
            return y + x

        assert assert_agrees(program, ramp()).explain(ramp()).streams == 2
        with pytest.raises(ab.Error, match="must be a str"):
            ab.stream(1)


class TestCond:
    def test_one_plan_takes_both_branches(self):
        jitted = ab.jit(
            lambda x: ab.cond(x.sum() > 0, lambda a: a * 2, np.negative, x), strict=True
        )
        assert_same_values(jitted(ramp()), ramp() * 2)
        assert_same_values(jitted(-ramp()), ramp())
        assert jitted.cache_info().misses == 1
        assert jitted.explain(ramp()).fallbacks == []

    def test_nested_results(self):
        def program(flag, x):
            return ab.cond(
                flag,
                lambda: {"a": Pair(x + 1, None), "b": [1, 2.5, x.sum(), "same", True]},
                lambda: {"a": Pair(x * 3, None), "b": [2, 0.5, x[0], "same", False]},
            )

        on_both_paths(program, ramp())

    def test_only_the_branch_taken_writes(self):
        def program(flag, x, y):
            ab.cond(flag, lambda: x.fill(0), lambda: operator.setitem(y, slice(2), x[2:]))

        on_both_paths(program, ramp(), ramp())

    @pytest.mark.parametrize("value", [0.0, -0.0, 2.0, np.nan])
    def test_any_number_is_a_predicate(self, value):
        assert_agrees(lambda x: ab.cond(x[0], lambda: 1, lambda: 2), np.array([value]))
        assert_agrees(lambda x: ab.cond(x, lambda: 1, lambda: 2), np.array([value]))

    def test_a_python_predicate_traces_one_branch(self):
        assert_agrees(lambda x, on: ab.cond(on, lambda: x + 1, print), ramp(), True)

    def test_a_branch_may_write_its_predicate(self):
        def program(flag, x):
            def flip():
                flag[...] = ~flag
                return x + 1

            return ab.cond(flag, flip, lambda: x - 1), ab.cond(flag, lambda: 1, lambda: 2)

        on_both_paths(program, ramp())

    @pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
    def test_a_python_number_may_meet_a_numpy_scalar(self, dtype):
        def program(flag, x):
            value = ab.cond(flag, lambda: x.sum(dtype=dtype), lambda: 3)
            return value, value / 7, value > 2, x * value, np.sqrt(value), float(value)

        on_both_paths(program, ramp(dtype=dtype))

    def test_branches_may_assign_to_the_dict_that_they_return(self):
        def program(flag, state):
            def double(it):
                it["x"] = it["x"] * 2
                return it

            return ab.cond(flag, double, lambda it: it, state)["x"]

        on_both_paths(program, {"x": ramp()})

    def test_dict_keys_may_come_in_any_order(self):
        def program(flag, x):
            both = ab.cond(flag, lambda: {"a": x + 1, "b": x * 2}, lambda: {"b": -x, "a": x * 5})
            return both["a"] - both["b"]

        on_both_paths(program, ramp())


@loops
class TestLoops:
    def test_functional_state(self, loop):
        def program(count, x):
            def body(i, state):
                return {
                    "x": state["x"] * 0.5 + i,
                    "pair": Pair(state["pair"].second, i),
                    "no": None,
                }

            return loop(count, body, {"x": x, "pair": Pair(7, 8), "no": None})

        assert for_some_counts(program, ramp()).explain(np.array(1), ramp()).fallbacks == []

    def test_state_updated_in_place(self, loop):
        def program(count, x):
            def body(i, it):
                it[i - 1] = it[i] * 2 + it[-1 - i]
                return it

            return loop(count, body, x)

        for_some_counts(program, ramp(5))

    def test_a_dict_updated_in_place(self, loop):
        def program(count, state):
            def body(i, it):
                it["x"] = it["x"] + i
                it["steps"] += 1
                return it

            return loop(count, body, state)["x"]

        for_some_counts(program, {"x": ramp(), "steps": 0})

    def test_the_result_may_be_changed_once_the_initial_dict_is_out_of_use(self, loop):
        def program(count, x):
            state = {"x": x * 1}
            state = loop(count, lambda i, it: {"x": it["x"] + i}, state)
            state["x"] = state["x"] * 2
            return state

        for_some_counts(program, ramp())

    @pytest.mark.parametrize("start", [0, 0.1, np.zeros((), np.float32)])
    def test_a_scalar_takes_its_type_from_the_first_iteration(self, loop, start):
        def program(count, x, start):
            total = loop(count, lambda i, it: it / 3 + x[i], start)
            return total, total / 7

        for_some_counts(program, ramp(dtype=np.float32) / 7, start)

    def test_a_scalar_may_change_its_type_in_any_iteration(self, loop):
        def program(count, x):
            def body(i, best):
                return ab.cond(x[i] > best, lambda: x[i], lambda: best * 0.9)

            return loop(count, body, 0.3)

        for_some_counts(program, np.float32([0.1, 0.2, 0.7, 0.1]))

    def test_what_the_body_hands_back_stays_a_constant(self, loop):
        def program(count, x):
            return loop(count, lambda i, it: (it[0] + it[0][: it[1]].sum(), it[1]), (x, 2))

        for_some_counts(program, ramp())

    def test_nesting(self, loop):
        def program(count, table):
            def row(i, total):
                def cell(j, total):
                    table[i, j] = ab.cond((i + j) % 2 == 0, lambda: total, lambda: table[j, i])
                    return total + table[i, j] + 1

                return loop(i + 1, cell, total)

            return loop(count, row, 0.0)

        for_some_counts(program, ramp(16).reshape(4, 4))

    def test_fallback_ops(self, loop):
        def program(count, x):
            def body(i, it):
                it[0] = np.unique(it).sum()
                return np.sort(it * x)[::-1] + np.median(it)

            before = np.sort(x)
            return loop(count, lambda i, it: body(i, it) + before + np.sort(it), x + 1)

        assert for_some_counts(program, ramp()).explain(np.array(1), ramp()).fallbacks

    def test_an_array_made_before_is_not_taken_for_a_constant(self, loop):
        def program(count, x):
            mask, order = np.zeros(4, bool), np.arange(4.0)

            def body(i, total):
                total = total + x[mask].sum() + np.sort(order)[0]
                mask[i], order[i] = True, 9
                return total

            return loop(count, body, x[0]), x[mask].sum()

        for_some_counts(program, ramp())

    def test_masks_that_were_equal_before_the_loop(self, loop):
        def program(count, x, y):
            first, second = x > 3, x > 3

            def body(i, _):
                y[first] = x[second] + i
                second[...] = np.roll(second, 1)

            loop(count, body, None)

        for_some_counts(program, ramp(), ramp())


class TestForiLoop:
    @pytest.mark.parametrize(("start", "stop"), [(0, 0), (3, 1), (0, 1), (-2, 3), (1, 4)])
    @pytest.mark.parametrize("convert", [int, np.int32, np.array])
    def test_bounds(self, start, stop, convert):
        def program(x, start, stop):
            return ab.fori_loop(start, stop, lambda i, it: (it[0] + x[i] * i, i), (0.0, -9))

        assert_agrees(program, ramp(), convert(start), convert(stop))

    def test_a_count_that_keeps_changing_needs_no_new_plans(self):
        jitted = ab.jit(lambda x, n: ab.fori_loop(0, n, lambda i, it: it + i, x), strict=True)
        for count in (5, 6, 7, 0, -1, 1000, 1):
            assert_same_values(jitted(ramp(), count), ramp() + sum(range(count)))
        assert jitted.cache_info().misses == 3

    def test_the_reference_engine_sees_the_index(self):
        def program(count, x):
            return ab.fori_loop(0, count, lambda i, it: it + x[i] * i, 0.0)

        for_some_counts(program, ramp(), reference=True)

    def test_state_that_nothing_needs_costs_nothing(self):
        def program(x):
            return ab.fori_loop(0, 9, lambda i, it: (it[0] * 0.5, it[1] + it[0].sum()), (x, x))[0]

        # One copies the argument, and one is the body.
        assert assert_agrees(program, ramp()).explain(ramp()).kernels == 2

    def test_a_window_that_moves_with_the_index(self):
        def program(x, out):
            def body(i, total):
                out[2 * i : 2 * i + 2] = x[i - 1 : i + 3 : 2] - x[5 - i : 7 - i]
                return total + x[i:i].sum()

            return ab.fori_loop(1, 5, body, x[0])

        assert_agrees(program, ramp(7) ** 2, ramp(10))

    def test_deep_nests_are_traced_in_few_passes(self):
        def program(x, depth):
            if depth == 0:
                return x + 1
            return ab.fori_loop(0, 1 + depth % 2, lambda i, it: program(it, depth - 1), x)

        # With two passes for each level, this would be past the most operations in a trace.
        assert_agrees(program, ramp(), 18)

    def test_the_plan_does_not_grow_with_the_count(self):
        def program(x, count):
            return ab.fori_loop(0, count, lambda i, it: it * 0.5 + i, x)

        short, long = (ab.jit(program, strict=True).explain(ramp(), it) for it in (10, 10**12))
        assert (short.kernels, short.arena_bytes) == (long.kernels, long.arena_bytes)

    @pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.float16, np.float32, np.complex64])
    def test_the_index_promotes_weakly(self, dtype):
        def program(x, dt):
            def body(i, it):
                it[i % 4] = i
                return it * i + (it == i) + (dt * i > 1)

            return ab.fori_loop(0, 5, body, x)

        x = ramp(dtype=dtype)
        assert assert_agrees(program, x, 0.4).explain(x, 0.4).fallbacks == []


class TestPythonNumbers:
    INTS = (0, 1, -1, 2, -7, 63, 64, 2**31, 2**53 + 1, 3037000500, 2**63 - 1, -(2**63))
    FLOATS = (0.0, -0.0, 2.5, -7.0, 2.0**53, 2.0**63, -(2.0**63), np.inf, np.nan)

    @staticmethod
    def compare(function, pairs):
        jitted = ab.jit(lambda a, b: function(a.item(), b.item()), strict=True)
        for a, b in pairs:
            arrays = np.array(a), np.array(b)
            try:
                expected = function(a, b)
                if type(expected) is int and not -(2**63) <= expected < 2**63:
                    raise OverflowError
            except (ArithmeticError, ValueError) as cause:
                with pytest.raises(type(cause)):
                    jitted(*arrays)
            else:
                assert repr(jitted(*arrays)) == repr(expected), (a, b)
        assert jitted.explain(*arrays).fallbacks == []

    @pytest.mark.parametrize(
        "name", ["add", "sub", "mul", "floordiv", "mod", "xor", "rshift", "lt"]
    )
    def test_ints_never_wrap(self, name):
        self.compare(getattr(operator, name), [(a, b) for a in self.INTS for b in self.INTS])

    @pytest.mark.parametrize(
        "function",
        [
            lambda a, b: a + 1,
            lambda a, b: a - 5,
            lambda a, b: a + -2,
            lambda a, b: -a,
            lambda a, b: abs(a),
            lambda a, b: a**2,
            lambda a, b: a / 4,
            lambda a, b: a << b % 70,
            lambda a, b: (a > 0) + (b > 0),
            lambda a, b: (a > 0) & (b > 0),
            lambda a, b: (a % 1000) / (b % 3),
            lambda a, b: (a * 1e150) ** 2 > 0,
        ],
    )
    def test_ints_with_constants(self, function):
        self.compare(function, [(a, b) for a in self.INTS for b in self.INTS])

    @pytest.mark.parametrize("name", ["mul", "truediv", "mod", "floordiv", "lt", "eq", "ge"])
    def test_ints_with_floats(self, name):
        pairs = [(a, b) for a in self.INTS for b in self.FLOATS]
        self.compare(getattr(operator, name), pairs)
        self.compare(getattr(operator, name), [pair[::-1] for pair in pairs])

    @pytest.mark.parametrize(
        "function",
        [
            lambda a, b: int(a),
            lambda a, b: math.sqrt(a),
            lambda a, b: math.log(a) > 1,
            lambda a, b: math.exp(a) > 1,
            lambda a, b: math.cos(a) < 2,
            lambda a, b: a**b > 1,
        ],
    )
    def test_functions_of_floats(self, function):
        self.compare(function, [(a, b) for a in self.FLOATS for b in (0, 3, -1, 5000)])

    def test_an_int_must_fit_the_array_that_it_meets(self):
        jitted = ab.jit(lambda x, n: ab.fori_loop(0, n, lambda i, it: it + i, x), strict=True)
        jitted(ramp(dtype=np.int8), np.array(128))
        with pytest.raises(OverflowError, match="out of bounds for int8"):
            jitted(ramp(dtype=np.int8), np.array(129))


class TestTraps:
    def test_a_value_used_only_by_the_innermost_branch(self):
        def program(x):
            t = 2 * x
            innermost = lambda: ab.cond(x > 2, lambda: t + 1, lambda: -x)  # noqa: E731
            return ab.cond(x > 0, lambda: ab.cond(x > 1, innermost, lambda: -x), lambda: -x)

        assert ab.jit(program, strict=True)(np.array(3)) == 7

    def test_a_loop_that_never_runs_keeps_its_shapes(self):
        def program(count, rows):
            def body(i, carried):
                rows[i] = carried
                return carried + 1

            return ab.fori_loop(0, count, body, 7), rows

        carried, rows = ab.jit(program, strict=True)(np.array(0), np.empty((0, 3)))
        assert (carried, rows.shape) == (7, (0, 3))

    @pytest.mark.parametrize("size", [1, 10**6])
    def test_a_loop_that_never_runs_hands_back_its_argument(self, size):
        def program(a):
            result = ab.while_loop(lambda it: it[0] < 0, lambda it: it * 2, a)
            result += 1
            return a + 0

        a = np.ones(size)
        assert_agrees(program, a)
        assert (ab.jit(program, strict=True)(a) == 2).all()

    @pytest.mark.parametrize("nested", [False, True])
    def test_a_later_branch_leaves_an_earlier_result_alone(self, nested):
        def program(x):
            first = ab.cond(x[0] > 0, lambda: x + 1, lambda: -x)
            second = lambda: ab.cond(x[0] > 1, lambda: 10 * x, lambda: -x)  # noqa: E731
            return first, ab.cond(x[0] > 2, second, lambda: -x) if nested else second()

        assert ab.jit(program, strict=True)(np.array([3])) == ([4], [30])

    def test_a_write_in_the_condition_reaches_the_caller(self):
        def program(counter):
            def keep_going(i):
                counter[...] += 1
                return i < 3

            counter += 10
            ab.while_loop(keep_going, lambda i: i + 1, 0)

        counter, jitted = np.zeros(1), ab.jit(program, strict=True)
        for expected in (14, 28):
            jitted(counter)
            assert counter[0] == expected

    def test_a_variable_is_initialised_on_first_use(self):
        def read(variable, is_initialised):
            def initialise():
                variable[...], is_initialised[...] = 5, True
                return np.full(2, 5.0)

            return ab.cond(is_initialised, lambda: variable, initialise) + 1

        for flag in (YES, NO):
            assert_agrees(read, ramp(2), flag)
