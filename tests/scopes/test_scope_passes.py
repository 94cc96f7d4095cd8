"""Users' passes: the tree, patterns, port maps, and the results that are refused."""

import itertools
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from formulas import Builder, gelu, made, refusals

import anabranch as ab
from anabranch.scopes import Pattern, Replacement, _passes, rewrite, tree


@pytest.fixture(autouse=True)
def private_registry(monkeypatch):
    monkeypatch.setattr(_passes, "_registered", {})


def named(**ops):
    """Unconnected nodes. Two underscores in a keyword stand for a slash."""
    graph = ab.Graph()
    for name, op in ops.items():
        graph.add(op, name=name.replace("__", "/"))
    return graph


def found(graph, patterns):
    return [it.name for it in tree(graph).find(patterns)]


def test_the_tree():
    graph = named(b__c_2__x="A", a__y="A", b__z="B", top="B", b__c_0__d__x="A")
    with ab.scope("b"), ab.scope("e/f"):
        graph.add("C", name="g/x")
    graph.add("C", name="no/x", attributes={"scope": "a"})
    root = tree(graph)
    b, a = root.children
    assert (root.name, root.parent, b.parent, root.nodes()) == ("", None, root, (graph["top"],))
    assert [(it.name, it.last_name) for it in b.children] == [
        ("b/c_2", "c"), ("b/c_0", "c_0"), ("b/e", "e")
    ]  # fmt: skip
    assert (b.op_counts, a.op_counts) == ({"A": 2, "B": 1, "C": 1}, {"A": 1, "C": 1})
    assert (len(b.nodes()), len(b.nodes(recursive=True))) == (1, 4)
    assert [it.name for it in b.find(Pattern(suffix="g"))] == ["b/e/f/g"]
    assert a.find(Pattern(suffix="g")) == []


def test_depth_is_no_trap():
    graph = ab.Graph()
    graph.add("A", name="s/" * 100_000 + "last/x")
    assert len(found(graph, Pattern(suffix="last", ops={"A": 1}))) == 1


DECODE = Pattern(
    suffix="Decode",
    ops={"Exp": 2, "Mul": 4, "Sub": 4, "Unpack": 2, "Pack": 1, "Transpose": 3}
    | {"RealDiv": (0, 2), "Softmax": -1},
)


def box_decoder(scope, divisions, softmaxes=0):
    graph = ab.Graph()

    def add(op, name, *inputs):
        return graph.add(op, inputs, name=f"{scope}/{name}", outputs=1)

    def transposed(name, value):
        return add("Transpose", name, value, graph.constant([1, 0], name=f"{scope}/{name}/perm"))

    boxes = add("Unpack", "unstack", transposed("transpose", graph.input("boxes")))
    anchors = transposed("get_center_coordinates_and_sizes/transpose", graph.input("anchors"))
    anchors = add("Unpack", "get_center_coordinates_and_sizes/unstack", anchors)
    ops = ["Exp"] * 2 + ["Mul", "Sub"] * 4 + ["RealDiv"] * divisions + ["Softmax"] * softmaxes
    for at, op in enumerate(ops):
        boxes = add(op, f"{op}_{at}", boxes, anchors)
    graph.outputs = [transposed("transpose_1", add("Pack", "stack", boxes))]
    return graph


@pytest.mark.parametrize(
    ("scope", "divisions", "softmaxes", "matches"),
    [
        ("net/Decode", 4, 0, True),
        ("net/Decode_3", 2, 0, True),
        ("net/Decode_0", 2, 0, False),
        ("net/BoxDecode", 2, 0, False),
        ("net/Decode", 0, 0, False),
        ("net/Decode", 3, 0, False),
        ("net/Decode", 2, 1, False),
    ],
)
def test_box_decoding(scope, divisions, softmaxes, matches):
    inputs = {"transpose": [0, None], "get_center_coordinates_and_sizes/transpose": [1, None]}
    result = Replacement("DecodeBboxV2", inputs=inputs, outputs={"transpose_1": [0]})
    ab.register_scope_pass("decode", DECODE, lambda match: result)
    graph, fusions = rewrite(before := box_decoder(scope, divisions, softmaxes))
    assert before == box_decoder(scope, divisions, softmaxes)
    if not matches:
        assert (graph, fusions) == (before, [])
        return
    assert [it.name for it in graph] == ["boxes", "anchors", scope]
    node = graph[scope]
    assert (node.op, node.inputs, node.outputs) == ("DecodeBboxV2", graph.inputs, graph.outputs)
    assert made(fusions) == ["decode"]


