"""Python's own loops and branches under jit: they stay in the plan, and mean what they did."""

import collections
import dataclasses
import itertools

import numpy as np
import pytest

import anabranch as ab
from agreement import assert_agrees
from anabranch.trace.control import loops
from sources import function_from

X = np.array([3.0, -1.0, 4.0, 1.0, -5.0, 9.0, 2.0, 6.0])
K = np.array([2, 0, 5, 7, -3, 1])
STEPS = 0


def assert_rolled(fn, *args, exact=True):
    """Assert that it agrees with plain Python, and that nothing is left to Python. The report."""
    report = assert_agrees(fn, *args, exact=exact).explain(*args)
    assert [it for it in report.loops if not it.is_rolled] == [] and report.fallbacks == []
    return report


class TestFor:
    @pytest.mark.parametrize(
        "items",
        [
            "range(8)",
            "range(7, -1, -1)",
            "range(1, 20, 3)",
            "range(30, 2, -4)",
            "range(k[0], k[3])",
            "range(k[3], k[0])",
            "range(k[3], k[4], k[4])",
            "range(k[4], k[3], k[0])",
            "range(k[3], k[4], -2)",
            "reversed(range(2, 19, 3))",
            "reversed(range(k[4], k[3], 4))",
            "k",
            "reversed(k)",
            "k[k > 0]",
            "k[: k[2]]",
            "np.arange(9)",
        ],
    )
    def test_the_items_and_the_last_of_them(self, items):
        source = f"""
def program(k):
    digest, item = 0, -99
    for item in {items}:
        digest = (digest * 31 + item) % 1009
    return digest, item
"""
        assert len(assert_rolled(function_from(source), K).loops) == 1

    def test_ndenumerate_sees_earlier_writes(self):
        def program(x):
            out = np.ones((2, 4))
            for (i, j), value in np.ndenumerate(out):
                out[i, (j + 1) % 4] += value * x[j]
            return out

        assert_rolled(program, X)

    def test_counting_without_end(self):
        def program(x):
            for step in itertools.count(3):
                x *= 0.5
                if x.max() < 1e-6 * step:
                    break
            return step

        assert_rolled(program, X.copy())

    def test_enumerate_and_zip_nest_and_stop_at_the_shortest(self):
        def program(x, k):
            out = np.zeros(10)
            for at, (a, (n, b), c) in enumerate(zip(x, enumerate(k), reversed(x)), start=2):  # noqa: B905
                out[at] = a * n + b - c
            return out, at, a

        assert_rolled(program, X, K)

    def test_grids(self):
        def program(a, k):
            for i, j in np.ndindex(a.shape):
                a[i, j] += a[i - 1, j - 1]
            for i, j in itertools.product(range(1, k[2]), range(k[0], -1, -1)):
                a[i, j] *= a[i - 1, j]
            for i, j in itertools.product(range(k[4]), range(k[4])):
                a[i, j] = 0

        assert_rolled(program, np.arange(18.0).reshape(6, 3), K)

    def test_rows_are_views_and_elements_are_read_when_reached(self):
        def program(a, x):
            for row in a:
                row += row[0]
            for at, value in enumerate(x):
                x[(at + 1) % len(x)] += value

        assert_rolled(program, np.arange(18.0).reshape(6, 3), X)

    def test_assigning_to_the_index_or_the_bound_does_not_steer(self):
        def program(x):
            n = len(x)
            for i in range(n):
                x[i] = n
                i += 2
                n -= 1
            return i, n

        assert_rolled(program, X)

    def test_a_triangle_needs_no_checks(self, monkeypatch):
        def program(a):
            for i in range(len(a)):
                for j in range(i + 1, len(a)):
                    for k in reversed(range(i, j)):
                        a[i, j] += a[k, j - i - 1]

        monkeypatch.setenv("ANABRANCH_NESTS", "0")
        report = assert_rolled(program, np.arange(49.0).reshape(7, 7))
        assert "for" in report.listing and "index" not in report.listing

    def test_a_bound_that_is_tiny_only_at_first(self):
        def program(x):
            count = 2
            for i in range(len(x)):
                for j in range(count):
                    x[j] += i
                count = i

        assert len(assert_rolled(program, X).loops) == 2

    def test_a_count_that_keeps_changing_gets_one_plan(self):
        @ab.jit(strict=True)
        def program(x, steps):
            for _ in range(steps):
                x = x + 1
            return x

        for steps in (5, 6, 7, 0, 1, 1000):
            assert np.array_equal(program(X, steps), X + steps)
        assert program.cache_info().misses == 3

    @pytest.mark.parametrize("limit", [-9.0, 3.5, 99.0])
    def test_break_continue_and_else(self, limit):
        def program(x, limit):
            total = 0
            for i in range(len(x)):
                if x[i] < 0:
                    continue
                for j in range(i):
                    if x[j] > limit:
                        break
                    total += j
                else:
                    x[i] += 1
                    continue
                if total > 2:
                    break
            else:
                total = -total
            return total, i

        assert_rolled(program, X, limit)

    def test_a_break_ends_the_loop_at_once(self):
        def program(x):
            for i in range(2**52):
                if x[i] > 5:
                    break
            return i

        assert_rolled(program, X)


