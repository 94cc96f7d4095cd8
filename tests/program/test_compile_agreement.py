"""A program agrees with its graph: on what runs, on the types, and on the limits."""

import numpy as np
import pytest

import anabranch as ab


def run(graph, feeds=None, **options):
    return [it.tolist() for it in ab.compile(graph, check=True).run(feeds, **options)]


@pytest.mark.parametrize("pinned", [{}, {"engine": "reference"}])
def test_what_pruning_keeps_runs(pinned):
    log = []
    ab.register_op("test.log", lambda x: log.append(int(x)), outputs=0, pure=False)
    ab.register_op("test.spy", lambda x: log.append(-1) or x)
    graph, count = ab.Graph(), np.zeros((), int)
    variable, one = graph.variable(count), graph.constant(1)
    graph.add("test.spy", [variable])
    graph.add("assign_add", [variable, one], attributes=pinned)
    graph.add("test.log", [variable], attributes=pinned)
    loop = graph.add("While")
    condition, body = loop.add_subgraph("condition"), loop.add_subgraph("body")
    condition.outputs = [condition.add("less", [variable, condition.constant(3)])]
    choice = body.add("If", [body.constant(True)])
    choice.add_subgraph("if_true").add("assign_add", [variable, one])
    choice.add_subgraph("if_false")
    graph.add("test.log", [variable])
    pruned = graph.copy()
    assert pruned.prune() == 1
    for it in (graph, pruned):
        count[...] = 0
        log.clear()
        assert (run(it, steps=2), log, it.targets) == ([], [1, 3, 4, 4], ())


def test_a_declaration_is_held_to():
    graph = ab.Graph()
    graph.outputs = [negated := graph.add("negative", [graph.input("x")], name="y")]
    negated.declare(shape=(2,), dtype=float)
    assert run(graph, {"x": [1.0, 2.0]}) == [[-1, -2]]
    with pytest.raises(ab.Error, match=r"node 'y'.*shape \(1,\), but the graph says \(2,\)"):
        run(graph, {"x": [1.0]})
    with pytest.raises(ab.Error, match=r"node 'y'.*int64, but the graph says float64"):
        run(graph, {"x": [1, 2]})


@pytest.mark.parametrize(
    ("dimensions", "good", "bad", "message"),
    [
        (["2*n", "2*n"], [4, 4], [4, 2], "n is 2 in 'x0'"),
        (["2*n + 1", "n - 1"], [7, 2], [7, 1], "n is 3 in 'x0'"),
        (["3*n + 4"], [4], [1], "no n makes"),
        (["2*n"], [0], [3], "no n makes"),
        (["n*m", "n*m"], [6, 6], [6, 1], "is 6 in 'x0'"),
        (["n // 2", "n // 2"], [3, 3], [3, 1], "is 3 in 'x0'"),
    ],
)
def test_a_symbol_may_appear_only_in_expressions(dimensions, good, bad, message):
    graph = ab.Graph()
    graph.outputs = [graph.input(f"x{at}", [it]) for at, it in enumerate(dimensions)]
    fitting, misfitting = ({f"x{at}": np.ones(n) for at, n in enumerate(it)} for it in (good, bad))
    assert [len(it) for it in run(graph, fitting)] == good
    with pytest.raises(ab.Error, match=message):
        run(graph, misfitting)


def test_a_kernel_takes_arrays_as_attributes():
    def affine(x, *, terms):
        return x * terms[0] + terms[1]

    ab.register_op("test.affine", affine, kernels={"cpu": affine})
    graph, terms = ab.Graph(), [np.array([2, 3]), np.array(1)]
    graph.outputs = [graph.add("test.affine", [graph.input("x")], attributes={"terms": terms})]
    assert run(graph, {"x": [1, 1]}, steps=2) == [[3, 4]]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"),
    [
        ("size", 1, {}, 2),
        ("slice", 1, {"starts": [1]}, [1]),
        ("identity", 1, {}, [0, 1]),
        ("scatter_add", 3, {}, [0, 2]),
    ],
)
def test_built_in_ops_take_shapes_that_depend_on_data(op, inputs, attributes, expected):
    ab.register_op("test.unique", lambda x: np.unique(x), infer=lambda x: ([None], x.dtype))
    graph = ab.Graph()
    unique = graph.add("test.unique", [graph.input("x")])
    graph.outputs = [graph.add(op, [unique] * inputs, attributes=attributes)]
    assert run(graph, {"x": [1, 1, 0]}) == [expected]


def test_a_branch_yields_the_sum_of_a_shape_that_depends_on_data():
    ab.register_op("test.unique", lambda x: np.unique(x), infer=lambda x: ([None], x.dtype))
    graph = ab.Graph()
    unique = graph.add("test.unique", [graph.input("x", ["n"], int)])
    graph.outputs = [choice := graph.add("If", [graph.input("p"), unique])]
    for role, op in (("if_true", "sum"), ("if_false", "prod")):
        branch = choice.add_subgraph(role)
        branch.outputs = [branch.add(op, [branch.input()])]
    assert [run(graph, {"x": [2, 3, 3], "p": it}) for it in (True, False)] == [[5], [6]]


def test_nested_loops_are_not_traced_exponentially_often():
    traces, depth = [], 8
    ab.register_op("test.traced", lambda x: x + 1, infer=lambda x: traces.append(1) or x)
    root = graph = ab.Graph()
    value, one = root.input("x", (), int), root.constant(1)
    for _ in range(depth):
        graph.outputs = [loop := graph.add("While", [value], name="loop")]
        condition, graph = loop.add_subgraph("condition"), loop.add_subgraph("body")
        condition.outputs = [condition.add("less", [condition.input(), one])]
        value = graph.input()
    graph.outputs = [graph.add("test.traced", [value])]
    program = ab.compile(root)
    traces.clear()
    assert program.run({"x": 0}) == [1]
    assert len(traces) <= 2 * depth


def test_nesting_beyond_a_plans_limit_names_the_node():
    root = graph = ab.Graph()
    predicate = root.input("p", (), bool)
    for level in range(65):
        choice = graph.add("If", [predicate], name=f"level{level}")
        choice.add_subgraph("if_false").outputs = [predicate]
        graph.outputs, graph = [choice], choice.add_subgraph("if_true")
    graph.outputs = [predicate]
    with pytest.raises(
        ab.Error,
        match="node 'level64': graph cannot be compiled: branches and loops nest more than 64 deep",
    ):
        ab.compile(root).run({"p": True})
