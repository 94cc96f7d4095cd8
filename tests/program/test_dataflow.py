"""Switch, Merge and the loop ops: raised into If and While, and lowered to stream switches."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from dataflow import Builder, interpret
from hypothesis import given, note, settings
from hypothesis import strategies as st

import anabranch as ab

DATAFLOW = {"Switch", "Merge", "Enter", "Exit", "NextIteration", "LoopCond"}


def count(report, instruction):
    return len(re.findall(rf"^ *{instruction}\b", report.listing, re.MULTILINE))


@settings(max_examples=settings().max_examples // 2)
@given(st.randoms(use_true_random=True), st.integers(1, 4))
def test_random_graphs_agree_with_dead_tokens(choose, streams):
    built = Builder(choose)
    note(str(built.graph))
    program = ab.compile(built.graph, streams=streams)
    for _ in range(4):
        feeds = {name: np.array([choose.randint(-9, 9) for _ in range(3)]) for name in "abc"}
        with np.errstate(all="ignore"):
            expected, added = interpret(built.graph, feeds, built.loops)
        built.total[...] = 0
        np.testing.assert_array_equal(program.run(feeds), expected)
        np.testing.assert_array_equal(built.total, added)


def scalars(graph, names):
    return [graph.input(name, (), "float64") for name in names]


def sides(graph, value, predicate, **attributes):
    return graph.add("Switch", [value, predicate], attributes=attributes).outputs


def run(program, **feeds):
    return [it.tolist() for it in program.run(feeds)]


def simple_conditional():
    graph = ab.Graph()
    x, y, z = scalars(graph, "xyz")
    less = graph.add("less", [x, y], name="less")
    added = graph.add("add", [sides(graph, x, less)[1], sides(graph, z, less)[1]], name="add")
    squared = graph.add("square", [sides(graph, y, less)[0]], name="square")
    graph.outputs = [graph.add("Merge", [added, squared])]
    return graph


def test_a_simple_conditional_is_one_pair_of_stream_switches():
    graph = simple_conditional()
    (branch,) = (raised := graph.raised()).nodes("If")
    assert not {node.op for node in raised.nodes(recursive=True)} & DATAFLOW
    assert branch.subgraphs["if_true"]["add"].inputs == (raised["x"], raised["z"])
    assert branch.subgraphs["if_false"]["square"].inputs == (raised["y"],)

    program = ab.compile(graph)
    assert (run(program, x=1.0, y=3.0, z=5.0), run(program, x=4.0, y=3.0, z=5.0)) == ([6], [9])
    report = program.explain({"x": 1.0, "y": 3.0, "z": 5.0})
    assert [count(report, it) for it in ("switch", "activate", "merge")] == [1, 2, 1]
    assert re.findall(r'stream 0 "s\d+ (\w+)"', report.listing) == ["true", "false"]


def test_a_variable_is_initialised_once():
    graph, state, ready = ab.Graph(), np.zeros(2), np.array(False)
    variable, is_ready = graph.variable(state), graph.variable(ready)
    test = graph.add("identity", [is_ready])
    default = graph.constant([7.0, 8.0])
    value = graph.add("Merge", [sides(graph, default, test)[0], sides(graph, variable, test)[1]])
    graph.outputs = [value]
    graph.targets = [
        graph.add("assign", [variable, graph.add("add", [value, value])]),
        graph.add("assign", [is_ready, graph.constant(True)], after=[value]),
    ]
    program = ab.compile(graph)
    assert [run(program) for _ in range(3)] == [[[7, 8]], [[14, 16]], [[28, 32]]]
    assert count(program.explain(), "switch") == 1


@pytest.mark.parametrize(("group", "switches"), [(0, 1), (3, 2)])
def test_a_switch_may_depend_on_another_of_its_predicate(group, switches):
    graph = ab.Graph()
    (x,), p = scalars(graph, "x"), graph.input("p", (), "bool")
    no, yes = sides(graph, x, p)
    squared = graph.add("square", [yes])
    between = graph.add("negative", [graph.add("Merge", [no, squared])])
    no, yes = sides(graph, between, p, group=group)
    # The second true branch also reads a value that only the first has.
    graph.outputs = [graph.add("Merge", [no, graph.add("multiply", [yes, squared])])]
    program = ab.compile(graph)
    assert (run(program, x=3.0, p=True), run(program, x=3.0, p=False)) == ([-81], [-3])
    report = program.explain({"x": 3.0, "p": True})
    assert (count(report, "switch"), count(report, "merge")) == (switches, 2)


def test_control_edges_are_carried_over():
    graph, calls = ab.Graph(), []
    for name in ("before", "inside", "behind"):
        ab.register_op(
            f"note_{name}",
            lambda x, name=name: (calls.append(name), x.copy())[1],
            infer="same",
            pure=False,
        )
    (x,), p = scalars(graph, "x"), graph.input("p", (), "bool")
    behind = graph.add("note_behind", [x])
    no, yes = (switch := graph.add("Switch", [x, p])).outputs
    gated = graph.add("note_inside", [x], after=[graph.add("identity", [yes])])
    merge = graph.add("Merge", [no, gated])
    switch.after, behind.after = [graph.add("note_before", [x])], [merge]
    graph.outputs = [behind]
    program = ab.compile(graph)
    run(program, x=1.0, p=True)
    run(program, x=1.0, p=False)
    assert calls == ["before", "inside", "behind", "before", "behind"]


def counting_loop(graph, start, name="loop"):
    """Counts up to 5. Returns its nodes by op."""

    def enter(value):
        return graph.add("Enter", [value], attributes={"frame_name": name})

    merge = graph.add("Merge", [enter(start)])
    test = graph.add("LoopCond", [graph.add("less", [merge, enter(graph.constant(5.0))])])
    no, yes = sides(graph, merge, test)
    end = graph.add("NextIteration", [graph.add("add", [yes, enter(graph.constant(1.0))])])
    merge.inputs = [*merge.inputs, end]
    nodes = merge.inputs[0].node, merge, test, no.node, end, graph.add("Exit", [no])
    return {node.op: node for node in nodes}


def test_a_loop_runs_inside_the_plan():
    graph = ab.Graph()
    graph.outputs = [counting_loop(graph, *scalars(graph, "x"))["Exit"]]
    program = ab.compile(graph)
    assert [run(program, x=it) for it in (0.5, 9.0)] == [[5.5], [9]]
    report = program.explain({"x": 0.5})
    assert (count(report, "nest"), report.fallbacks) == (1, [])


def test_a_long_chain_of_merges_needs_no_recursion():
    graph = ab.Graph()
    (value,), p = scalars(graph, "x"), graph.input("p", (), "bool")
    other = sides(graph, graph.constant(1.0), p)[0]
    for _ in range(20_000):
        value = graph.add("Merge", [other, sides(graph, value, p)[1]])
    graph.outputs = [value]
    assert len(graph.raised().nodes("If")) == 20_000


def overlapping(graph, x, p, loop):
    return graph.add("Merge", [sides(graph, x, p)[1], x])


def incomplete(graph, x, p, loop):
    q = graph.add("logical_not", [p])
    no, yes = sides(graph, x, p)
    return graph.add("Merge", [no, sides(graph, yes, q)[0]])


def no_condition(graph, x, p, loop):
    return graph.add("Exit", [graph.add("Enter", [x], attributes={"frame_name": "other"})])


def two_conditions(graph, x, p, loop):
    graph.add("LoopCond", loop["LoopCond"].inputs)
    return x


def own_result(graph, x, p, loop):
    graph.add("Enter", [loop["Exit"]], attributes={"frame_name": "loop"})
    return x


def unswitched_end(graph, x, p, loop):
    loop["NextIteration"].inputs = [loop["Merge"]]
    return x


def stray_end(graph, x, p, loop):
    graph.add("negative", [loop["NextIteration"]], after=[loop["Merge"]])
    return x


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda graph, x, p, loop: sides(graph, x, p)[1], "may be dead"),
        (overlapping, "can be live together"),
        (incomplete, "lacks an input"),
        (lambda graph, x, p, loop: sides(graph, x, x)[1], "predicate must be one bool"),
        (lambda graph, x, p, loop: graph.add("Switch", [x]), "takes 2 inputs"),
        (lambda graph, x, p, loop: graph.add("Merge", []), "no value enters"),
        (lambda graph, x, p, loop: sides(graph, x, p, group="a")[0], "must be an int"),
        (lambda graph, x, p, loop: graph.add("Exit", [x]), "is in no loop"),
        (lambda graph, x, p, loop: loop["Merge"], "by no Exit"),
        (lambda graph, x, p, loop: graph.add("add", [x, loop["Merge"]]), "not in the same loop"),
        (lambda graph, x, p, loop: graph.add("Exit", [loop["Merge"]]), "exactly when .* false"),
        (no_condition, "has no LoopCond"),
        (two_conditions, "are in one loop"),
        (own_result, "its own results"),
        (unswitched_end, "exactly when .* true"),
        (stray_end, "may feed only a Merge"),
    ],
)
def test_malformed_wiring_is_named(build, message):
    graph = ab.Graph()
    (x,), p = scalars(graph, "x"), graph.input("p", (), "bool")
    graph.outputs = [build(graph, x, p, counting_loop(graph, x))]
    with pytest.raises(ab.Error, match=message):
        ab.compile(graph)


def load_tensorflow(name):
    """The graph's structure. Its other ops are opaque, and every value is one bool."""
    if "ANABRANCH_CORPUS" not in os.environ:
        pytest.skip("ANABRANCH_CORPUS is not set")
    from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef

    path = Path(os.environ["ANABRANCH_CORPUS"], "tensorflow", f"{name}.meta")
    protos = MetaGraphDef.FromString(path.read_bytes()).graph_def.node
    graph, outputs = ab.Graph(name), {}
    for source in (it for proto in protos for it in proto.input):
        node, _, port = source.lstrip("^").partition(":")
        outputs[node] = max(outputs.get(node, 1), int(port or 0) + 1)
    for proto in protos:
        if proto.op in DATAFLOW:
            frame = (
                {"frame_name": proto.attr["frame_name"].s.decode()} if proto.op == "Enter" else {}
            )
            graph.add(proto.op, name=proto.name, attributes=frame)
        elif proto.op == "Identity":
            graph.add("identity", name=proto.name)
        else:
            node = graph.add(f"tf.{proto.op}", name=proto.name, outputs=outputs.get(proto.name, 1))
            for port in node.outputs:
                port.declare(shape=(), dtype="bool")
    for proto in protos:
        graph[proto.name].inputs = [it for it in proto.input if not it.startswith("^")]
        graph[proto.name].after = [it[1:] for it in proto.input if it.startswith("^")]
    graph.targets = [node for node in graph if node.op.startswith("tf.")]
    return graph


