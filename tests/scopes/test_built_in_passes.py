"""The built-in passes find their structures by wiring, and nothing that only looks like them."""

import pickle
import weakref

import numpy as np
import pytest
from formulas import (
    FORMULAS,
    SIDE,
    Builder,
    Value,
    attention,
    batch_norm,
    gelu,
    layer_norm,
    made,
    refusals,
    softmax,
)
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import anabranch as ab

DIALECTS = pytest.mark.parametrize("is_onnx", [False, True], ids=["built in", "onnx"])
EACH_FORMULA = pytest.mark.parametrize("formula", FORMULAS, ids=lambda it: it.__name__)
SIBLINGS = [
    ("add", "subtract", "multiply", "divide"),
    ("onnx::Add", "onnx::Sub", "onnx::Mul", "onnx::Div"),
    ("mean", "sum", "max", "min", "var"),
    ("onnx::ReduceMean", "onnx::ReduceMax", "onnx::ReduceMin"),
    ("exp", "tanh", "erf", "sqrt", "expit", "log"),
    ("onnx::Exp", "onnx::Tanh", "onnx::Erf", "onnx::Sqrt", "onnx::Softmax", "onnx::LogSoftmax"),
]


def agreeing(builder, tolerance=1e-5, **options):
    """What the passes did, once the results have matched those without them."""
    graph, feeds = builder.graph, builder.feeds
    before = graph.copy()
    expected = ab.compile(graph, scope_passes=False, reference=True).run(feeds)
    program = ab.compile(graph, **options)
    for ours, theirs in zip(program.run(feeds), expected, strict=True):
        assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)
    assert graph == before
    return program.explain(feeds).scope_fusions


def mutate(graph, draw):
    """One small change, after which the graph may compute something else."""
    nodes = [it for it in graph if it.op != "Data"]
    node = draw(st.sampled_from(nodes))
    attributes, inputs = node.attributes, node.inputs
    if node.op == "Const":
        value = node.value
        changes = [np.full_like(value, it) for it in (0, 1, 2, -2)]
        if value.dtype.kind == "f":
            changes += value * 1.00001, -value, value + np.arange(SIDE), value.T
            changes += [value[None, None, None, None]] * (value.size == 1)
        graph.replace(node, graph.constant(draw(st.sampled_from(changes))))
        return
    change = draw(st.sampled_from(["op", "attribute", "swap", "rewire", "output"]))
    if change == "op":
        op = draw(st.sampled_from(next((it for it in SIBLINGS if node.op in it), [node.op])))
        new = graph.add(op, inputs, attributes=attributes, outputs=1)
        new.declare(dtype=node.dtype)
        graph.replace(node, new)
    elif change == "attribute":
        values = {"keepdims": st.just(False), "axis": st.integers(-2, 2)}
        values |= {"axes": st.lists(st.integers(-2, 2), max_size=2), "opset": st.just(11)}
        if keys := [it for it in values if it in attributes or ("Reduce" in node.op and "k" in it)]:
            key = draw(st.sampled_from(keys))
            attributes[key] = draw(values[key])
    elif change == "swap":
        node.inputs = inputs[::-1]
    elif change == "rewire":
        order = graph.sorted()
        source = draw(st.sampled_from(order[: order.index(node)]))
        node.connect(draw(st.integers(0, len(inputs) - 1)), source)
    else:
        graph.outputs = [*graph.outputs, node]


def drawn(data, dtype):
    def choose(options):
        return options[data.draw(st.integers(0, len(options) - 1))]

    return Builder(data.draw(st.booleans()), dtype, choose)


@EACH_FORMULA
@DIALECTS
def test_kernels_agree_with_the_nodes_one_by_one(formula, is_onnx):
    builder = Builder(is_onnx)
    builder.finish(formula(builder))
    assert formula.__name__ in made(agreeing(builder, check=True))


