"""Third-party engines under `ab.compile`."""

import runpy
from pathlib import Path
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings

import anabranch as ab
from anabranch.ops.engines import REGISTERED
from engine_cases import (
    LOG,
    Device,
    Interpreter,
    chain,
    interpret,
    random_engines,
    random_graph,
    seeds,
)
from graph_checks import refused

ROOT = Path(__file__).parents[2]
X = {"x": np.array([1.0, 2.0])}


@pytest.fixture(autouse=True)
def no_registered_engines():
    earlier = dict(REGISTERED)
    REGISTERED.clear()
    yield
    REGISTERED.clear()
    REGISTERED.update(earlier)


def run(graph, engines, feeds=X, **options):
    return [it.tolist() for it in ab.compile(graph, engines=engines, **options).run(feeds)]


def agrees(seed, kind, reference):
    random, state = Random(seed), np.arange(9)
    graph = random_graph(random, state, shares=kind is Interpreter)
    program = ab.compile(graph, engines=random_engines(random, kind), reference=reference)
    sharing = random.choice(["none", "feed", "variable"]) if kind is Interpreter else "none"

    def outcome(function):
        LOG.clear()
        state[:], x = np.arange(9), np.array([4, -5, 6])
        y = {"none": x + 1, "feed": x[::-1], "variable": state[1:4]}[sharing]
        results = [it.tolist() for it in function(x, y)]
        return results, state.tolist(), x.tolist(), y.tolist(), LOG[:]

    expected = outcome(lambda *feeds: interpret(graph, feeds))
    assert outcome(lambda x, y: program.run({"x": x, "y": y})) == expected