def predicates(graph):
    """What the Switches outside the loops' own test, seen through the nodes that pass it on."""
    found = set()
    for switch in graph.nodes("Switch"):
        port = switch.inputs[1]
        while port.node.op in ("identity", "Switch", "Enter"):
            port = port.node.inputs[0]
        found.add(port)
    return {port for port in found if port.node.op != "LoopCond"}


@pytest.mark.parametrize("name", ["cond_test", "vd_cnn", "lstm_crf_ner", "InceptionV3"])
def test_real_graphs_are_lowered(name):
    graph = load_tensorflow(name)
    raised = graph.raised()
    raised.verify()
    nodes = raised.nodes(recursive=True)
    assert not {node.op for node in nodes} & DATAFLOW
    assert {it.name for it in nodes} >= {it.name for it in graph.targets}
    report = ab.compile(graph).explain()
    assert count(report, "switch") == len(predicates(graph))
    assert count(report, "while") == len(graph.nodes("LoopCond"))


def test_a_switch_reads_its_predicate_once():
    graph, flag, total = ab.Graph(), np.array(False), np.zeros(())
    predicate, counter, one = graph.variable(flag), graph.variable(total), graph.constant(1.0)
    no, yes = sides(graph, one, predicate)
    flip = graph.add(
        "assign", [predicate, graph.constant(True)], after=[graph.add("identity", [no])]
    )
    between = graph.add("assign_add", [counter, one])
    graph.targets = [
        flip,
        between,
        graph.add("assign_add", [counter, graph.add("add", [yes, yes])]),
    ]
    program = ab.compile(graph)
    assert [(program.run(), float(total))[1] for _ in range(2)] == [1, 4]