def test_attributes_are_those_of_a_scopes_own_nodes():
    graph = named(a__x="A", a__y="A", b__x="A", b__y="A", c__d__x="A")
    for name, rate in {"a/x": 1.0, "a/y": np.float32(0.1), "b/y": 0.1, "c/d/x": 0.1}.items():
        graph[name].attributes["rate"] = rate
    # In b, a node without the attribute comes first.
    assert found(graph, Pattern(attributes={"A": {"rate": 0.1}})) == ["a", "c/d"]


def test_batches_count_the_stamps_of_earlier_ones():
    graph = named(
        rnn__cell__x="A", rnn__loop__cell_1__x="A", other__cell__x="A", other__gated__x="B"
    )
    cell = Pattern(suffix="cell", sub_type="cell")
    (rnn,) = tree(graph).find([[cell, Pattern(sub_types={"cell": 2}, sub_type="rnn")]])
    assert [it.sub_type for it in (rnn, *rnn.children)] == ["rnn", "cell", ""]
    assert rnn.parent.children[1].children[0].sub_type == ""
    assert found(graph, [[Pattern(suffix="none"), cell]]) == []
    assert found(graph, Pattern(mask="ate")) == ["other"]
    assert found(graph, Pattern(ops={"A": (0, 1)})) == ["rnn", "other"]
    either = [Pattern(suffix="gated"), Pattern(suffix="loop")]
    assert found(graph, either) == found(graph, [[cell, either]]) == ["rnn/loop", "other/gated"]


def softplus_graph():
    graph = ab.Graph()
    power = graph.add("exp", [graph.input("x", (3,), float)], name="soft/exp")
    graph.outputs = [graph.add("log1p", [power], name="soft/log")]
    return graph


def softplus(x):
    return np.logaddexp(x, 0)


def register_softplus(op="test.softplus", **options):
    ab.register_op("test.softplus", softplus)
    result = Replacement(op, inputs={"exp": [0]}, outputs={"log": [0]})
    ab.register_scope_pass("softplus", Pattern(suffix="soft"), lambda match: result, **options)


FEEDS = {"x": np.array([-1.0, 0.0, 1000.0])}


def test_a_pass_on_request_holds_for_one_compilation_and_its_copies(tmp_path):
    register_softplus(general=False)
    graph = softplus_graph()
    program = ab.compile(graph, scope_passes={"softplus": True})
    (fusion,) = program.explain(FEEDS).scope_fusions
    assert (fusion.name, fusion.nodes, fusion.refusal) == ("soft", ("soft/exp", "soft/log"), None)
    assert ab.compile(graph).run(FEEDS)[0][2] == np.inf
    program.save(tmp_path / "fused")
    pickled = pickle.dumps(program)
    _passes._registered.clear()
    for it in program, ab.load(tmp_path / "fused"), pickle.loads(pickled):
        assert (it.run(FEEDS)[0][2], it.output_names) == (1000, ["soft/log"])


def test_a_general_pass_that_was_off_stays_off_in_a_pickle():
    register_softplus()
    program = ab.compile(softplus_graph(), scope_passes={"softplus": False})
    assert pickle.loads(pickle.dumps(program)).run(FEEDS)[0][2] == np.inf
    assert ab.compile(softplus_graph()).run(FEEDS)[0][2] == 1000