class TestWhile:
    def test_convergence(self):
        def program(a, tolerance):
            x, error, steps = np.ones_like(a), np.inf, 0
            while error > tolerance and steps < 50:
                x = 0.5 * (x + a / x)
                error = np.abs(x * x - a).max()
                steps += 1
            return x, error, steps

        assert_rolled(program, np.abs(X), 1e-12)

    def test_the_condition_is_not_asked_after_a_break(self):
        def program(x):
            i = 0
            while x[i] < 99:
                i += 1
                if i == len(x):
                    break
            else:
                i = -1
            return i

        assert_rolled(program, X)
        assert_rolled(program, X * 20)

    def test_a_condition_may_assign_and_write(self):
        def halve(x):
            x /= 2
            return x.max()

        def program(x):
            count = 0
            while (peak := halve(x)) > 1:
                count += 1
            else:
                count += 100
            while halve(x) > 0.01:
                pass
            return peak, count

        assert_rolled(program, X)


class TestBranches:
    @pytest.mark.parametrize("at", range(5))
    def test_elif_and_early_returns(self, at):
        def program(x, value):
            if value[0] > 3:
                return x * 2, 1
            elif value[0] > 0:
                x += 1
            elif value[0] > -2:
                if x.sum() > 0:
                    return x, 2
            else:
                x = -x
            return x, 3

        assert_rolled(program, X, X[at : at + 1].copy())

    @pytest.mark.parametrize(
        "expression",
        [
            "a and b",
            "a or b or 7",
            "not a",
            "bool(a)",
            "(not a) is True, (not b) is not False, (a > b) is True",
            "a and x[int(b)] > 0",
            "a if b > a else 1",
            "-2 < a <= b != 4",
            "a > 99 < x[int(a) + 99]",
            "a in (0, 4) or b not in [1.0]",
            "(x if a else -x)[2:]",
        ],
    )
    def test_expressions_give_their_operands_and_stop_early(self, expression):
        program = function_from(f"def program(x):\n a, b = x[:2]\n return {expression}")
        for start in ([0.0, 50.0], [-1.0, 4.0], [np.nan, 0.0]):
            assert_rolled(program, np.r_[start, X])

    def test_a_condition_that_is_known_is_left_to_python(self):
        def program(x, name, scale):
            if name == "other":
                print("this cannot be recorded")
            if np.arange(3).sum() == 3 and scale > 0:
                x = [x * scale]
            return x

        assert assert_rolled(program, X, "this", 2.0).kernels == 1

    def test_a_return_from_inside_loops_and_with(self):
        def program(a, wanted):
            with np.errstate(all="ignore"), ab.stream("search"):
                for i, row in enumerate(a):
                    for j in range(len(row)):
                        if row[j] == wanted:
                            return i, j
                        row[j] = 0
            return -1, -1

        for wanted in (17.0, 99.0):
            assert_rolled(program, np.arange(30.0).reshape(5, 6), wanted)

    @pytest.mark.parametrize("limit", [0.5, 99.0])
    def test_results_of_one_structure_on_all_paths(self, limit):
        def endless(x):
            while True:
                x = x / 2
                if x.max() < limit:
                    return {"x": x, "notes": [x.max(), (1, [2])]}

        def with_else(x):
            for value in x:
                if value > limit:
                    return [value]
            else:
                return [x[1]]

        def inside_with(x):
            with np.errstate(all="ignore"):
                for value in x:
                    if value > limit:
                        return value
                return x[1]

        def bare(x):
            for i in range(len(x)):
                if x[i] > limit * 8:
                    return
                x[i] = 0

        for program in (bare, endless, with_else, inside_with):
            assert_rolled(program, X)

    def test_a_return_that_an_error_cancels(self):
        class Swallowing:
            def __enter__(self):
                pass

            def __exit__(self, *_):
                return True

        class Failing(Swallowing):
            def __exit__(self, *_):
                raise KeyError

        def program(x, flag):
            try:
                with Failing():
                    if flag:
                        return x
            except KeyError:
                x = x + 1
            else:
                x = x + 2
            with Swallowing(), Failing():
                if flag:
                    return x * 2
            return x * 3

        assert_rolled(program, X, True)


