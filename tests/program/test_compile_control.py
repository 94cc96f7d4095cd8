"""If, While and repeated steps in compiled graphs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import anabranch as ab


def run(graph, feeds=None, **options):
    return [it.tolist() for it in ab.compile(graph, check=True).run(feeds, **options)]


def branches(graph, predicate, *operands):
    node = graph.add("If", [predicate, *operands])
    return node, node.add_subgraph("if_true"), node.add_subgraph("if_false")


def test_a_value_that_only_the_innermost_branch_reads():
    root = graph = ab.Graph()
    doubled = root.add("multiply", [root.input("x", (), int), root.constant(2)])
    flags = [root.input(f"p{level}", (), bool) for level in range(3)]
    for level, flag in enumerate(flags):
        node, inner, other = branches(graph, flag)
        graph.outputs, other.outputs = [node], [other.constant(-level)]
        graph = inner
    graph.outputs = [graph.add("add", [doubled, graph.constant(1)])]
    program = ab.compile(root, check=True)
    for path, expected in (("TTT", 7), ("TTF", -2), ("TFT", -1), ("FTT", 0)):
        feeds = {f"p{level}": it == "T" for level, it in enumerate(path)} | {"x": 3}
        assert program.run(feeds) == [expected]
    assert program.cache_info().misses == 1
    assert program.explain(feeds).fallbacks == []


def test_only_the_branch_that_is_taken_writes_or_fails():
    graph, state = ab.Graph(), np.array([1, 2])
    variable = graph.variable(state)
    view = graph.add("slice", [variable], attributes={"steps": -1})
    node, taken, other = branches(graph, graph.input("p"), variable)
    taken.targets = [taken.add("assign_add", [taken.input(), taken.constant(10)])]
    taken.outputs = [view]
    other.outputs = [other.add("take", [other.input(), other.constant([0, 5])], name="far")]
    graph.outputs = [node, view]
    assert run(graph, {"p": True}) == [[2, 1], [2, 1]]
    with pytest.raises(IndexError, match="node 'far'"):
        run(graph, {"p": False})
    assert state.tolist() == [11, 12]


@pytest.mark.parametrize("limit", [0, 1, 50])
def test_a_loop_carries_values_and_writes_variables(limit):
    graph, trips = ab.Graph(), np.zeros((), int)
    bound, counter = graph.input("limit", (), int), graph.variable(trips)
    loop = graph.add("While", [graph.constant([0]), graph.constant([1]), counter])
    condition, body = loop.add_subgraph("condition"), loop.add_subgraph("body")
    a, _, _ = (condition.input() for _ in range(3))
    condition.outputs = [condition.add("less", [a, bound])]
    a, b, at_start = (body.input() for _ in range(3))
    body.outputs = [b, body.add("add", [a, b]), at_start]
    body.targets = [body.add("assign_add", [counter, body.constant(1)])]
    graph.outputs = loop.outputs
    a, b, count = 0, 1, 0
    while a < limit:
        a, b, count = b, a + b, count + 1
    assert (run(graph, {"limit": limit}), trips) == ([[a], [b], 0], count)


def training_step(weights):
    """Gradient descent on a two-layer network with a softmax loss."""
    graph = ab.Graph("train")

    def op(name, *inputs, **attributes):
        return graph.add(name, inputs, attributes=attributes)

    x, labels = graph.input("x", ("n", 4), float), graph.input("labels", ("n", 1), int)
    w1, b1, w2 = map(graph.variable, weights)
    hidden = op("tanh", op("add", op("matmul", x, w1), b1))
    scores = op("exp", op("matmul", hidden, w2))
    chances = op("divide", scores, op("sum", scores, axis=1, keepdims=True))
    loss = op("negative", op("mean", op("log", op("gather", chances, labels, axis=1))))
    slope = op("scatter_add", chances, labels, graph.constant(-1.0), axis=1)
    slope = op("divide", slope, op("size", x, axis=0))
    back = op("matmul", slope, op("transpose", w2))
    back = op("multiply", back, op("subtract", graph.constant(1.0), op("square", hidden)))
    graph.targets = [
        op("assign_subtract", w2, op("matmul", op("transpose", hidden), slope)),
        op("assign_subtract", w1, op("matmul", op("transpose", x), back)),
        op("assign_subtract", b1, op("sum", back, axis=0)),
    ]
    graph.outputs = [loss]
    return graph


def test_repeated_steps_equal_separate_runs_and_stay_rolled():
    random = np.random.default_rng(0)
    weights = [random.normal(size=shape) / 2 for shape in ((4, 8), (8,), (8, 3))]
    copies = [it.copy() for it in weights]
    x = random.normal(size=(16, 4))
    feeds = {"x": x, "labels": x[:, :3].argmax(1)[:, None]}
    program, oracle = (
        ab.compile(training_step(weights)),
        ab.compile(training_step(copies), check=True),
    )
    losses = [oracle.run(feeds)[0] for _ in range(20)]
    assert losses[-1] < losses[0] / 4
    assert_allclose([program.run(feeds, steps=n)[0] for n in (2, 18)], losses[1::18], rtol=1e-10)
    for ours, theirs in zip(weights, copies, strict=True):
        assert_allclose(ours, theirs, rtol=1e-10)
    assert program.explain(feeds, steps=10**9).fallbacks == []
    assert program.cache_info().misses == 1


def test_an_impure_op_runs_in_every_step():
    log = []
    ab.register_op("test.log", lambda x: log.append(int(x)), outputs=0, pure=False)
    graph = ab.Graph()
    count = graph.add("assign_add", [graph.variable(np.array(0)), graph.constant(1)])
    graph.targets = [graph.add("test.log", [count])]
    ab.compile(graph).run(steps=4)
    assert log == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        *((steps, "must be at least 1") for steps in (0, -1)),
        *((steps, "must be an integer") for steps in (1.0, True, "2")),
        (2**70, "is past the limit"),
    ],
)
def test_a_bad_count_of_steps(steps, cause):
    with pytest.raises(ab.Error, match=f"steps {cause}"):
        ab.compile(ab.Graph()).run(steps=steps)


def test_a_loop_whose_state_grows_is_refused():
    graph = ab.Graph()
    loop = graph.add("While", [graph.input("x")], name="loop")
    condition, body = loop.add_subgraph("condition"), loop.add_subgraph("body")
    condition.outputs = [condition.add("any", [condition.input()])]
    body.outputs = [body.add("concatenate", [body.input()] * 2)]
    graph.outputs = [loop]
    with pytest.raises(ab.Error, match=r"node 'loop'.*disagree in shape"):
        run(graph, {"x": [0]})


def test_a_stream_label_reaches_the_plan():
    graph = ab.Graph()
    x = graph.input("x")
    graph.outputs = [graph.add(op, [x], attributes={"stream": op}) for op in ("exp", "cumsum")]
    assert ab.compile(graph).explain({"x": np.ones(4)}).streams >= 2


def test_branches_of_one_group_share_a_switch():
    def listing(groups):
        graph = ab.Graph()
        flag, x = graph.input("p"), graph.input("x")
        for group, op in zip(groups, ("exp", "cumsum"), strict=True):
            node, taken, other = branches(graph, flag)
            node.attributes["group"] = group
            taken.outputs, other.outputs = [taken.add(op, [x])], [x]
            graph.outputs += (node,)
        return ab.compile(graph).explain({"p": True, "x": np.ones(4)}).listing.lower()

    assert listing([1, 1]).count("switch") < listing([1, 2]).count("switch")
