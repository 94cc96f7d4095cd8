"""Generated programs of nested branches and loops, with mutation, against plain Python."""

import ast
import os
from unittest import mock

import numpy as np
from hypothesis import given, note, settings
from hypothesis import strategies as st

import anabranch as ab
from agreement import assert_agrees

SIZE = 4
DEEPEST = 3
MOST_NAMES = 30
"""No more branches or loops are begun after so many, since their kernels take time to compile."""


class Writer:
    """Draws source code. Every array is SIZE int64s and every number is an integer, so any name
    of a sort fits wherever that sort does, and answers are exact.
    """

    def __init__(self, draw):
        self.draw, self.lines, self.names = draw, [], 0

    def pick(self, *choices):
        return self.draw(st.sampled_from(choices))

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def emit(self, depth, line):
        self.lines.append("    " * (depth + 1) + line)

    def fill(self, scope, *templates):
        names = {key: self.pick(*scope[key[0]]) for key in ("a", "a2", "n", "n2")}
        return self.pick(*templates).format(**names, k=self.pick(0, 1, 2, 3))

    def value(self, scope, sort):
        if sort == "a":
            new = ("{a} + {a2}", "{a} * 3 + {n}", "{a}[::-1] - 1", "np.cumsum({a})", "{a}.copy()")
            # A new array cannot leave a region both forwards and reversed, and then be written.
            view = self.pick("x[::-1]", "y[::-1]", "{a}[:]")
            return self.fill(scope, "{a}", "{a}", "{a}", "{a}", view, *new)
        return self.fill(
            scope, "{n}", "{k}", "({n} + {n2} + 1) % 7", "int({a}[{k}]) % 5", "{a}.sum() % 9"
        )

    def predicate(self, scope):
        return self.fill(scope, "{a}[{k}] % 2 == 0", "{a}.sum() % 3", "{n} > {k}", "{a}[0] < {n}")

    def write(self, scope):
        return self.fill(
            scope,
            "{a}[...] += {a2} + 1",
            "{a}[{k}] = {n} + 10",
            "{a}[{n} % 4] += {a2}[{n2} % 4 - 4] + 1",
            "{a}[1:] = {a2}[:-1] * 2",
            "{a}[{a2} % 2 == 0] = {k}",
            "{a}[{a2} % 4] = {n}",
            "{a}[:] = np.sort({a2})",
        )

    def block(self, depth, outer):
        """Statements. Returns the names that are in scope after them."""
        scope = {sort: list(names) for sort, names in outer.items()}
        for _ in range(self.draw(st.integers(2, 4) if depth == 0 else st.integers(0, 2))):
            may_nest = depth < DEEPEST and self.names < MOST_NAMES
            nested = (self.cond, self.fori_loop, self.while_loop) if may_nest else ()
            choice = self.draw(st.integers(0, 2 + len(nested) * (1 + (depth == 0))))
            if choice < 2:
                self.emit(depth, self.write(scope))
                continue
            sorts = self.draw(st.lists(st.sampled_from("aan"), min_size=1, max_size=3))
            if choice == 2:
                value = self.values(scope, sorts)
            else:
                value = nested[choice % 3](depth, scope, sorts)
            self.emit(depth, f"{self.bind(scope, sorts)} = {value}")
        return scope

    def values(self, scope, sorts):
        return f"({''.join(self.value(scope, sort) + ', ' for sort in sorts)})"

    def bind(self, scope, sorts):
        names = [self.name(sort) for sort in sorts]
        for sort, name in zip(sorts, names, strict=True):
            # At the front and twice, so that it is likely to be used.
            scope[sort] = [name, name, *scope[sort]]
        return f"({', '.join(names)},)"

    def function(self, depth, outer, header, unpack, sorts, result):
        name, scope = self.name("f"), dict(outer)
        self.emit(depth, f"def {name}({header}):")
        self.emit(depth + 1, f"{self.bind(scope, sorts)} = {unpack}")
        self.emit(depth + 1, f"return {result(self.block(depth + 1, scope))}")
        return name

    def cond(self, depth, scope, sorts):
        arms = [
            self.function(depth, scope, "*it", "it", sorts, lambda it: self.values(it, sorts))
            for _ in range(2)
        ]
        return f"ab.cond({self.predicate(scope)}, {', '.join(arms)}, *{self.values(scope, sorts)})"

    def count(self, scope):
        return self.fill(scope, "{a}[{k}] % 4", "{n} % 3", "{k}")

    def fori_loop(self, depth, scope, sorts):
        index = self.name("i")
        inner = {**scope, "n": [index, *scope["n"]]}
        body = self.function(
            depth, inner, f"{index}, it", "it", sorts, lambda it: self.values(it, sorts)
        )
        bounds = f"{self.pick(0, -1, 1)}, {self.count(scope)}"
        return f"ab.fori_loop({bounds}, {body}, {self.values(scope, sorts)})"

    def while_loop(self, depth, scope, sorts):
        def test(inner):
            return f"(it['fuel'] > 0) & (({self.predicate(inner)}) != {self.pick(2, 0)})"

        def step(inner):
            return f"{{'fuel': it['fuel'] - 1, 'rest': {self.values(inner, sorts)}}}"

        functions = [
            self.function(depth, scope, "it", "it['rest']", sorts, it) for it in (test, step)
        ]
        state = f"{{'fuel': {self.count(scope)}, 'rest': {self.values(scope, sorts)}}}"
        return f"ab.while_loop({', '.join(functions)}, {state})['rest']"


@st.composite
def sources(draw):
    writer = Writer(draw)
    scope = writer.block(0, {"a": ["x", "y"], "n": ["n"]})
    writer.emit(0, writer.write(scope))
    writer.emit(0, f"return {', '.join(dict.fromkeys(scope['a'] + scope['n']))}")
    return "\n".join(["def program(x, y, n):", *writer.lines])


class Labeller(ast.NodeTransformer):
    def visit_Assign(self, statement):
        label = ast.parse(f"ab.stream('{statement.lineno % 3}')", mode="eval").body
        return ast.With([ast.withitem(label)], [statement])

    visit_AugAssign = visit_Assign


data = st.lists(st.integers(0, 11), min_size=2 * SIZE, max_size=2 * SIZE)


@settings(max_examples=settings().max_examples // 2)
@given(sources(), st.lists(data, min_size=2, max_size=2), st.sampled_from([SIZE, SIZE, 2, 0]))
def test_generated_control_flow(source, inputs, shift):
    note(source)
    namespace = {"np": np, "ab": ab, "__name__": "generated"}
    exec(source, namespace)
    for numbers in inputs:
        whole = np.array(numbers)
        arguments = whole[:SIZE], whole[shift : shift + SIZE], np.int64(numbers[-1])
        assert_agrees(namespace["program"], *arguments)
    # Each statement gets a stream label by its line, and the arena is poisoned.
    exec(
        compile(ast.fix_missing_locations(Labeller().visit(ast.parse(source))), "", "exec"),
        namespace,
    )
    with mock.patch.dict(os.environ, ANABRANCH_SHUFFLE=str(len(source))):
        assert_agrees(namespace["program"], *arguments, streams=3)