class TestVariables:
    @pytest.mark.parametrize("start", ["0", "0.0", "False", "np.float32(1)", "x[0]"])
    @pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
    def test_a_scalar_has_the_type_that_its_path_gives_it(self, start, dtype):
        program = function_from(f"""
def program(x, n):
    total = {start}
    for i in range(n[0]):
        total = total * 2 + x[i]
    return total
""")
        for count in (0, 3):
            assert_rolled(program, X.astype(dtype), np.array([count]))

    def test_a_scalar_or_none_may_become_an_array(self):
        def program(a):
            total, previous = 0, None
            for row in a:
                if previous is not None:  # noqa: SIM108
                    total = total + row * previous
                else:
                    total = total + row
                previous = row
            return total

        assert_rolled(program, np.arange(18.0).reshape(6, 3))

    @pytest.mark.parametrize("steps", [5, 6])
    def test_arrays_are_swapped_and_rebound(self, steps):
        def program(old, new):
            pair = old * 1, 0
            for step in range(steps):
                new[1:-1] = old[2:] - old[:-2]
                old, new = new, old
                pair = pair[0] + old, step
            return old, new, pair

        assert_rolled(program, X, np.zeros(8))

    def test_a_variable_that_is_unbound_on_the_path_taken_raises(self):
        @ab.jit(strict=True)
        def program(x):
            for i in range(len(x)):
                if x[i] > 5:
                    last = i, x * i
            return last

        assert program(X)[0] == 7 and np.array_equal(program(X)[1], X * 7)
        with pytest.raises(UnboundLocalError, match="'last'"):
            program(-np.abs(X))

    def test_a_variable_from_the_iteration_before(self):
        def program(x):
            for i in range(len(x)):
                if i:
                    x[i] -= previous  # noqa: F821
                previous = x[i]  # noqa: F841

        assert_rolled(program, X)

    def test_a_deleted_variable(self):
        @ab.jit(strict=True)
        def program(x):
            y = x + 1
            if x[0] > 0:
                del y
            return y

        assert np.array_equal(program(-X), 1 - X)
        with pytest.raises(UnboundLocalError):
            program(X)

    def test_closures_see_and_set_variables(self):
        def program(x):
            count = 0

            def tally(value):
                nonlocal count
                if value > 0:
                    count += 1

            def scaled():
                return x[i] * count

            for i in range(len(x)):
                tally(x[i])
                x[i] = scaled()
            return count, scaled()

        assert_rolled(program, X)

    def test_attributes_and_items_are_carried(self):
        @dataclasses.dataclass
        class Solver:
            u: np.ndarray
            time: float = 0.0

            def step(self, notes):
                self.u = self.u * 0.5
                self.time += 0.25
                if self.u.max() > 1:
                    notes["large"][0] += 1

        def program(solver, notes):
            for _ in range(9):
                solver.step(notes)

        assert_rolled(program, Solver(X), {"large": [0]})

    def test_globals_and_closure_variables_from_outside_are_carried(self, monkeypatch):
        monkeypatch.setitem(globals(), "STEPS", 1)
        total = 0.5

        @ab.jit(strict=True)
        def program(x):
            global STEPS
            nonlocal total
            for value in x:
                if value > 0:
                    STEPS += 1
                    total += value

        program(X)
        program(X)
        assert (STEPS, total, type(STEPS)) == (13, 50.5, int)
        assert all(it.is_rolled for it in program.explain(X).loops)

    def test_methods_with_super_and_private_names(self):
        class Base:
            def weight(self, value):
                return value if value > 0 else -value

        class Derived(Base):
            def __init__(self):
                self.__scale = 2.0

            def weight(self, x):
                __total: float = 0.0
                for value in x:
                    __total += super().weight(value) * self.__scale
                return __total

        assert_rolled(Derived().weight, X)

    def test_named_tuples_keep_their_type(self):
        Best = collections.namedtuple("Best", "at value")

        def program(x):
            best = Best(0, x[0])
            for at, value in enumerate(x):
                best = Best(at, value) if value > best.value else best
            return best

        assert_rolled(program, X)


