"""Loops that cannot stay rolled, functions whose source is in doubt, and what the report says."""

import importlib.util
import linecache
import math
import os
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest

import anabranch as ab
from agreement import assert_agrees
from anabranch.trace import attempt, record
from sources import function_from

X = np.arange(1.0, 9.0)


def outcomes(fn, *args, exact=True):
    """What became of each loop, by its line within the function: True, or why it was unrolled."""
    first = fn.__code__.co_firstlineno
    report = assert_agrees(fn, *args, exact=exact).explain(*args)
    lines = ((int(it.location.rpartition(":")[2]) - first, it) for it in report.loops)
    return {line: it.is_rolled or it.reason for line, it in lines}


class TestUnrolling:
    def test_only_the_loop_that_indexes_a_list(self):
        def program(x, weights):
            for _ in range(100):
                for k in range(len(weights)):
                    for i in range(len(x)):
                        x[i] = (x[i] + weights[k]) % 7

        reason = "a size, a slice or a count depends on a loop's index or variables"
        assert outcomes(program, X, [1.0, 2.0, 3.0, 4.0, 5.0]) == {1: True, 2: reason, 3: True}

    def test_effects_happen_once_and_in_order(self):
        def program(x):
            history, steps = [], iter(range(100))
            for _ in range(6):
                for i in range(len(x)):
                    x[i] += 1
                history.append((next(steps), x.sum()))
            return history

        found = outcomes(program, X)
        assert found[3] is True and "from outside it" in found[2]

    def test_a_value_that_is_needed_after_its_loop(self):
        def program(x):
            size = 1
            while size < len(x) + 1:
                size *= 2
            for i in range(len(x)):
                x[i] += size
            return [x] * size

        found = outcomes(program, X)
        assert found[4] is True and "depends on a loop's" in found[2]

    def test_a_shape_that_changes(self):
        def program(x):
            for _ in range(6):
                x = x[1:] - x[:-1] * 2
            return x

        assert "shape" in outcomes(program, X)[1]

    def test_an_unrolled_loop_may_still_be_left_by_data(self):
        def program(x, limits):
            for at, limit in enumerate(limits):  # noqa: B007
                if x.sum() > limit:
                    break
                x += 1
            return at

        assert outcomes(program, X, [50.0, 50.0, 50.0, 99.0]) == {1: "it goes through a list"}

    def test_ints_that_outgrow_64_bits_in_a_short_loop_stay_exact(self):
        def program(x):
            factorial, total = 1, 0.0
            for n in range(1, 30):
                factorial *= n
                total += x[0] / factorial
            for n in range(70):
                total += x[1] / 2**n
            stride = 1
            for _ in range(10):
                stride *= 2
            a, b = 0, 1
            for _ in range(100):
                a, b = b, a + b
            return total, factorial, stride, a

        found = outcomes(program, X)
        assert all("64 bits" in found[line] for line in (2, 5, 11)) and found[8] is True

    def test_tiny_loops_fuse_unless_they_hold_a_rolled_one(self):
        def program(a, x):
            out = np.zeros((6, 6))
            for i in range(3):
                for j in range(3):
                    out += a[i : i + 6, j : j + 6]
            for _ in range(3):
                for i in range(len(x)):
                    x[i] *= 2
            return out

        tiny = "it has at most 4 iterations"
        assert outcomes(program, np.outer(X, X), X) == {2: tiny, 3: tiny, 5: True, 6: True}

    def test_a_nest_of_tiny_loops_is_unrolled_only_so_far(self):
        def program(x):
            for i in range(4):
                for j in range(4):
                    for k in range(4):
                        x[i + j] += k

        tiny = "it has at most 4 iterations"
        assert outcomes(program, X) == {1: True, 2: tiny, 3: tiny}

    def test_generators_and_comprehensions(self):
        def halves(x):
            for _ in range(6):
                yield (x := x / 2)

        def program(x):
            return [it + 1 for it in halves(x)]

        assert outcomes(program, X) == {-3: "it is in a generator", 1: "it is a comprehension"}

    def test_a_handler_in_a_loop_still_catches(self):
        def program(x):
            for i in range(10):
                try:
                    x[i] += 1
                except IndexError:
                    x[0] -= 1

        assert "try" in outcomes(program, X)[1]


class TestGivingUp:
    def test_a_long_loop_is_given_up_long_before_the_budget_is_spent(self, monkeypatch):
        def program(x):
            history = []
            for _ in range(60_000):
                history.append(x[0] * 2)
            return len(history)

        counted, count = [], record.Record.count_operation
        monkeypatch.setattr(record.Record, "count_operation", lambda it: counted.append(count(it)))
        message = r"100,000 operations, and at line \d+ the loop cannot stay rolled: .* a list"
        with pytest.warns(ab.FallbackWarning, match=message):
            assert ab.jit(program)(X) == 60_000
        assert len(counted) < 3000
        with pytest.raises(RuntimeError, match=message):
            ab.jit(program, strict=True)(X)

    def test_so_is_one_without_source_unless_it_can_end_early(self, monkeypatch):
        text = "def program(x):\n for i in range(10**5):\n  x[i % 4] += 1\n"
        exec(text, whole := {})
        exec(f"{text}  if i > 600: break", early := {})
        assert_agrees(early["program"], X)
        counted, count = [], record.Record.count_operation
        monkeypatch.setattr(record.Record, "count_operation", lambda it: counted.append(count(it)))
        with pytest.warns(ab.FallbackWarning, match="100,000 operations.* no source"):
            ab.jit(whole["program"]).explain(X)
        assert len(counted) < 3000

    def test_an_effect_that_depends_on_data(self):
        def program(x):
            found = []
            for i in range(len(x)):
                if x[i] > 5:
                    found.append(i)
            return found

        jitted = ab.jit(program)
        with pytest.warns(ab.FallbackWarning, match="the branch cannot be recorded: .* a list"):
            assert jitted(X) == [5, 6, 7]

    def test_printing_happens_once_per_iteration(self, capsys):
        def program(x):
            for i in range(6):
                x += 1
                if i % 2:
                    print(i, end="")

        jitted = ab.jit(program)
        with pytest.warns(ab.FallbackWarning, match="print"):
            jitted(x := X.copy())
        assert capsys.readouterr().out == "135" and np.array_equal(x, X + 6)
        (loop,) = jitted.explain(X).loops
        assert not loop.is_rolled and "plain Python" in loop.reason