def test_a_pass_takes_the_place_of_a_built_in_one():
    builder = Builder()
    graph = builder.finish(gelu(builder))
    assert made(ab.compile(graph).explain(builder.feeds).scope_fusions) == ["gelu"]
    ab.register_scope_pass("gelu", Pattern(suffix="absent"), lambda match: None)
    assert ab.compile(graph).explain(builder.feeds).scope_fusions == []


def test_check_compares_with_the_graph_as_it_was_written():
    register_softplus("absolute")
    with pytest.raises(AssertionError, match="differs"):
        ab.compile(softplus_graph(), check=True).run({"x": np.zeros(3)})


def test_a_dropped_feed_is_still_a_feed():
    graph = ab.Graph()
    unused, x = graph.input("ones", (3,), float), graph.input("x", (3,), float)
    graph.outputs = [graph.add("multiply", [unused, x], name="drop/mul")]
    result = Replacement("identity", inputs={"mul": [None, 0]}, outputs={"mul": [0]})
    ab.register_scope_pass("drop", Pattern(suffix="drop"), lambda match: result)
    program = ab.compile(graph, check=True)
    assert program.input_names == ["ones", "x"]
    assert (program.run(FEEDS | {"ones": np.ones(3)})[0] == FEEDS["x"]).all()


def test_several_inner_nodes_take_over_values_control_edges_and_layouts():
    graph = ab.Graph()
    x, early = graph.input("x", (3,), float), graph.add("NoOp", name="early")
    sine = graph.add("sin", [x], name="s/sin", after=[early])
    cosine = graph.add("cos", [x], name="s/cos")
    cosine.declare_layouts(outputs=["C"])
    graph.outputs = [graph.add("subtract", [sine, cosine], name="out")]
    graph.targets = [graph.add("NoOp", name="late", after=[sine])]
    body = ab.Graph()
    same = body.add("positive", [body.input()], name="same")
    body.outputs = [body.add(it, [same], name=f"new_{it}") for it in ("cos", "sin")]
    result = Replacement(body, inputs={"sin": [0], "cos": [0]}, outputs={"sin": [1], "cos": [0]})
    ab.register_scope_pass("pair", Pattern(suffix="s"), lambda match: result)
    fused, _ = rewrite(graph)
    assert [it.node.name for it in fused["out"].inputs] == ["s/new_sin", "s/new_cos"]
    assert fused["s/same"].after == (fused["early"],)
    assert {it.name for it in fused["late"].after} == {"s/new_sin", "s/new_cos"}
    assert fused.infer_layouts()[fused["s/new_cos"]] == "C"
    ab.compile(graph, check=True).run(FEEDS)


def test_the_hook_groups_scopes_with_loose_nodes():
    graph = softplus_graph()
    graph.outputs = [graph.add("negative", graph.outputs, name="flip")]

    def with_users(scopes):
        return [[it, *it.nodes()[-1].successors] for it in scopes]

    @ab.register_scope_pass("minus", Pattern(suffix="soft"), group=with_users)
    def minus(match):
        assert [it.name for it in match.scopes] == ["soft"] and len(match.nodes) == 3
        maps = {"inputs": {match["exp"]: [0]}, "outputs": {"flip": [0]}}
        return Replacement("Minus", name="both", attributes={"a": 1}, input_layouts=["C"], **maps)

    fused, _ = rewrite(graph)
    assert [it.name for it in fused] == ["x", "both"] and fused["both"].attributes == {"a": 1}
    assert (fused["both"].shape, fused.infer_layouts().inputs(fused["both"])) == ((3,), ("C",))
    ab.register_scope_pass("minus", Pattern(suffix="soft"), minus, group=lambda scopes: None)
    assert rewrite(graph) == (graph, [])


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        (None, "the pass declines it"),
        ("it is raining", "it is raining"),
        ({"outputs": {"exp": [0]}}, "it cuts a live value: output 0 of node 'soft/log'"),
        ({"outputs": {"og": [0]}}, "it cuts a live value"),
        ({"outputs": {"log": [1]}}, "it has no output 1"),
        ({"outputs": {"log": [0, 1]}}, "it maps an output that node 'soft/log' lacks"),
        ({"inputs": {}}, "node 'soft/exp' reads 'x:0', which it neither maps nor drops"),
        ({"inputs": {"exp": [1]}}, "nothing is mapped to its input 0"),
        ({"inputs": {"exp": [0], "log": [0]}}, "its input 0 would be both"),
        ({"inputs": {"exp": [None], "log": [0]}}, "is no input of the nodes it replaces"),
        ({"op": "isnan"}, "it yields bool[3] where node 'soft/log' (log1p) yields float64[3]"),
        ({"op": "add"}, "add does not fit: it takes 2 inputs, not 1"),
    ],
)
def test_refusals(result, reason):
    if isinstance(result, dict):
        usual = {"op": "negative", "inputs": {"exp": [0]}, "outputs": {"log": [0]}}
        result = Replacement(**usual | result)
    ab.register_scope_pass("faulty", Pattern(suffix="soft"), lambda match: result)
    graph, fusions = rewrite(softplus_graph())
    assert graph == softplus_graph() and reason in refusals(fusions)[0]