class TestErrors:
    def test_raise_and_assert_happen_only_if_reached(self):
        program = function_from("""
def program(x):
    for i in range(len(x)):
        assert x[i] != 0, "a zero"
        if x[i] > 10:
            raise TypeError("too large")
        x[i] = 1 / x[i]
""")
        jitted = assert_agrees(program, X)
        with pytest.raises(AssertionError, match=r">:4: a zero"):
            jitted(X - 2)
        with pytest.raises(TypeError, match=r">:6: too large") as caught:
            jitted(x := X * 2)
        assert isinstance(caught.value, ab.Error)
        assert np.array_equal(x[:4], 1 / (X[:4] * 2)) and np.array_equal(x[5:], X[5:] * 2)

    @pytest.mark.parametrize(
        ("statement", "needs_python"),
        [
            ("raise np.linalg.LinAlgError(f'pivot {i - 1} of {len(x)} {{is}} {name!r}')", False),
            ("raise ValueError('{} is {:.2f}'.format(name, x[i]))", False),
            ("assert x[i] > 0, f'{x[i]!r}'", False),
            ("raise RuntimeError(f'{total} at {i:03}')", True),
        ],
    )
    def test_a_message_may_hold_values_of_the_run(self, statement, needs_python):
        program = function_from(f"""
def program(x, name):
    total = 0
    for i in range(len(x)):
        if x[i] <= 0:
            {statement}
        total += x[i]
""")
        jitted = assert_agrees(program, np.abs(X), "it")
        assert bool(jitted.explain(X, "it").fallbacks) == needs_python
        for x in (-X, X, X + 1, X + 2):
            with pytest.raises(Exception) as expected:
                program(x, "it")
            with pytest.raises(expected.type) as caught:
                jitted(x, "it")
            assert str(caught.value).endswith(f">:6: {expected.value.args[0]}")

    def test_what_a_failing_branch_assigns_stays_in_it(self):
        def program(x, notes):
            if x[0] < 0:
                notes["has failed"] = True
                raise ValueError(f"{x[0]} is negative")

        assert_rolled(program, X, {"has failed": False})

    def test_a_loop_that_always_fails_does_so_before_its_variables_are_missed(self):
        def program(x):
            for i in range(9):
                last = x[99] + i
            return last

        with pytest.raises(IndexError):
            ab.jit(program)(X)

    def test_a_bad_index_writes_nothing_astray(self):
        @ab.jit(strict=True)
        def program(x, k):
            for i in range(k[0]):
                x[i] = 0

        memory = np.ones(12)
        with pytest.raises(IndexError, match="index 8 is out of bounds"):
            program(memory[:8], np.array([11]))
        assert memory[8:].all()

    def test_bad_ranges(self):
        program = ab.jit(lambda k: sum(i for i in range(0, 9, k[0])))
        with pytest.raises(ValueError, match="must not be zero"):
            program(np.array([0]))
        with pytest.raises(TypeError, match="cannot be interpreted as an integer"):
            program(np.array([1.0]))

    def test_an_array_as_a_condition_is_ambiguous(self):
        with pytest.raises(ValueError, match="ambiguous"):
            ab.jit(lambda x: 1 if x > 0 else 2, strict=True)(X)

    def test_a_traceback_has_the_lines_and_the_name_of_the_function(self):
        program = function_from("""
def program(x, names):
    for name in names:
        if name:
            x = x + np.ones(3)
""")
        with pytest.raises(ValueError, match=r">:5: operands") as caught:
            ab.jit(program)(X, ["a"])
        own = [it for it in caught.traceback if str(it.path).startswith("<generated")]
        assert [(it.name, it.lineno + 1) for it in own] == [("program", n) for n in (3, 4, 5)]