@pytest.mark.parametrize("kind", [Interpreter, Device])
@settings(max_examples=settings().max_examples // 2)
@given(seed=seeds)
def test_results_and_effects_are_those_of_the_serial_order(kind, seed):
    agrees(seed, kind, reference=True)


@settings(max_examples=settings().max_examples // 10)
@given(seeds)
def test_likewise_beside_generated_kernels(seed):
    agrees(seed, Interpreter, reference=False)


@pytest.mark.parametrize("kind", [Interpreter, Device])
@pytest.mark.parametrize("size", [1, 500_000])
def test_a_write_in_place_divides_the_reads_around_it(kind, size):
    graph = ab.Graph()
    x = graph.input("x", ("n",), int)
    a = graph.add("add", [x, graph.constant(1)])
    graph.targets = [graph.add("assign", [x, graph.add("multiply", [x, graph.constant(10)])])]
    graph.outputs = [graph.add("add", [x, a])]
    engine = kind("adder", ["add"])
    (result,) = ab.compile(graph, engines=[engine]).run({"x": np.tile([1, 2], size)})
    assert np.array_equal(result, np.tile([12, 23], size)) and len(engine.compiled) == 2


def test_a_view_keeps_its_values_even_on_an_engine_that_would_not_copy_it():
    graph, state = ab.Graph(), np.array([1, 2])
    variable = graph.variable(state)
    view = graph.add("slice", [variable], attributes={"steps": -1})
    graph.outputs = [graph.add("add", [graph.add("assign", [variable, graph.constant(0)]), view])]
    program = ab.compile(graph, engines=[Interpreter("A", ["slice", "assign", "add"])])
    assert program.run()[0].tolist() == [2, 1] and state.tolist() == [0, 0]
    assert "must keep its values across a write" in program.explain().boundaries[0].reason


def test_a_value_that_only_the_innermost_branch_reads():
    root = graph = ab.Graph()
    doubled = root.add("multiply", [root.input("x", (), int), root.constant(2)])
    flag = root.input("p", (), bool)
    for level in range(3):
        node = graph.add("If", [flag])
        inner, other = node.add_subgraph("if_true"), node.add_subgraph("if_false")
        graph.outputs, other.outputs, graph = [node], [other.constant(-level)], inner
    graph.outputs = [graph.add("add", [doubled, graph.constant(1)])]
    root.prune()
    for ops in (["multiply"], ["add"], ["multiply", "add"], ["If", "add"]):
        engine = Device("A", ops)
        assert run(root, [engine], {"x": 3, "p": True}) == [7] and engine.compiled


def test_the_report_counts_partitions_and_gives_reasons():
    graph = chain("negative", "negative", "exp", "negative")
    graph["c"].attributes["engine"] = "reference"
    engines = [Interpreter("A", "a"), Interpreter("B", "bd")]
    report = ab.compile(graph, engines=engines).explain(X)
    assert (report.partitions, report.kernels) == (4, 0)
    assert [str(it) for it in report.fallbacks] == [
        "exp at node 'c': it is pinned to the reference engine"
    ]
    assert "a from 1 (A) to 2 (B): A does not support 'b' (negative)" in str(report)
    assert run(graph, engines) == [(-np.exp(X["x"])).tolist()]


def test_values_stay_on_their_device_between_partitions():
    graph = chain("negative", "exp")
    graph.outputs = [graph.add("add", [graph.add("negative", ["x"]), "b"])]
    graph["b"].inputs = [graph.add("negative", [graph.add("negative", ["a"], name="kept")])]
    graph.outputs = [graph.add("add", [*graph.outputs, "kept"])]
    card = Device("card", ["negative", "add"])
    assert run(graph, [card]) == run(graph, [])
    assert (len(card.compiled), card.uploads, card.downloads) == (2, 2, 2)


def test_a_write_on_a_device_shows_through_the_same_array_and_refuses_a_mere_overlap():
    graph, state = ab.Graph(), np.zeros(2)
    graph.targets = [graph.add("assign", [graph.variable(state), graph.constant(1.0)], name="set")]
    graph.outputs = [graph.add("negative", [graph.input("x")])]
    card = Device("card", ["assign", "negative"])
    assert run(graph, [card], {"x": state}) == [[-1, -1]]
    with refused(ValueError, "node 'set' writes a copy of an array that another input overlaps"):
        run(graph, [card], {"x": state[::-1]})


def test_undeclared_ops_run_with_or_without_types():
    functions = {"Halve": lambda it: it / 2, "Positive": lambda it: it[it > 0.75]}
    engine = Interpreter("A", functions, functions=functions)
    graph = chain("Halve", "exp", "log", "Positive", "square", "Halve", shape=("n",))
    graph["a"].declare(shape=("n",), dtype=float)
    program = ab.compile(graph, engines=[engine], check=True)
    assert program.run(X)[0] == pytest.approx([0.5])
    assert program.run({"x": np.array([4.0, 0, 8])})[0] == pytest.approx([2, 8])
    assert program.explain(X).kernels == 1 and len(engine.compiled) == 3


def test_registering_changes_only_what_could_not_run_or_asks_for_it():
    wrong = Interpreter("A", ["negative", "Twice"], functions={"negative": abs, "Twice": np.copy})
    graph, unknown = chain("negative"), chain("Twice", "Thrice")
    with refused(NotImplementedError, "(?s)2 nodes.*'Twice' is unknown.*'Thrice' is unknown"):
        ab.compile(unknown)
    assert ab.register_engine(wrong) is wrong
    assert run(graph, None) == [[-1, -2]]
    assert run(chain("Twice"), None) == run(graph, ["A"]) == [[1, 2]]
    with refused(NotImplementedError, "node 'a': the op 'Twice' is not declared"):
        ab.compile(chain("Twice"), engines=[])
    graph["a"].attributes["engine"] = "A"
    earlier = ab.compile(graph)
    ab.register_engine(Interpreter("A", ["negative"]))
    assert run(graph, None) == [[-1, -2]] and earlier.run(X)[0].tolist() == [1, 2]


def test_support_follows_the_declared_kernels_by_default():
    @ab.register_engine
    class Single(ab.Engine):
        name, max_size = "single", 1

        def compile(self, graph):
            kernel = self.kernel(graph.outputs[0].node)
            return lambda *inputs: [kernel(*inputs)]

    kernels = {"single": lambda value, *, by: value + 10 * by}
    ab.register_op("shifted", lambda value, *, by: value + by, kernels=kernels)
    graph = chain("shifted", "negative")
    graph["a"].attributes["by"] = 3
    assert (run(graph, None), run(graph, ["single"])) == ([[-4, -5]], [[-31, -32]])
    with refused(AssertionError, "differs"):
        run(graph, ["single"], check=True)


def test_an_engine_gets_its_constants_and_only_what_has_to_run():
    graph = chain("negative", "Unused")
    graph.outputs = [graph.add("add", ["a", graph.constant(3.0, name="three")], name="sum")]
    engine = Interpreter("A", ["negative", "add"])
    assert run(graph, [engine]) == [[2, 1]]
    (compiled,) = engine.compiled
    assert [f"{it.name} {it.op}" for it in compiled] == [
        "x Data",
        "three Const",
        "a negative",
        "sum add",
    ]


def test_an_engine_may_compile_its_partition_with_anabranch():
    engine = Interpreter("A", ["exp"])

    def compile(graph):
        program, (data,) = ab.compile(graph), graph.inputs
        return lambda value: program.run({data.name: value})

    engine.compile, graph = compile, chain("negative", "exp", "negative")
    graph["b"].attributes["engine"] = "A"
    assert run(graph, [engine]) == run(chain("negative", "exp", "negative"), None)


def returning(function):
    return Interpreter("A", "b", compile=lambda graph: function)


def test_results_belong_to_the_caller():
    buffer = np.zeros(2)
    graph = chain("negative", "negative")
    graph.outputs = ["b", "b"]
    program = ab.compile(graph, engines=[returning(lambda it: [np.negative(it, out=buffer)])])
    results = [*program.run(X), *program.run({"x": X["x"] * 2})]
    assert [it.tolist() for it in results] == [[1, 2], [1, 2], [2, 4], [2, 4]]
    assert not np.shares_memory(*results[:2])


def fail(*arguments):
    raise KeyError("lost")


@pytest.mark.parametrize(
    ("engine", "kind", "message"),
    [
        (returning(fail), KeyError, "lost"),
        (returning(lambda it: it), TypeError, "must return a list of outputs, not ndarray"),
        (returning(lambda it: [it, it]), ValueError, "has 1 outputs, but returned 2"),
        (returning(lambda it: [it[:1]]), ValueError, r"shape \(1,\) for 'b', which is float64 of"),
        (returning(lambda it: [it.astype("f")]), TypeError, "returned float32"),
        (returning(lambda it: [np.negative(it, out=it)]), ValueError, "only what its ops declare"),
        (returning(None), TypeError, "compile must return a function"),
        (Interpreter("A", "b", compile=fail), KeyError, "lost"),
        (Interpreter("A", "b", rewrite=lambda graph: graph["?"]), KeyError, "has no node"),
        (Interpreter("A", "b", rewrite=lambda graph: graph.copy()), TypeError, "in place"),
    ],
)
def test_errors_name_the_engine_and_the_partition(engine, kind, message):
    with refused(kind, rf"engine 'A', partition 2 \(b\): .*{message}"):
        run(chain("negative", "negative", shape=("n",)), [engine])


@pytest.mark.parametrize(
    ("engines", "kind", "message"),
    [
        ("A", TypeError, "engines must be a list"),
        (["A"], ValueError, "there is no engine 'A'"),
        ([Interpreter], TypeError, "instance of Engine, not the class Interpreter"),
        ([ab.Engine()], TypeError, "needs a name"),
        ([Interpreter("cpu")], ValueError, "built-in"),
        ([Interpreter("A"), Interpreter("A")], ValueError, "two engines are called 'A'"),
        ([Interpreter("A", max_size=0)], ValueError, "engine 'A': max_size must be"),
        ([Interpreter("A", transfer_cost=np.nan)], ValueError, "transfer_cost must be"),
        ([Interpreter("A", supports=fail)], KeyError, "engine 'A', asked about node 'a'"),
        ([Interpreter("A", "a", cost=lambda node: -1)], ValueError, "cost must be a number"),
    ],
)
def test_bad_engines(engines, kind, message):
    with refused(kind, message):
        ab.compile(chain("negative"), engines=engines)


def test_an_engine_writes_only_variables_and_feeds():
    graph = chain("negative")
    graph.outputs = [graph.add("assign", ["a", "x"], name="set")]
    for ops in (["assign"], ["assign", "negative"]):
        with refused(ValueError, "node 'set': assign writes input 0, which must be a variable"):
            ab.compile(graph, engines=[Interpreter("A", ops)])


def test_repeated_steps_and_feeds_in_the_other_byte_order():
    graph = ab.Graph()
    graph.outputs = [graph.add("assign_add", [graph.input("x"), graph.constant(1.0)])]
    feed = np.array([1.0, 2.0], np.dtype(float).newbyteorder())
    program = ab.compile(graph, engines=[Interpreter("A", ["assign_add"])])
    assert program.run({"x": feed}, steps=3)[0].tolist() == feed.tolist() == [4, 5]


def test_the_example(capsys):
    example = runpy.run_path(str(ROOT / "examples" / "engine.py"))
    scaled = np.arange(3.0) ** 2 + 1
    assert np.allclose(example["program"].run(example["feeds"])[0], scaled * np.tanh(scaled))
    assert "would close a cycle" in capsys.readouterr().out
    split = ab.Partitioning(example["graph"], ["arithmetic"])
    split.rewrite()
    assert len(split.merge().nodes("muladd")) == 1