def whole(match):
    """One op with all the match's inputs and outputs."""
    outside = [it for it in match.nodes if it.inputs[0].node not in match.nodes]
    numbers = itertools.count()
    inputs = {it: [next(numbers) for _ in it.inputs] for it in outside}
    return Replacement(
        "Whole", inputs=inputs, outputs={it: [at] for at, it in enumerate(match.nodes)}
    )


def chains(*lines):
    graph = ab.Graph()
    for line in lines:
        value = graph.input(None, (), float)
        for name in line.split():
            value = graph.add("negative", [value], name=name)
        graph.outputs = [*graph.outputs, value]
    return graph


def test_a_path_out_and_back_in_is_refused():
    ab.register_scope_pass("whole", Pattern(), whole)
    _, fusions = rewrite(chains("a/first q a/second"))
    assert refusals(fusions) == ["it would close a cycle through node 'q' (negative)"]


def test_of_two_results_that_would_wait_for_each_other_one_is_made():
    ab.register_scope_pass("whole", Pattern(), whole)
    graph, fusions = rewrite(chains("a/1 u b/2", "b/1 v a/2"))
    assert [it.refusal is None for it in fusions] == [True, False]
    assert "cycle" in fusions[1].refusal
    graph.verify()


def test_overlapping_results_are_refused():
    ab.register_scope_pass("whole", [Pattern(suffix="a"), Pattern(suffix="b")], whole)
    _, fusions = rewrite(chains("a/x a/b/y"))
    assert [it.refusal for it in fusions] == [None, "it overlaps 'a' at node 'a/b/y' (negative)"]


def test_effects_and_streams_are_kept_apart():
    ab.register_scope_pass("whole", Pattern(), whole)
    graph = chains("a/x a/y")
    graph["a/y"].attributes["stream"] = "copy"
    graph.add("assign", [graph.variable(np.zeros(())), graph.inputs[0]], name="b/write")
    first, second = refusals(rewrite(graph)[1])
    assert "differ in their attribute 'stream'" in first and "has effects" in second


def guarded(scopes):
    """`-x` or else `x**2`, with each node in the scope that is given for it."""
    graph = ab.Graph()
    x, flag = graph.input("x", (), float), graph.input("flag", (), bool)
    no, yes = graph.add("Switch", [x, flag], name=f"{scopes[0]}/switch").outputs
    first = graph.add("negative", [no], name=f"{scopes[1]}/first")
    second = graph.add("square", [yes], name=f"{scopes[2]}/second")
    graph.outputs = [graph.add("Merge", [first, second], name=f"{scopes[3]}/merge")]
    return graph


