"""Verification, and the inference of types and layouts. golden/ has more."""

import numpy as np
import pytest

import anabranch as ab
from graph_checks import nested_ifs, parse, refused


def chain(length):
    g = ab.Graph()
    nodes = [g.input("x", ("n", 3), "float32")]
    for _ in range(length):
        nodes.append(g.add("negative", [nodes[-1]]))
    return g, nodes


def test_only_what_an_edit_changes_is_inferred_again():
    g, nodes = chain(100)
    assert (g.infer(), g.infer()) == (101, 0)
    nodes[10].attributes["note"] = 1
    assert g.infer() == 1
    g.redirect(nodes[90], cast := g.add("cast", [nodes[90]], attributes={"dtype": np.int8}))
    assert (g.infer(), nodes[-1].dtype) == (11, np.int8)
    g.remove(nodes[50])
    assert g.infer() == 1
    nodes[0].declare(shape=("n", 3), dtype="float64")
    assert (g.infer(), cast.shape) == (91, ("n", 3))
    g.sort("bfs")
    nodes[5].name = "renamed"
    nodes[9].wait_for(nodes[2])
    assert g.infer() == 0


def test_a_node_with_two_changed_inputs_is_inferred_once():
    g, nodes = chain(5)
    g.add("add", [nodes[0], nodes[-1]])
    g.infer()
    nodes[0].declare(shape=(2, 2), dtype="float32")
    assert g.infer() == 7


def test_an_edit_in_a_subgraph_reaches_only_its_owners():
    top, innermost = nested_ifs(3)
    top.infer()
    innermost["sum"].attributes["note"] = 1
    assert top.infer() == 4
    top["x"].declare(shape=(5,), dtype="int64")
    assert top["if"].shape == innermost["sum"].shape == (5,)


def test_a_users_rule_is_called_only_when_needed_and_a_new_one_takes_over():
    calls = []

    def doubled(x):
        calls.append(x)
        return (2 * x[0][0] + 1,), x[1]

    g, nodes = chain(1)
    node = g.add("tests.grow", [nodes[-1]])
    after = g.add("negative", [node])
    assert after.shape is None
    ab.register_op("tests.grow", lambda x: x, infer=doubled)
    assert (after.shape, after.dtype) == (("2*n + 1",), np.float32)
    nodes[0].attributes["note"] = 1
    g.verify()
    assert len(calls) == 1
    ab.register_op("tests.grow", lambda x: x)
    assert after.shape == ("n", 3)


def test_an_unknown_op_has_its_declared_types_and_ends_nothing():
    g = parse("%a = Mystery()", "%b = negative(%a:2)", "%c = negative(%a)")
    assert (g["b"].shape, g["b"].dtype, len(g["a"].outputs)) == (None, None, 3)
    g["a"][2].declare(shape=(None, "k"), dtype="int16")
    assert (g["b"].shape, g["b"].dtype, g["c"].shape) == ((None, "k"), np.int16, None)


def test_a_failure_reaches_only_what_lies_downstream_until_it_is_mended():
    g, nodes = chain(1)
    bad = g.add("add", [nodes[0], g.constant(np.ones(4))], name="bad")
    below = g.add("negative", [bad])
    assert nodes[1].shape == ("n", 3)
    for ask in (g.infer, g.verify, lambda: below.shape):
        with refused(ValueError, r"node 'bad' \(add\): .* do not broadcast"):
            ask()
    bad.connect(1, nodes[1])
    assert below.shape == ("n", 3)


def test_a_change_does_not_go_round_a_cycle_for_ever():
    g = parse("%x = X() -> (int8[1])", "%a = concatenate(%x, %x)", "%b = negative(%a)")
    g.infer()
    g["a"].connect(0, "b")
    with refused(ValueError, "cycle: a -> b -> a"):
        g.infer()
    g["a"].connect(0, "x")
    assert g["b"].shape == (2,)


def test_a_captured_next_iteration_is_an_ordinary_value():
    owner = "%call = Call() with f() { %merge = Merge(^%next, ^%x)  return() }"
    g = parse(owner, "%x = X() -> (int8[1])", "%next = NextIteration(%x)")
    assert g["call"].subgraphs["f"]["merge"].shape == (1,)
    assert g.sorted()[-1] == g["call"]