SOURCE = """
def program(x):
    for i in range(len(x)):
        x[i] += 1
"""


class TestSource:
    def test_without_any_a_loop_is_unrolled(self):
        exec(SOURCE, namespace := {})
        assert outcomes(namespace["program"], X) == {1: "Python has no source for it"}

    def test_without_any_the_warning_about_a_condition_says_so(self):
        with pytest.warns(ab.FallbackWarning, match="a condition depends .* no source"):
            assert ab.jit(eval("lambda x: 1 if x[0] else 2"))(X) == 1

    @pytest.mark.parametrize("edited", [SOURCE.replace("+= 1", "+= 2"), "def (", "\n" + SOURCE])
    def test_a_file_that_was_edited_is_not_believed(self, tmp_path, edited):
        (path := tmp_path / "edited.py").write_text(SOURCE)
        specification = importlib.util.spec_from_file_location("edited", path)
        specification.loader.exec_module(module := importlib.util.module_from_spec(specification))
        path.write_text(edited)
        assert outcomes(module.program, X) == {1: "its source is not that of the code that runs"}

    def test_lines_that_were_cached_before_an_edit_are_read_again(self, tmp_path):
        (path := tmp_path / "reloaded.py").write_text("")
        path.write_text("old = 1\n")
        linecache.getlines(str(path))
        path.write_text(SOURCE)
        exec(compile(SOURCE, str(path), "exec"), namespace := {})
        assert outcomes(namespace["program"], X) == {1: True}

    def test_code_that_pytest_has_rewritten_is_not_believed(self):
        def program(x):
            for i in range(len(x)):
                assert i >= 0
                x[i] += 1

        assert outcomes(program, X) == {1: "its source is not that of the code that runs"}

    def test_lambdas_on_one_line_are_told_apart(self):
        text = (
            "program = (lambda x: 1 if x[0] else 2, lambda x: 3 if x[0] else 4,"
            " lambda: lambda x: 5 if x[0] else 6)"
        )
        first, second, maker = function_from(text)
        assert [ab.jit(it, strict=True)(X) for it in (first, second, maker())] == [1, 3, 5]

    def test_decorators_defaults_and_future_imports(self):
        program = function_from("""
from __future__ import annotations
import functools

def twice(function):
    @functools.wraps(function)
    def wrapper(*args, **options) -> Undefined:
        return function(*args, **options) if args[0][0] > 0 else args[0][0]
    return wrapper

@twice
def program(x: Undefined, /, scale=2.0, *, shift=1.0):
    def inner(value: Undefined) -> Undefined:
        return value * scale if value > 3 else shift
    return sum(inner(it) for it in x)
""")
        assert all(it.is_rolled for it in assert_agrees(program, X).explain(X).loops)

    def test_a_notebook(self, tmp_path):
        cells = [
            "import numpy as np, anabranch as ab\n%time y = 1\n"
            "@ab.jit(strict=True)\ndef f(x):\n while np.sum(x) > 1:\n  x = x / 2\n return x",
            "!true\nimport asyncio\nawait asyncio.sleep(0)\n"
            "@ab.jit(strict=True)\ndef g(x):\n    return x if np.sum(x) > 1 else -x",
            "x = np.ones(4)\nprint('found', f(x)[0], g(x)[0], f.explain(x).loops[0].is_rolled)",
        ]
        script = (
            "from IPython.core.interactiveshell import InteractiveShell as Shell\n"
            f"for cell in {cells!r}: Shell.instance().run_cell(cell, True).raise_error()"
        )
        environment = os.environ | {"IPYTHONDIR": str(tmp_path)}
        done = subprocess.run(
            [sys.executable, "-c", script], env=environment, capture_output=True, text=True
        )
        assert "found 0.25 1.0 True" in done.stdout, done.stdout + done.stderr


def test_the_report_tells_of_each_loop_at_its_line():
    def program(a, names):
        for i in range(len(a)):
            for j in range(len(a)):
                a[i, j] = math.sqrt(i + j)
        for _ in names:
            a += 1

    report = ab.jit(program, threads=2).explain(np.ones((900, 900)), ["a"])
    line = program.__code__.co_firstlineno
    outer, inner, unrolled = report.loops
    assert outer.is_rolled and outer.is_in_kernel and inner.is_in_kernel
    assert f"{__file__}:{line + 1}: rolled, in one kernel" in str(report)
    assert str(unrolled) == f"{__file__}:{line + 4}: unrolled: it goes through a list"


def test_many_loops_that_must_be_unrolled_do_not_each_cost_a_trace():
    def traces(count):
        loop = "\n for i in range(5):\n  seen.append(x * i)"
        program = function_from(f"def program(x):\n seen = []{loop * count}\n return sum(seen)")
        with patch.object(attempt, "run", wraps=attempt.run) as run:
            assert_agrees(program, np.arange(3.0))
        return run.call_count

    assert traces(40) == traces(10)
