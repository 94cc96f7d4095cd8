"""`compile`: feeds, outputs, variables and errors."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import settings
from numpy.testing import assert_allclose, assert_array_equal

import anabranch as ab


def run(graph, feeds=None, **options):
    """The outputs as lists. The graph is also run node by node, and compared."""
    return [it.tolist() for it in ab.compile(graph, check=True).run(feeds, **options)]


def affine():
    graph = ab.Graph("affine")
    x = graph.input("x", ("batch", 2), np.float32)
    bias = graph.input("bias", ("batch", 1), np.float32)
    graph.outputs = [graph.add("add", [graph.add("exp", [x]), bias])]
    return graph


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def test_a_graph_is_fused_like_a_function():
    program, feeds = ab.compile(affine()), {"bias": ones(3, 1), "x": ones(3, 2)}
    assert_allclose(program.run(feeds)[0], np.exp(feeds["x"]) + 1, rtol=1e-6, strict=True)
    report = program.explain(feeds)
    assert (report.name, report.kernels, report.arena_bytes, report.fallbacks) == (
        "affine",
        1,
        0,
        [],
    )


def test_plans_are_kept_per_shape_and_bounded():
    program = ab.compile(affine(), cache_size=2)
    for batch in (1, 2, 1, 2, 3):
        assert program.run({"x": ones(batch, 2), "bias": ones(batch, 1)})[0].shape == (batch, 2)
    info = program.cache_info()
    assert (info.hits, info.misses, info.size) == (2, 3, 2)


def test_a_program_is_a_snapshot():
    graph = ab.Graph()
    op = graph.add("test.snapshot", [graph.input("x")])
    graph.outputs = [op]
    ab.register_op("test.snapshot", lambda x: x + 1)
    old = ab.compile(graph)
    ab.register_op("test.snapshot", lambda x: x + 2)
    new = ab.compile(graph)
    graph.outputs = ["x"]
    assert (old.run({"x": 0}), new.run({"x": 0})) == ([1], [2])


@pytest.mark.parametrize(
    ("feeds", "kind", "message"),
    [
        ({"x": ones(3, 2)}, ValueError, r"no feed for 'bias' \(float32\[batch, 1\]\)"),
        (None, ValueError, "no feed for 'x' .* nor for 'bias'"),
        ({"x": ones(3, 2), "bais": ones(3, 1)}, ValueError, "no input 'bais'.*mean 'bias'"),
        ({"x": ones(3, 2), "bias": ones(3, 1), 0: 0}, ValueError, "no input 0"),
        ([ones(3, 2)], TypeError, "must map names to arrays"),
        ({"x": ones(3, 2, dtype=float), "bias": ones(3, 1)}, TypeError, r"float32.*dtype float64"),
        ({"x": ones(3, 2, dtype=object), "bias": ones(3, 1)}, TypeError, "dtype object"),
        ({"x": "text", "bias": ones(3, 1)}, TypeError, "'x'.*dtype <U4"),
        ({"x": [[1j, 2]], "bias": [[1]]}, TypeError, "dtype complex128"),
        ({"x": [[1], [1, 2]], "bias": ones(2, 1)}, ValueError, "'x'.*cannot be converted"),
        ({"x": np.ma.ones((3, 2), np.float32), "bias": ones(3, 1)}, TypeError, "masked"),
        ({"x": ones(3, 3), "bias": ones(3, 1)}, ValueError, r"\[batch, 2\].*shape \(3, 3\)"),
        ({"x": ones(2), "bias": ones(3, 1)}, ValueError, r"shape \(2,\)"),
        ({"x": ones(3, 2), "bias": ones(1, 1)}, ValueError, r"'bias'.*\(1, 1\).*batch is 3 in 'x'"),
    ],
)
def test_a_bad_feed_is_told_what_was_expected(feeds, kind, message):
    program = ab.compile(affine())
    program.run({"x": ones(3, 2), "bias": ones(3, 1)})
    for method in (program.run, program.explain):
        with pytest.raises(kind, match=message) as caught:
            method(feeds)
        assert isinstance(caught.value, ab.Error)


def test_feeds_may_be_lists_and_of_any_layout():
    program, x = ab.compile(affine()), np.float32([[0, 1], [2, 3]])
    (expected,) = program.run({"x": x, "bias": ones(2, 1)})
    for same in (x.tolist(), np.asfortranarray(x), x.astype(">f4"), x[::-1].copy()[::-1]):
        assert_array_equal(program.run({"x": same, "bias": [[1], [1]]})[0], expected, strict=True)


def test_dimensions_that_are_expressions_are_checked():
    graph = ab.Graph()
    graph.outputs = [graph.input("edges", ["n + 1"]), graph.input("cells", ["n"])]
    assert run(graph, {"edges": [0, 1], "cells": [5]}) == [[0, 1], [5]]
    with pytest.raises(ab.Error, match="n is 2 in 'cells'"):
        run(graph, {"edges": [0, 1], "cells": [5, 5]})


def test_errors_name_the_node():
    graph = ab.Graph()
    x, y = graph.input("x"), graph.input("y")
    graph.outputs = [graph.add("take", [graph.add("add", [x, x]), y], name="lookup")]
    program = ab.compile(graph)
    with pytest.raises(IndexError, match="node 'lookup': index 7 is out of bounds"):
        program.run({"x": ones(2), "y": np.array([7])})
    with pytest.raises(ab.Error, match="node 'lookup': take: indices must fit int64"):
        program.run({"x": ones(2), "y": ones(1)})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"device": "tpu"}, "device"), ({"threads": 0}, "threads"), ({"streams": "x"}, "streams")],
)
def test_bad_options(arguments, message):
    with pytest.raises(ab.Error, match=message):
        ab.compile(affine(), **arguments)


@pytest.mark.parametrize("name", ["check", "reference", "tf32"])
def test_a_switch_takes_no_string(name):
    for door in (lambda **options: ab.compile(affine(), **options), ab.jit):
        with pytest.raises(TypeError, match=f"{name} must be True or False, not str"):
            door(**{name: "no"})


def test_clearing_the_cache_drops_the_plans():
    graph = ab.Graph()
    graph.outputs = [graph.add("negative", [graph.input("x")])]
    program = ab.compile(graph)
    program.run({"x": ones(2)})
    program.cache_clear()
    assert program.cache_info().size == 0
    assert program.run({"x": ones(2)})[0].tolist() == [-1, -1]
    assert program.cache_info().misses == 1


def test_the_memory_limit_reaches_the_planner():
    graph = ab.Graph()
    x = graph.input("x", (50, 50), float)
    graph.outputs = [graph.add("matmul", [graph.add("exp", [x]), graph.add("sin", [x])])]
    with pytest.raises(MemoryError, match="node '"):
        ab.compile(graph, memory_limit=100).run({"x": np.ones((50, 50))})


def test_an_unknown_op_is_refused_unless_it_is_pruned():
    graph = ab.Graph()
    wrong = graph.add("Exp", [graph.input("x")], name="typo")
    assert run(graph) == []
    graph.outputs = [wrong]
    with pytest.raises(ab.Error, match="node 'typo': the op 'Exp' is unknown: did you mean 'exp'"):
        ab.compile(graph)


def test_an_unknown_op_with_types_is_planned_but_never_run():
    graph, count = ab.Graph(), np.zeros(())
    graph.targets = [graph.add("assign", [graph.variable(count), graph.constant(1.0)])]
    conv = graph.add("Conv2D", [graph.input("x", ("n", 4), float)], name="conv")
    conv.declare(shape=("2*n", 8), dtype=float)
    graph.outputs = [graph.add("sum", [conv])]
    program, feeds = ab.compile(graph), {"x": np.ones((16, 4))}
    report = program.explain(feeds)
    assert [(it.op, it.location) for it in report.fallbacks] == [("Conv2D", "node 'conv'")]
    assert report.arena_bytes >= 32 * 8 * 8
    with pytest.raises(ab.Error, match="'Conv2D' is unknown"):
        program.run(feeds)
    assert count == 0


def test_outputs_are_the_callers_own():
    graph, state, x = ab.Graph(), np.ones(2), np.ones((1, 2))
    mean = graph.add("mean", [graph.input("x")], attributes={"axis": 1})
    sources = [graph["x"], graph.variable(state), graph.constant([1.0, 1.0]), mean, mean]
    graph.outputs = [*sources, *(graph.add("transpose", [it]) for it in sources)]
    program = ab.compile(graph)
    arrays = [x, state, *program.run({"x": x}), *program.run({"x": x})]
    for position, array in enumerate(arrays):
        assert (array == 1).all()
        array[...] = position + 2
    assert [it.flat[0] for it in arrays] == list(range(2, len(arrays) + 2))


def test_a_value_is_fixed_and_a_variable_is_read_by_each_user():
    graph, state = ab.Graph(), np.array([[1, 2], [3, 4]])
    variable = graph.variable(state)
    before, turned = (graph.add(op, [variable]) for op in ("identity", "transpose"))
    assigned = graph.add("assign", [variable, turned])
    after = graph.add("identity", [variable], after=[assigned])
    last = graph.add("assign_add", [variable, graph.constant(10)])
    graph.outputs, graph.targets = [before, turned, assigned, after, variable], [last]
    old, new, final = [[1, 2], [3, 4]], [[1, 3], [2, 4]], [[11, 13], [12, 14]]
    assert run(graph) == [old, new, new, new, final]
    assert state.tolist() == final


def test_every_write_runs_and_only_needed_inputs_are_fed():
    graph, counts = ab.Graph(), [np.zeros((), int) for _ in range(4)]
    a, b, c, _ = (graph.add("assign_add", [graph.variable(it), graph.constant(1)]) for it in counts)
    graph.input("unused")
    graph.outputs = [graph.add("identity", [graph.constant(0)], after=[a])]
    graph.targets = [b, graph.add("NoOp", after=[c])]
    assert run(graph) == run(graph, {"unused": 1}) == [0]
    assert counts == [2, 2, 2, 2]


def test_graphs_share_variables_and_see_changes_from_outside():
    state, writer, reader = np.zeros(2), ab.Graph(), ab.Graph()
    writer.targets = [writer.add("assign_add", [writer.variable(state), writer.input("x")])]
    reader.outputs = [reader.add("sum", [reader.variable(state)])]
    write, read = ab.compile(writer), ab.compile(reader)
    assert (write.run({"x": 2.0}), read.run()) == ([], [4])
    state[0] = 10
    assert (write.run({"x": state[::-1]}), read.run()) == ([], [24])


def test_only_variables_and_feeds_can_be_written():
    graph, x = ab.Graph(), np.zeros(2)
    graph.targets = [graph.add("assign", [graph.input("x"), graph.constant(1.0)])]
    run(graph, {"x": x})
    assert x.tolist() == [1, 1]
    graph.targets = [graph.add("assign", [graph.constant([1.0]), "x"], name="bad")]
    with pytest.raises(ab.Error, match="node 'bad': assign writes input 0, which must be a var"):
        ab.compile(graph)


@pytest.mark.parametrize("has_kernel", [False, True])
def test_a_users_op_works_by_name(has_kernel):
    def halves(total, x, *, scale, shift=1):
        total += x.sum()
        return x[: len(x) // 2] * scale + shift, x[len(x) // 2 :]

    def infer(total, x):
        half = x.shape[0] // 2
        return [((half,), x.dtype), ((x.shape[0] - half,), x.dtype)]

    kernels = {"cpu": halves} if has_kernel else None
    ab.register_op("test.halves", halves, infer=infer, outputs=2, writes=[0], kernels=kernels)
    graph, total = ab.Graph(), np.zeros((), int)
    inputs = [graph.variable(total), graph.input("x", ["2*n"], int)]
    node = graph.add("test.halves", inputs, name="cut", attributes={"scale": 3, "note": "mine"})
    graph.outputs = ["cut:1", "cut:0"]
    assert [port.shape for port in node.outputs] == [("n",), ("n",)]
    assert (run(graph, {"x": [1, 2, 3, 4]}), total) == ([[3, 4], [4, 7]], 10)
    fallbacks = ab.compile(graph).explain({"x": [1, 2]}).fallbacks
    assert [it.location for it in fallbacks] == ([] if has_kernel else ["node 'cut'"])


def test_a_users_op_may_take_any_attribute():
    ab.register_op("test.open", lambda x, **options: x.cumsum(**options))
    graph = ab.Graph()
    graph.outputs = [graph.add("test.open", [graph.input("x")], attributes={"axis": 1})]
    assert run(graph, {"x": [[1, 1], [1, 1]]}) == [[[1, 2], [1, 2]]]


def test_a_shape_may_depend_on_data():
    ab.register_op("test.unique", lambda x: np.unique(x), infer=lambda x: ([None], x.dtype))
    graph = ab.Graph()
    unique = graph.add("test.unique", [graph.input("x")])
    graph.outputs = [unique, graph.add("sum", [graph.add("add", [unique, graph.constant(1)])])]
    assert run(graph, {"x": [3, 1, 3]}) == [[1, 3], 6]


def test_runs_from_several_threads():
    program = ab.compile(affine())

    def work(number):
        batch = 1 + number % 3
        (result,) = program.run({"x": 0 * ones(batch, 2), "bias": number * ones(batch, 1)})
        return result.tolist() == [[number + 1] * 2] * batch

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(200)))


def test_a_long_chain():
    count = 100_000 if settings.default.max_examples > 100 else 10_000
    graph = ab.Graph()
    value, one = graph.input("x", (), int), graph.constant(1)
    for _ in range(count):
        value = graph.add("add", [value, one])
    graph.outputs = [value]
    assert ab.compile(graph).run({"x": 0}) == [count]