def test_loops_that_all_widen_nest_without_doubling_the_work():
    top = graph = ab.Graph()
    state = start = top.input("start", (1,), "int8")
    go = top.input("go", (), bool)
    for _ in range(40):
        loop = graph.add("While", [start, state], name="loop")
        condition, graph = loop.add_subgraph("condition"), loop.add_subgraph("body")
        condition.add_many(2, "Data")
        condition.outputs = [go]
        state, other = graph.input(), graph.input()
        graph.outputs = [graph.add("concatenate", [state, state]), other]
    assert top.infer() < 40**3
    assert [it.shape for it in top["loop"]] == [(None,), (1,)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%n = add(%i)", "takes 2 inputs, not 1"),
        ("%n = reshape(%i)", "needs the attribute 'shape'"),
        ("%m = negative(%i)  %n = A(%m:1)", "'m' .* has no output 1"),
        ("%n = negative(%i) -> (int8[3])", r"is int8\[2\], but is declared as int8\[3\]"),
        ("%n = negative(%i) -> (?, ?)", "1 outputs, but 2 are declared"),
        ("%n = Const()", "needs an array"),
        ("%n = Variable()", "has no array"),
        ("%n = Switch(%f, %i)", r"must be one bool, not int8\[2\]"),
        ("%n = LoopCond(%f)", "must be one bool"),
        ("%n = Exit(%i, %i)", "takes 1 input, not 2"),
        ("%n = Merge(%i, %f)", r"merges int8\[2\] and float32\[\]"),
        ("%n = Merge(%i, %m)  %m = NextIteration(%f)", r"merges int8\[2\] and float32\[\]"),
        ("%n = If()", "needs a predicate"),
        ("%n = If(%p) with if_true() {return()}", "no subgraph 'if_false'"),
        ("%n = If(%p, %i) with if_true() {return()}", "passes 1 values to 'if_true'"),
        ("%n = If(%p) with if_true() {return()} with if_false() {return(^%i)}", "0 and 1 outputs"),
        ("%n = If(%p) with if_true() {return(^%f)} with if_false() {return(^%i)}", "yield float"),
        ("%n = While() with condition() {return()}", "condition has 0 outputs"),
        ("%n = While() with condition() {return(^%p)} with body() {return(^%p)}", "carries 0"),
        (
            "%n = While(%i) with condition(%s) {%s = Data() return(^%p)}"
            " with body(%s) {%s = Data() return(^%f)}",
            r"takes and yields int8\[2\] and float32\[\]",
        ),
        ("%n = A() with f() {return(?)}", "output 0 of subgraph 'f' .* is not connected"),
        ("%n = A() after(%n)", "cycle: n -> n"),
    ],
)
def test_verify_names_the_node_and_the_cause(line, message):
    g = parse("%i = I() -> (int8[2])", "%f = F() -> (float32[])", "%p = P() -> (bool[])", line)
    with refused(ValueError, message):
        g.verify()


def test_isolated_nodes_are_refused_on_request():
    g = parse("%x = Data()", "%a = A(?)", inputs="%x")
    g.verify()
    with refused(ValueError, "node 'a' .* has no edges"):
        g.verify(allow_isolated=False)
    g.targets = ["a"]
    g.verify(allow_isolated=False)


def test_a_hundred_thousand_chained_additions():
    count = 100_000
    g = ab.Graph()
    nodes = np.arange(1, count + 1)
    edges = np.stack([np.r_[nodes - 1, 0 * nodes], np.r_[nodes, nodes]], axis=1)
    added = g.add_many(count + 1, ["Data"] + ["add"] * count, edges)
    added[0].declare(shape=(), dtype="int64")
    g.outputs = [added[-1]]
    assert g.infer() == count + 1 and added[-1].dtype == np.int64
    assert ab.Graph.parse(str(g)) == g.copy()


def convolution(rule):
    ab.register_op("tests.relu", lambda x: x, layout=rule)
    return parse(
        "%v1 = V()",
        "%v2 = V()",
        "%conv = Conv(%v1, %v2) layouts(NCHW, HWCN)(NCHW)",
        "%relu = tests.relu(%conv)",
        "return(%relu)",
    )


def to_nhwc(inputs, outputs):
    outputs[0] = "NHWC"


@pytest.mark.parametrize(
    ("rule", "result"),
    [("default", "NCHW"), (to_nhwc, "NHWC"), (lambda inputs, outputs: None, None), (None, None)],
)
def test_layouts_spread_by_each_ops_rule(rule, result):
    g = convolution(rule)
    layouts = g.infer_layouts()
    assert (layouts[g["v1"]], layouts[g["v2"]]) == ("NCHW", "HWCN")
    assert (layouts.inputs(g["relu"]), layouts[g.outputs[0]]) == (("NCHW",), result)


def test_a_failing_layout_rule_fails_the_pass():
    with refused(ValueError, "node 'relu' .*division by zero"):
        convolution(lambda inputs, outputs: 1 / 0).infer_layouts()


def test_layout_conflicts_are_reported():
    g = convolution("default")
    second = g.add("Conv", ["relu"], name="second")
    second.declare_layouts(inputs=["NHWC"])
    with refused(ValueError, "input 0 of node 'second' is given NCHW, but wants NHWC"):
        g.infer_layouts()
    (conflict,) = g.infer_layouts(allow_conflicts=True).conflicts
    assert (conflict.node, conflict.side, conflict.port) == (second, "input", 0)
    assert (conflict.given, conflict.wanted) == ("NCHW", "NHWC")

    g = convolution(to_nhwc)
    g["relu"].declare_layouts(outputs=["NCHW"])
    with refused(ValueError, "output 0 of node 'relu' is given NCHW, but wants NHWC"):
        g.infer_layouts()
    g["relu"].declare_layouts(outputs=[None, "NCHW"])
    with refused(ValueError, "a port that it lacks"):
        g.infer_layouts()