@pytest.mark.parametrize(
    ("scopes", "inputs", "outputs", "is_made"),
    [
        ("ssss", {"switch": [0, 1]}, {"merge": [0]}, True),
        ("osoo", {"first": [0]}, {"first": [0]}, True),
        ("osoo", {"first": [None]}, {"first": [0]}, False),
        ("osso", {"first": [0], "second": [1]}, {"first": [0], "second": [1]}, False),
        ("osss", {"first": [0], "second": [1]}, {"merge": [0]}, False),
        ("ssso", {"switch": [0, 1]}, {"first": [0], "second": [1]}, False),
    ],
)
def test_a_result_is_live_when_its_members_were(scopes, inputs, outputs, is_made):
    result = Replacement("Fused", inputs=inputs, outputs=outputs)
    ab.register_scope_pass("dataflow", Pattern(suffix="s"), lambda match: result)
    (fusion,) = rewrite(guarded(scopes))[1]
    assert fusion.refusal is None if is_made else "Switch could leave" in fusion.refusal


def test_an_unused_member_adds_no_feed():
    ab.register_scope_pass("whole", Pattern(), whole)
    graph = chains("a/used", "a/unused")
    graph.outputs = graph.outputs[:1]
    assert "which nothing needs now" in refusals(rewrite(graph)[1])[0]


def test_subgraphs_have_scopes_too():
    register_softplus()
    graph = ab.Graph()
    graph.outputs = [graph.add("If", [graph.constant(True), graph.input("x", (3,), float)])]
    for role in ("if_true", "if_false"):
        graph.outputs[0].node.add_subgraph(role, softplus_graph())
    program = ab.compile(graph)
    assert made(program.explain(FEEDS).scope_fusions) == ["softplus"] * 2
    assert program.run(FEEDS)[0][2] == 1000


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: Pattern(ops={"A": -2}), ValueError, "count of A must be at least -1"),
        (lambda: Pattern(ops={"A": (2, 2)}), ValueError, "no count of A is 2 modulo 2"),
        (lambda: Pattern(ops=["A"]), TypeError, "must be a mapping"),
        (lambda: Pattern(attributes={"A": {"b": [1]}}), TypeError, "a number or a str"),
        (lambda: Replacement("A", inputs={"x": 0}), TypeError, "must be a list"),
        (lambda: Replacement(ab.Graph(), attributes={"a": 1}), ValueError, "its own nodes"),
        (lambda: ab.register_scope_pass("*", Pattern()), ValueError, "cannot be the name"),
        (lambda: ab.register_scope_pass("new", [[]]), ValueError, "cannot be empty"),
        (lambda: ab.register_scope_pass("new", "Decode"), TypeError, "expected a Pattern"),
        (lambda: ab.register_op("anabranch.gelu", softplus), ValueError, "reserved"),
        (lambda: tree("model.onnx"), TypeError, "expected a Graph"),
    ],
)
def test_bad_arguments(call, kind, message):
    with pytest.raises(kind, match=message) as caught:
        call()
    assert isinstance(caught.value, ab.Error)


@pytest.mark.parametrize(
    ("replace", "kind"), [(lambda match: match["lost"], KeyError), (lambda match: 1, TypeError)]
)
def test_an_error_in_a_pass_names_it(replace, kind):
    ab.register_scope_pass("broken", Pattern(), replace)
    with pytest.raises(kind, match="scope pass 'broken'") as caught:
        ab.compile(softplus_graph())
    assert isinstance(caught.value, ab.Error)


def test_the_batch_norms_of_inception():
    if "ANABRANCH_CORPUS" not in os.environ:
        pytest.skip("ANABRANCH_CORPUS is not set")
    from benches.scopes import BATCH_NORM, fuse_batch_norm, load_tensorflow

    graph = load_tensorflow(Path(os.environ["ANABRANCH_CORPUS"]))
    scopes = tree(graph).find(BATCH_NORM)
    inside = [node for it in scopes for node in it.nodes() if node.op == "FusedBatchNorm"]
    assert len(scopes) == 188 and set(inside) == set(graph.nodes("FusedBatchNorm"))
    ab.register_scope_pass("inception", BATCH_NORM, fuse_batch_norm)
    fused, fusions = rewrite(graph)
    assert (len(made(fusions)), len(fused.nodes("BatchNorm"))) == (188, 188)
    fused.verify()
