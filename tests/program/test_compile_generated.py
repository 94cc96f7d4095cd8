"""Random graphs against a direct interpreter, in which every value is a copy."""

import contextlib
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import anabranch as ab
from anabranch import ops
from op_cases import GRAPH_OPS, attributes_for, shapes

EXACT = """add subtract multiply maximum negative less where clip cast identity zeros_like size
    matmul sum max any argmax cumsum reshape transpose squeeze expand_dims broadcast_to
    broadcast_like slice concatenate stack take gather scatter scatter_add assign assign_add
    assign_subtract""".split()  # noqa: SIM905
DTYPES = ["int64", "int8", "uint16", "bool"]
"""Integers wrap in any order of summation, so all results can be compared exactly."""


def evaluate(name, arrays, attributes):
    op = ops.find(name)
    with np.errstate(all="ignore"):
        return np.array(op.reference(*arrays, **(op.defaults | attributes)))


class Builder:
    """Runs each node as it is added, and keeps it only if both NumPy and its rule accept it."""

    def __init__(self, draw):
        self.draw, self.graph = draw, ab.Graph()
        self.values, self.feeds, self.variables, self.targets = {}, {}, {}, []
        for kind in (
            "input",
            "variable",
            *draw(st.lists(st.sampled_from(["constant", "variable", "input"]), max_size=3)),
        ):
            self.add_source(kind)

    def add_source(self, kind):
        known = [it.shape for it in self.values.values()]
        shape = self.draw(st.sampled_from([*known, ()]) | shapes if known else shapes)
        random = np.random.default_rng(len(self.values))
        array = random.integers(-2, 2, shape).astype(self.draw(st.sampled_from(DTYPES)))
        if kind == "input":
            node = self.graph.input(shape=[f"n{it}" for it in shape], dtype=array.dtype)
            self.feeds[node.name] = np.array(array, order=self.draw(st.sampled_from("CF")))
        elif kind == "variable":
            node = self.graph.variable(array.copy())
            self.variables[node] = node.value
        else:
            node = self.graph.constant(array)
        self.values[node] = array

    def add_op(self):
        name = self.draw(st.sampled_from(EXACT))
        op, recent = ops.find(name), st.sampled_from(list(self.values)[::-1])
        count = op.inputs[1] or self.draw(st.integers(1, 3))
        inputs = [self.draw(recent) for _ in range(count)]
        if op.writes:
            inputs[0] = self.draw(st.sampled_from(list(self.variables)))
        arrays = [self.values[it] for it in inputs]
        attributes = self.draw(attributes_for(name, [it.shape for it in arrays]))
        if name == "cast":
            attributes = {"dtype": np.dtype(self.draw(st.sampled_from(DTYPES)))}
        if name == "squeeze" and "axis" not in attributes:
            return
        try:
            ops.table().infer(name, [(it.dtype.name, it.shape) for it in arrays], attributes)
            result = evaluate(name, arrays, attributes)
        except (ValueError, IndexError):
            return
        node = self.graph.add(name, inputs, attributes=attributes)
        self.values[node] = result
        if op.writes:
            self.targets.append(node)


@settings(max_examples=settings.default.max_examples * 2 // 5)
@given(st.data(), st.sampled_from([False, False, True]))
def test_random_graphs(data, reference):
    builder = Builder(data.draw)
    for _ in range(data.draw(st.integers(4, 20))):
        builder.add_op()
    graph, values = builder.graph, builder.values
    outputs = data.draw(st.lists(st.sampled_from(list(values)[::-1]), min_size=1, max_size=6))
    graph.outputs, graph.targets = outputs, builder.targets
    for node, value in values.items():
        assert node.dtype == value.dtype
        for dimension, size in zip(node.shape, value.shape, strict=True):
            symbols = {f"n{it}": it for it in range(5)}
            assert dimension is None or eval(str(dimension), symbols) == size, node.op

    program = ab.compile(graph, reference=reference)
    for result, node in zip(program.run(builder.feeds), outputs, strict=True):
        assert_array_equal(result, values[node], strict=True)
    for node, state in builder.variables.items():
        assert_array_equal(state, values[node], strict=True)


def test_every_built_in_op_runs_and_all_but_one_have_kernels():
    pytest.importorskip("scipy")
    graph, expected = ab.Graph(), []
    feeds = {"real": np.array([[0.25, 0.5], [0.75, 0.125]]), "whole": np.array([[1, 0], [1, 1]])}
    feeds["image"] = np.arange(8.0).reshape(2, 2, 2)
    state = np.ones((2, 2))
    sources = {graph.input(name): array for name, array in feeds.items()}
    for name in GRAPH_OPS:
        op = ops.find(name)
        attributes = {it: {"dtype": "int8", "shape": (2, 2), "axis": 0}[it] for it in op.required}
        candidates = [it for it in sources if (it.name == "image") == (name == "convolution")]
        for inputs in itertools.product(candidates, repeat=op.inputs[1] or 2):
            arrays = [sources[it] for it in inputs]
            if op.writes:
                inputs, arrays = (
                    [graph.variable(state.copy()), inputs[1]],
                    [state.copy(), arrays[1]],
                )
            with contextlib.suppress(TypeError, IndexError):
                expected.append((name, evaluate(name, arrays, attributes)))
                graph.outputs += (graph.add(name, inputs, attributes=attributes),)
                break
    assert [name for name, _ in expected] == GRAPH_OPS
    program = ab.compile(graph)
    for (name, wanted), result in zip(expected, program.run(feeds), strict=True):
        assert_allclose(result, wanted, rtol=1e-13, err_msg=name, strict=True)
    assert [it.op for it in program.explain(feeds).fallbacks] == ["spacing"]