@pytest.mark.generated
@EACH_FORMULA
@settings(max_examples=settings.default.max_examples // 5)
@given(data=st.data())
def test_every_spelling_is_found_whole(formula, data):
    builder = drawn(data, data.draw(st.sampled_from([np.float32, np.float64])))
    graph = builder.finish(formula(builder))
    fusions = agreeing(builder, 100 * np.finfo(builder.dtype).eps, reference=True)
    assert formula.__name__ in made(fusions) and not refusals(fusions)
    left = {it.name for it in graph if it.op not in ("Data", "Const")}
    left -= {name for it in fusions for name in it.nodes}
    assert not left or formula is batch_norm  # Its constants have nodes of their own.


@pytest.mark.generated
@EACH_FORMULA
@settings(max_examples=settings.default.max_examples // 2)
@given(data=st.data())
def test_a_near_miss_keeps_its_meaning(formula, data):
    builder = drawn(data, np.float64)
    graph = builder.finish(formula(builder))
    try:
        mutate(graph, data.draw)
        ab.compile(graph, scope_passes=False, reference=True).run(builder.feeds)
    except ab.Error:
        reject()
    agreeing(builder, 1e-8, reference=True)


@DIALECTS
def test_a_scope_called_layer_norm_with_other_wiring_stays(is_onnx):
    def network(is_right):
        b = Builder(is_onnx)
        x = b.input()
        with ab.scope("LayerNorm"):
            centred = x - b.reduce("mean", x, -1)
            spread = b.reduce("mean", (centred if is_right else x) ** 2, -1)
            b.finish(centred / b.op("sqrt", spread + 1e-5) * b.weights(SIDE) + b.weights(SIDE))
        return b

    right, wrong = network(True), network(False)
    counts = ab.scopes.tree(right.graph).children[0].op_counts
    assert ab.scopes.tree(wrong.graph).find(ab.scopes.Pattern(suffix="LayerNorm", ops=counts))
    assert (made(agreeing(right)), agreeing(wrong)) == (["layer_norm"], [])


def test_different_axes_are_refused_with_a_reason():
    b = Builder()
    x = b.input()
    powers = b.op("exp", x - b.reduce("max", x, 1))
    b.finish(powers / b.reduce("sum", powers, 2))
    (reason,) = refusals(agreeing(b))
    assert reason.endswith("reduce different axes")
    assert f"refused: {reason}" in str(ab.compile(b.graph).explain(b.feeds))


def test_a_constant_that_promotes_is_refused():
    b = Builder()
    x = b.input()
    spread = b.reduce("mean", x * x, -1) + Value(b, b.graph.constant(1e-5))
    b.finish(x / b.op("sqrt", spread))
    assert refusals(agreeing(b)) == ["it computes in float32 and float64"]


def test_an_inner_value_that_is_an_output_stays():
    b = Builder()
    graph = b.finish(softmax(b))
    graph.outputs = [*graph.outputs, *graph.nodes("exp")]
    (reason,) = refusals(agreeing(b))
    assert reason.startswith("it cuts a live value") and "outputs" in reason


def test_a_gate_and_its_product_are_both_returned():
    b = Builder()
    x = b.input((1, 1)) @ b.constant([[0]])
    gate = b.op("expit", x)
    results = ab.compile(b.finish(gate, x * gate)).run(b.feeds)
    assert [it.item() for it in results] == [0.5, 0]


def test_a_value_that_only_a_branch_reads_stays():
    b = Builder()
    graph = b.finish(softmax(b))
    branch = graph.add("If", [graph.constant(True)])
    for role in ("if_true", "if_false"):
        branch.add_subgraph(role).outputs = graph.nodes("exp")
    graph.outputs = [*graph.outputs, branch]
    assert made(agreeing(b)) == []


def test_a_write_between_two_reads_is_not_crossed():
    b, state = Builder(), np.zeros((SIDE,) * 3, np.float32)
    x = Value(b, b.graph.variable(state))
    spread = b.reduce("mean", x * x, -1) + 4
    b.graph.add("assign", [x.port, b.constant(3).port])
    program = ab.compile(b.finish(x / b.op("sqrt", spread)))
    assert "may write between its nodes" in refusals(program.explain().scope_fusions)[0]
    assert (program.run()[0] == 1.5).all()


def test_a_wait_for_one_side_of_a_switch_does_not_spread():
    b, count = Builder(), np.zeros((), np.float32)
    graph, x = b.graph, b.input()
    no, yes = graph.add("Switch", [x.port, graph.input("p", (), bool)]).outputs
    product = b.op("convolution", x, b.weights(SIDE, SIDE, 1)).port.node
    (scaled := (Value(b, product) * 2).port.node).wait_for(yes)
    graph.add("assign_add", [graph.variable(count), b.constant(1).port], after=[product])
    graph.outputs = [graph.add("Merge", [no, scaled])]
    program, feeds = ab.compile(graph), b.feeds | {"p": False}
    program.run(feeds)
    assert count == 1 and "Switch" in refusals(program.explain(feeds).scope_fusions)[0]


def test_a_rank_that_is_declared_wrongly_is_noticed():
    parser = pytest.importorskip("onnx.parser")
    model = parser.parse_model("""<ir_version: 8, opset_import: ["": 13]>
        g (float[3, 3] q, float[3, 3] k) => (float[3, 3] y) {
            s = MatMul(q, k) w = Softmax<axis=1>(s) y = MatMul(w, k) }""")
    graph, k = ab.onnx.load(model), np.eye(3, dtype=np.float32)
    assert made(ab.compile(graph).explain({"q": k, "k": k}).scope_fusions) == ["attention"]
    graph["s"].connect(0, graph.input("batch", (2, 3, 3), np.float32))
    with pytest.raises(ab.Error, match="declared number of axes"):
        ab.compile(graph).run({"batch": np.stack([k, k]), "k": k})


def test_the_body_of_a_loop_is_fused():
    b = Builder()
    root, x = b.graph, b.input()
    root.outputs = [loop := root.add("While", [x.port, root.constant(0)])]
    condition, b.graph = loop.add_subgraph("condition"), loop.add_subgraph("body")
    condition.input()
    condition.outputs = [condition.add("less", [condition.input(), condition.constant(3)])]
    result = gelu(b, Value(b, b.graph.input()))
    b.graph.outputs = [result.port, b.graph.add("add", [b.graph.input(), b.graph.constant(1)])]
    b.graph = root
    assert made(agreeing(b, check=True)) == ["gelu"]


@pytest.mark.parametrize("zeroes_nan", [False, True])
def test_rows_that_are_masked_or_not_finite(zeroes_nan):
    b = Builder()
    mask = b.input((SIDE, SIDE))
    b.feeds["x0"][:3] = [[-np.inf] * 4, [0, np.inf, 0, 0], [0, -np.inf, np.finfo("f").min, 1]]
    weights = softmax(b, b.input() @ b.input() + mask, -1, False)
    b.feeds["x1"][0, 3, 0] = np.nan
    weights = b.op("where", b.op("isnan", weights), 0, weights) if zeroes_nan else weights
    b.finish(weights @ b.input())
    assert made(agreeing(b)) == ["softmax", "attention"]


@pytest.mark.parametrize("formula", [layer_norm, gelu, attention], ids=lambda it: it.__name__)
def test_feeds_may_be_empty_or_in_another_byte_order(formula):
    b = Builder()
    graph = b.finish(formula(b))
    expected = ab.compile(graph).run(b.feeds)
    swapped = {name: it.astype(it.dtype.newbyteorder()) for name, it in b.feeds.items()}
    assert_allclose(ab.compile(graph).run(swapped), expected, atol=1e-6)
    for node in graph.inputs:
        if len(node.shape) == 3:
            graph.replace(node, graph.input("new", ("n", SIDE, SIDE), b.dtype))
            graph["new"].name = name = next(it for it in b.feeds if it not in graph)
            b.feeds[name] = b.feeds[name][:0]
    assert formula.__name__ in made(agreeing(b))


def test_passes_are_switched_off_one_by_one_or_all():
    b = Builder()
    b.finish(gelu(b, layer_norm(b)))
    for choice, expected in [
        (True, ["layer_norm", "gelu"]),
        (False, []),
        ({"gelu": False}, ["layer_norm"]),
        ({"*": False, "gelu": True}, ["gelu"]),
    ]:
        program = pickle.loads(pickle.dumps(ab.compile(b.graph, scope_passes=choice)))
        assert made(program.explain(b.feeds).scope_fusions) == expected
    with pytest.raises(ab.Error, match="no scope pass 'gelo': did you mean 'gelu'"):
        ab.compile(b.graph, scope_passes={"gelo": False})
    with pytest.raises(TypeError, match="True, False or a mapping"):
        ab.compile(b.graph, scope_passes=["gelu"])


def test_an_engine_is_offered_the_nodes_and_not_the_composite():
    b = Builder()
    graph = b.finish(gelu(b, layer_norm(b)))
    graph.nodes("erf")[0].attributes["engine"] = "reference"
    assert made(agreeing(b, check=True)) == ["layer_norm"]


@DIALECTS
def test_folding_keeps_one_copy_of_the_weights(is_onnx, tmp_path):
    b = Builder(is_onnx)
    graph = b.finish(batch_norm(b))
    (convolution,) = graph.nodes("onnx::Conv" if is_onnx else "convolution")
    contents = convolution.inputs[1].node.value.view(np.uint8).ravel().copy()
    shared = ab._native.model.unchanging(contents).view(np.float32).reshape(SIDE, SIDE, 1)
    graph.replace(convolution.inputs[1], graph.constant(shared))
    program, feeds, old = ab.compile(graph), b.feeds, weakref.ref(contents)
    assert program.output_names == ab.compile(graph, scope_passes=False).output_names
    del contents, shared
    assert old() is not None
    del b, graph, convolution
    assert old() is None
    program.save(tmp_path / "folded")
    for copy in ab.load(tmp_path / "folded"), pickle.loads(pickle.dumps(program)):
        assert_array_equal(copy.run(feeds), program.run(feeds))


@pytest.mark.parametrize(
    ("divisor", "is_shared", "reason"),
    [(2, True, "have other users, so both would be kept"), (0, False, "would not be finite")],
)
def test_folding_is_refused(divisor, is_shared, reason):
    b = Builder()
    weights = b.weights(SIDE, SIDE, 1)
    others = [weights * 2] if is_shared else []
    b.finish(b.op("convolution", b.input(), weights) / divisor, *others)
    assert refusals(agreeing(b))[0].endswith(reason)