class TestCost:
    @staticmethod
    def traces(monkeypatch, program, *args):
        steps = []
        step = loops._step
        monkeypatch.setattr(loops, "_step", lambda *args: steps.append(1) or step(*args))
        ab.jit(program, strict=True).explain(*args)
        return len(steps)

    def test_each_body_is_traced_once(self, monkeypatch):
        def program(a):
            total = a[0, 0]
            for i in range(len(a)):
                for j in range(i):
                    row = a[i, :j]
                    total += row.sum()
                    a[i, j] = total

        assert self.traces(monkeypatch, program, np.ones((500, 500))) == 2

    @pytest.mark.parametrize("zero", ["0.0", "0"])
    def test_sums_that_change_type_do_not_make_nesting_exponential(self, monkeypatch, zero):
        depth, lines = 7, ["def program(x):"]
        for level in range(1, depth + 1):
            lines += (" " * level + it for it in (f"s{level} = {zero}", "for v in x:"))
        lines.append(" " * (depth + 1) + f"s{depth + 1} = v")
        lines += (" " * (it + 1) + f"s{it} += s{it + 1}" for it in range(depth, 0, -1))
        program = function_from("\n".join([*lines, " return s1"]))
        assert self.traces(monkeypatch, program, X) <= depth * (depth + 3)
        assert ab.jit(program)(np.ones(5)) == 5**depth

    def test_an_inner_index_that_is_read_after_its_loop_ties_no_iterations(self):
        def program(x, out):
            for i in range(len(x)):
                z = x[i]
                for k in range(100):  # noqa: B007
                    z = z * z + x[i]
                    if z > 2:
                        break
                out[i] = k

        arguments = np.linspace(0, 1, 100_000), np.zeros(100_000)
        assert ab.jit(program, threads=2).explain(*arguments).loops[0].is_parallel
        assert_rolled(program, *(it[::5000] for it in arguments))

    def test_the_plan_does_not_grow_with_the_trips(self):
        def program(x, steps):
            for _ in range(steps):
                x[1:] += x[:-1]

        short, long = (ab.jit(program).explain(X, it) for it in (10, 10**12))
        assert (short.kernels, short.arena_bytes) == (long.kernels, long.arena_bytes)
