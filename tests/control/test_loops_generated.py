"""Generated Python with nested loops, branches, exits and index arithmetic, against running it."""

import warnings

import numpy as np
import pytest
from hypothesis import event, given, note, settings
from hypothesis import strategies as st

import anabranch as ab
from agreement import Snapshot, assert_agrees
from sources import function_from

SIZE = 6
DEEPEST = 3
MOST_LINES = 14
"""No more loops or branches are begun after so many, since they take time to compile."""
EXAMPLES = settings().max_examples // 4

HELPERS = """
def first_above(values, limit):
    for position, value in enumerate(values):
        if value > limit:
            return position
    return -1

def clamp(value, low, high):
    if value < low:
        return low
    elif value > high:
        return high
    return value
"""
INTS = ("p", "q", "r")
NUMBERS = ("s", "t")
ARRAYS = ("a", "b", "c")
ITERABLES = (
    "range({size})",
    "range({k}, {size})",
    "range({i} % 7)",
    "range({i} % 3, {j} % 7)",
    "range({size} - 1, -1, -1)",
    "range({i} % 7, -2, -2)",
    "range(1, 12, {i} % 3 + 1)",
    "reversed(range({k}, {size}))",
    "range(int({a}[{k}]) % 5)",
    "range(2)",
    "[0, 3, 1]",
)


class Writer:
    """Draws source code. The numbers are small whole ones, so answers are exact. `s` and `t` take
    any type of scalar, and `u` may be unbound.
    """

    def __init__(self, choose, may_fail):
        self.choose, self.may_fail, self.lines = choose, may_fail, []
        self.indices, self.loops = [], 0

    def pick(self, *choices):
        return self.choose(choices)

    def fill(self, *templates):
        writer = self

        class Fields(dict):
            def __missing__(self, key):
                return writer.field(key)

        return self.pick(*templates).format_map(Fields())

    def field(self, key):
        match key:
            case "size":
                return SIZE
            case "k":
                return self.pick(0, 1, 2, 3)
            case "i" | "j":
                return self.pick(*self.indices[::-1], *INTS)
            case "a":
                return self.pick(*ARRAYS)
            case "s":
                return self.pick(*NUMBERS)
            case "at":
                risky = ("{i}", "{i} - {j}", "{i} + 1") if self.may_fail else ()
                return self.fill("{i} % {size}", "({i} + {j}) % {size}", "-1 - {i} % 5", *risky)
            case "int":
                return self.fill(
                    "{i} + {k}",
                    "({i} * {j} + 1) % 11",
                    "int({a}[{at}]) % 9",
                    "min({i}, {j} + 1)",
                    "max(0, abs({i} - {j}) // 2)",
                    "{i} if {test} else {j}",
                    "{i} and {j} or {k}",
                    "first_above({a}, {i})",
                    "clamp({i}, 1, {j})",
                    "sum(x * {i} for x in range({j} % 6) if x != {k}) % 13",
                    *(("{i} // ({j} - 2)", "u") if self.may_fail else ()),
                )
            case "number":
                return self.fill(
                    "{a}[{at}]",
                    "({s} + {a}[{at}]) % 17",
                    "m[{at}, {at}] - {i}",
                    "float({i})",
                    "max({s}, {a}[{at}])",
                    "{s} if {test} else {i}",
                    "{i}",
                )
            case "comparison":
                return self.fill(
                    "{a}[{at}] > {k}",
                    "{i} % 2",
                    "{i} < {j}",
                    "{k} <= {i} < {a}[{at}]",
                    "{s} > {k}",
                    "{i} in (1, 4)",
                    "any(x == {i} for x in {a})",
                )
        simple = "{comparison}"
        return self.fill(
            simple, f"not {simple}", f"({simple} and {simple})", f"({simple} or not {simple})"
        )

    def emit(self, depth, *templates):
        self.lines.append("    " * depth + self.fill(*templates))

    def block(self, depth):
        for _ in range(self.pick(1, 2, 3)):
            kinds = [self.simple]
            if depth <= DEEPEST and len(self.lines) < MOST_LINES:
                kinds = [self.for_loop, self.simple, self.branch, self.while_loop, self.simple]
            self.pick(*kinds, *[self.exit] * (depth > 1 and len(self.lines) < 2 * MOST_LINES))(
                depth
            )

    def simple(self, depth):
        target = self.pick(*INTS)
        self.emit(
            depth,
            "{a}[{at}] = {number}",
            f"{target} = {{int}}",
            f"{target} += 1",
            "{s} = {number}",
            "m[{at}, {at}] += {i}",
            "m[{at}] = {a} - m[{at}] % 5",
            "{a} += {i}",
            "{a} = ({a} + {a}) % 7",
            self.pick("a, b = b, a", "b, c = c, b", "c = a"),
            "u = {i}",
            "box.count = (box.count + {i}) % 10",
        )

    def exit(self, depth):
        self.emit(depth, "if {test}:")
        exits = ("break", "continue") * 2 * bool(self.loops)
        failures = ("raise KeyError('no')", "assert {test}") * self.may_fail
        self.emit(depth + 1, *exits, "return p, {i}, r, s, t, box.count, a, b + c", *failures)

    def branch(self, depth):
        for header in ("if {test}:", *self.pick((), ("else:",), ("elif {test}:", "else:"))):
            self.emit(depth, header)
            self.block(depth + 1)

    def for_loop(self, depth):
        index = self.pick(f"i{depth}", f"i{depth}", "r")
        self.emit(
            depth,
            *(f"for {index} in {it}:" for it in ITERABLES),
            f"for {index}, t in enumerate({{a}}, {{k}}):",
            f"for {index}, (s, t) in enumerate(zip({{a}}, reversed({{a}}))):",
        )
        self.body(depth, index)

    def while_loop(self, depth):
        self.emit(depth, f"n{depth} = 0")
        self.emit(depth, f"while n{depth} < 5 and {{test}}:", f"while n{depth} < {{i}} % 7:")
        self.emit(depth + 1, f"n{depth} += 1")
        self.body(depth, f"n{depth}")

    def body(self, depth, index):
        self.loops += 1
        self.indices.append(index)
        self.block(depth + 1)
        self.indices.pop()
        self.loops -= 1
        if self.pick(False, False, False, True):
            self.emit(depth, "else:")
            self.block(depth + 1)


@st.composite
def programs(draw, may_fail):
    return write(Writer(lambda choices: draw(st.sampled_from(choices)), may_fail))


def write(writer):
    writer.lines += ["def program(a, b, m):", "    box = Box()", "    c = np.arange(6.0)"]
    writer.emit(1, "p, q, r, s, t = 0, int(a[0]), 2, 0, 1.0")
    writer.lines.append("    if a[1] > 1: u = 1")
    writer.for_loop(1)
    writer.block(1)
    writer.emit(1, "return p, q, r, s, t, box.count, a, b + c")
    box = "class Box:\n    def __init__(self):\n        self.count = 0\n"
    return "\n".join([HELPERS, box, *writer.lines, ""])


def arguments(seed):
    values = np.random.default_rng(seed).integers(0, 6, (SIZE + 2, SIZE)).astype(float)
    return values[0].copy(), values[1].copy(), values[2:].copy()


@pytest.mark.generated
@settings(max_examples=EXAMPLES)
@given(programs(may_fail=False), st.integers(0, 99))
def test_values_types_and_effects_are_those_of_plain_python(source, seed):
    note(source)
    jitted = assert_agrees(function_from(source), *arguments(seed))
    reasons = {it.reason for it in jitted.explain(*arguments(seed)).loops if not it.is_rolled}
    assert reasons <= {
        "it has at most 4 iterations",
        "it goes through a list",
        "its condition is false from the start",
    }


@pytest.mark.generated
@settings(max_examples=EXAMPLES)
@given(programs(may_fail=True), st.integers(0, 99))
def test_errors_are_those_of_plain_python(source, seed):
    note(source)
    program = function_from(source)
    try:
        program(*Snapshot(arguments(seed)).arguments)
    except (LookupError, ZeroDivisionError, UnboundLocalError, AssertionError) as failure:
        event(type(failure).__name__)
        with pytest.raises(type(failure)), warnings.catch_warnings(action="error"):
            ab.jit(program)(*arguments(seed))
    else:
        assert_agrees(program, *arguments(seed))
