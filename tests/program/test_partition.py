"""`ab.Partitioning`: placement, partitions, reasons, splitting and merging back."""

import itertools
import os
import subprocess
import sys
from pathlib import Path
from random import Random

import numpy as np
import pytest
from hypothesis import given

import anabranch as ab
import plan_oracles as oracles
from engine_cases import (
    FUNCTIONS,
    LOG,
    Device,
    Interpreter,
    chain,
    interpret,
    members,
    random_edges,
    random_engines,
    random_graph,
    seeds,
)
from graph_checks import refused


def dag(edges, **attributes):
    """Of undeclared ops, from pairs of one-letter names. x is the input."""
    graph, pairs = ab.Graph(), edges.split()
    graph.input("x", (8,), "uint8")
    for name in dict.fromkeys("".join(pairs).replace("x", "")):
        graph.add("Op", name=name, attributes=attributes.get(name), outputs=1)
        graph[name].declare(shape=(8,), dtype="uint8")
    for before, after in pairs:
        graph[after].connect(len(graph[after].inputs), before)
    graph.outputs = [node for node in graph if not node.successors]
    return graph


def on(**names):
    return [Interpreter(engine, nodes) for engine, nodes in names.items()]


def reasons(partitioning):
    return {(it.value, it.consumer): it.reason for it in partitioning.boundaries if it.producer}


def test_a_second_path_keeps_two_nodes_apart():
    graph = dag("xa ab bc ac")
    split = ab.Partitioning(graph, on(A="ac", B="b"))
    assert members(split) == ["x", "a", "b", "c"] and len(split.boundaries) == 4
    assert split.placement == {"x": None, "a": "A", "b": "B", "c": "A"}
    assert reasons(split) == {
        ("a", 2): "A does not support 'b' (Op)",
        ("b", 3): "B does not support 'c' (Op)",
        ("a", 3): "as one partition, the path a -> b -> c would close a cycle",
    }
    split = ab.Partitioning(graph, on(A="abc"))
    assert members(split) == ["x", "a b c"] and len(split.boundaries) == 1
    split = ab.Partitioning(dag("xa ab bc ac", b={"stream": "side"}), on(A="abc"))
    assert members(split) == ["x", "a", "b", "c"] and len(split.boundaries) == 4
    assert reasons(split)["a", 2] == "'a' has the stream label None, and 'b' has 'side'"


def test_rank_is_a_run_order():
    graph = dag("xb xa ac bc")
    graph.sort("dfs")
    split = ab.Partitioning(graph, on(A="ac", B="b"))
    assert members(split) == ["x", "b", "a c"] and len(split.boundaries) == 3


def test_one_pair_for_each_value_and_consuming_partition():
    split = ab.Partitioning(dag("xa ab ac ad"), on(A="a", B="bc", C="d"))
    assert members(split) == ["x", "a", "b c", "d"]
    assert [(it.value, it.consumer) for it in split.boundaries] == [("x", 1), ("a", 2), ("a", 3)]
    for boundary in split.boundaries:
        for rank, op in ((boundary.producer, "End"), (boundary.consumer, "PlaceHolder")):
            graph = split.partitions[rank].graph
            graph.verify()
            (node,) = [it for it in graph.nodes(op) if it.attributes["pair"] == boundary.pair]
            value = node.inputs[0] if op == "End" else node
            assert (value.node.name, value.shape, value.dtype) == (boundary.value, (8,), "uint8")


def test_siblings_share_a_partition_unless_it_must_be_connected():
    graph = dag("xa xb ac")
    assert members(ab.Partitioning(graph, on(A="abc"))) == ["x", "a b c"]
    split = ab.Partitioning(graph, [Interpreter("A", "abc", connected=True)])
    assert members(split) == ["x", "a c", "b"] and split.merge() == graph


def test_sizes():
    graph = chain("exp", "exp", "exp", "sin", "exp")
    split = ab.Partitioning(graph, [Interpreter("A", ["exp"], min_size=2)])
    assert members(split) == ["x", "a b c", "d e"]
    split = ab.Partitioning(graph, [Interpreter("A", ["exp"], max_size=2)])
    assert members(split) == ["x", "a b", "c", "d", "e"]
    assert reasons(split)["b", 2] == "together they would exceed the max_size of A"
    graph["e"].attributes["engine"] = "A"
    assert ab.Partitioning(graph, [Interpreter("A", ["exp"], min_size=9)]).placement == {
        **dict.fromkeys("abcd", "cpu"),
        **{"x": None, "e": "A"},
    }


def test_of_two_groups_that_would_depend_on_each_other_one_forms():
    first, second = {"together": "first"}, {"together": "second"}
    graph = dag("xa au ud xb bv vc", a=first, c=first, b=second, d=second)
    split = ab.Partitioning(graph, on(A="abcd", B="uv"))
    assert members(split) == ["x", "b", "v", "a c", "u", "d"]
    assert split.broken_groups == {"second": "it would close a cycle through 'v'"}
    assert split.merge() == graph


def test_a_group_goes_to_an_engine_that_takes_all_of_it():
    group = {"together": "g"}
    graph = dag("xa ab bc", b=group, c=group)
    split = ab.Partitioning(graph, on(A="ab", B="bc"))
    assert members(split) == ["x", "a", "b c"]
    assert "'b' (Op) must stay together" in reasons(split)["a", 2]
    with refused(NotImplementedError, "node 'c': no one engine takes the whole group 'g'"):
        ab.Partitioning(graph, on(A="ab", B="c"))


def test_withdrawing_from_the_middle_divides_a_partition():
    graph = dag("xa aq qb")
    split = ab.Partitioning(graph, on(A="aqb", B="q"))
    assert members(split) == ["x", "a q b"]
    split.withdraw(["q"])
    assert members(split) == ["x", "a", "q", "b"] and split.merge() == graph
    assert reasons(split)["a", 2] == "'q' (Op) was withdrawn from A"
    with refused(NotImplementedError, "node 'q': no other engine"):
        split.withdraw([graph["q"]])
    with refused(ValueError, "'x' is on no engine"):
        split.withdraw(["x"])


def test_all_unplaceable_nodes_are_reported_at_once():
    graph = dag("xa ab bc", c={"engine": "nowhere"})
    owner = graph.add("Scope", name="scope")
    owner.add_subgraph("body").add("Op", name="deep")
    with pytest.raises(ab.Error, match="no engine takes 4 nodes") as caught:
        ab.Partitioning(graph, on(A="ac"))
    assert caught.value.nodes == ["b", "c", "scope", "scope.body.deep"]
    assert "'Op' is not declared, nor does A support it" in str(caught.value)
    assert "pinned to 'nowhere'" in str(caught.value)


def priced(name, costs, kind=Device, **options):
    return kind(name, costs, cost=lambda node: costs[node.name], **options)


def test_a_copy_can_cost_more_than_an_engine_saves():
    graph = dag("xa ab bc")
    host = priced("H", dict.fromkeys("abc", 10), Interpreter)

    def placed(rate, **costs):
        return ab.Partitioning(graph, [priced("D", costs, transfer_cost=rate), host])

    assert members(placed(0, a=1, b=11, c=1)) == ["x", "a", "b", "c"]
    assert members(placed(1, a=1, b=11, c=1)) == ["x", "a b c"]
    assert {*placed(2, a=1, b=11, c=1).placement.values()} == {None, "H"}
    copies = [(it.value, it.copy) for it in placed(0, b=1).boundaries]
    assert copies == [("x", None), ("a", ("cpu", "card")), ("b", ("card", "cpu"))]
    graph["b"].attributes["engine"] = "H"
    assert reasons(placed(0, a=1, b=1, c=1))["a", 2] == "'b' (Op) is pinned to H"


def random_dag(random, most):
    names = "abcdefghi"[: random.randint(1, most)]
    edges = random_edges(random, len(names))
    pairs = [f"x{it}" for it in names if random.random() < 0.3 or it == "a"]
    pairs += [names[a] + names[b] for a, b in edges]
    pairs += [f"x{it}" for it in names if it not in "".join(pairs)]
    return names, edges, dag(" ".join(pairs))


@given(seeds)
def test_two_devices_get_the_cheapest_placement_and_three_a_good_one(seed):
    random = Random(seed)
    names, _, graph = random_dag(random, 6)
    rates = dict(
        zip("HDE", [0, *random.sample([0.25, 0.5, 1], random.randint(1, 2))], strict=False)
    )
    costs = {
        it: {at: random.randint(0, 20) for at in names if it == "H" or random.random() < 0.8}
        for it in rates
    }
    engines = [priced("H", costs["H"], Interpreter)]
    engines += [priced(it, costs[it], device=it, transfer_cost=rates[it]) for it in list(rates)[1:]]
    nets = [[node.name, *(it.name for it in node.successors)] for node in graph]
    nets = [[*net, "x"] if len(net) == 1 else net for net in nets]

    def total(placement):
        used = [{placement.get(it) or "H" for it in net} for net in nets]
        copies = sum(8 * rates[device] for it in used if len(it) > 1 for device in it)
        return copies + sum(costs[placement[it]].get(it, np.inf) for it in names)

    found = ab.Partitioning(graph, engines).placement
    for pair in itertools.combinations(rates, 2):
        free = [it for it in names if found[it] in pair]
        for others in itertools.product(pair, repeat=len(free)):
            assert total(found) <= total(found | dict(zip(free, others, strict=True)))


@given(seeds)
def test_two_engines_get_the_fewest_partitions(seed):
    random = Random(seed)
    names, edges, graph = random_dag(random, 9)
    labels = [random.randrange(2) for _ in names]
    split = ab.Partitioning(graph, on(A=itertools.compress(names, labels), B=names))
    assert len(split.partitions) - 1 == oracles.fewest_partitions(len(names), edges, labels)
    assert all("could not" not in it.reason for it in split.boundaries)


def outcome(graph, state, run):
    """The results, and all that a run changes."""
    LOG.clear()
    state[:], x = np.arange(9), np.array([4, -5, 6])
    results = [it.tolist() for it in run(graph, [x, x[::-1]])]
    return results, state.tolist(), x.tolist(), LOG[:]


def run_by_rank(split, feeds):
    data = split.partitions[0].graph
    values = dict(zip("xy", feeds, strict=True))
    values |= {it.name: it.value for it in data if it.value is not None}
    for partition in split.partitions[1:]:
        results = interpret(partition.standalone(), [values[it] for it in partition.inputs])
        values |= dict(zip(partition.outputs, results, strict=True))
    return values


@given(seeds)
def test_split_and_merge(seed):
    random, state = Random(seed), np.arange(9)
    graph, engines = random_graph(random, state), random_engines(random)
    split = ab.Partitioning(graph, engines)
    if movable := [name for name, it in split.placement.items() if it in ("A", "B")]:
        split.withdraw([random.choice(movable)])

    listed = [name for partition in split.partitions for name in partition.nodes]
    assert sorted(listed) == sorted(node.name for node in graph)
    assert all(it.producer < it.consumer and it.reason for it in split.boundaries)
    for partition in split.partitions[1:]:
        partition.graph.verify()
        for node in map(graph.__getitem__, partition.nodes):
            assert partition.engine.supports(node)
            assert node.attributes.get("stream") == partition.stream
            assert node.attributes.get("engine") in (None, partition.engine.name)
    assert graph.difference(split.merge()) is None

    def by_rank(graph, feeds):
        values = run_by_rank(split, feeds)
        return [values[port.node.name] for port in graph.outputs]

    expected = outcome(graph, state, interpret)
    assert outcome(graph, state, by_rank) == expected

    # An edit that changes no result, but makes the merged graph follow the ranks.
    for partition in split.partitions[1:]:
        for node in partition.graph.nodes("negative"):
            zero = partition.graph.move_before(partition.graph.constant(0), node)
            new = partition.graph.add("subtract", [zero, *node.inputs])
            partition.graph.replace(node, partition.graph.move_before(new, node))
    merged = split.merge()
    assert outcome(merged, state, interpret) == expected
    for node in merged.nodes("subtract"):
        node.attributes.pop("engine", None)
    assert ab.Partitioning(merged, engines).merge() == merged


def test_new_nodes_keep_their_engine_and_stream_for_a_second_partitioning():
    class Fusing(Interpreter):
        def rewrite(self, graph):
            first, second = graph.nodes("negative")
            graph.replace(second, graph.add("Twice", first.inputs, name="d"))
            assert graph.prune() == 1

    graph = chain("exp", "negative", "negative", "exp")
    graph["b"].attributes["stream"] = graph["c"].attributes["stream"] = "side"
    engines = [Interpreter("other", ["Twice"]), Fusing("A", ["negative", "Twice"])]
    split = ab.Partitioning(graph, engines)
    split.rewrite()
    merged = split.merge()
    assert [it.name for it in merged] == ["x", "a", "d.1", "d"]
    assert dict(merged["d.1"].attributes) == {"engine": "A", "stream": "side"}
    assert ab.Partitioning(merged, engines).placement["d.1"] == "A"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda graph: graph.remove(graph.nodes("End")[0]), "partition 1 has lost the End of pair"),
        (lambda graph: graph.nodes("End")[0].connect(0, None), "reads nothing"),
        (lambda graph: graph["x"].attributes.update(pair=99), "no PlaceHolder that partition 1"),
        (lambda graph: graph.input("more"), "must name each of its Data nodes"),
    ],
)
def test_a_broken_boundary_cannot_be_merged(edit, message):
    split = ab.Partitioning(chain("negative", "exp"), on(A="a"))
    edit(split.partitions[1].graph)
    with refused(ValueError, message):
        split.merge()


def test_subgraphs_are_partitioned_unless_an_engine_takes_them_whole():
    graph = chain("negative")
    node = graph.add("If", [graph.input("p", (), bool)], name="if")
    taken, other = node.add_subgraph("if_true"), node.add_subgraph("if_false")
    taken.outputs = [taken.add("exp", [taken.add("negative", ["a"], name="in")], name="out")]
    other.outputs, graph.outputs = ["a"], [node]
    split = ab.Partitioning(graph, on(A=["negative", "If"]))
    inner = split.partitions[2].subgraphs["if", "if_true"]
    assert inner.placement == {"in": "A", "out": "cpu"} and inner.partitions[1].inputs == ("a",)
    assert reasons(split)["a", 2] == "A cannot take all that is inside 'if' (If)"
    inner.partitions[1].graph["in"].attributes["seen"] = True
    assert split.merge()["if"].subgraphs["if_true"]["in"].attributes["seen"]
    split = ab.Partitioning(graph, on(A=["negative", "If", "exp"]))
    assert members(split) == ["x p", "a if"] and not split.partitions[1].subgraphs


def test_a_loop_of_switch_and_merge_need_not_be_cut_first():
    graph = ab.Graph()
    merge = graph.add("Merge", [graph.add("Enter", [graph.input("x", (), int)])])
    limit = graph.add("Enter", [graph.constant(5)])
    test = graph.add("LoopCond", [graph.add("less", [merge, limit])])
    switch = graph.add("Switch", [merge, test])
    merge.connect(1, graph.add("NextIteration", [graph.add("add", [switch[1], switch[1]])]))
    graph.outputs = [graph.add("Exit", [switch[0]])]
    assert ab.Partitioning(graph, on(A=["less", "add"])).merge() == graph
    assert ab.compile(graph, engines=on(A=["less", "add"]), check=True).run({"x": 1}) == [8]


def test_writes_to_different_variables_are_independent():
    graph, flat = ab.Graph(), np.zeros(6)
    for name, array in zip("abc", (flat[:2], flat[2:4], flat[4:]), strict=True):
        graph.add("assign", [graph.variable(array), graph.constant(1.0)], name=name)
    assert len(ab.Partitioning(graph, on(A="ac")).partitions) == 3
    graph.variable(flat[1:5])
    assert members(ab.Partitioning(graph, on(A="ac")))[1:] == ["a", "b", "c"]


def test_many_writes_follow_many_reads_of_a_feed():
    graph = ab.Graph()
    x = graph.input("x")
    for name in ("r", "w", "s"):
        for at in range(100):
            inputs = [graph.variable(np.zeros(1)), graph.constant(1.0)] if name == "w" else [x]
            graph.add("assign" if name == "w" else "negative", inputs, name=f"{name}{at}")
    split = ab.Partitioning(graph, on(A=["negative"]))
    assert [{name[0] for name in it.nodes} for it in split.partitions[1:]] == [{"r"}, {"w"}, {"s"}]


def test_partitions_do_not_depend_on_the_hash_seed():
    script = """
from engine_cases import *
from random import Random
for seed in range(20):
    random = Random(seed)
    split = ab.Partitioning(random_graph(random, np.arange(9)), random_engines(random, Device))
    print(*split.boundaries, *(f"{it.graph}{it.standalone()}" for it in split.partitions))
"""
    printed = {
        subprocess.run(
            [sys.executable, "-c", script],
            env=os.environ | {"PYTHONHASHSEED": seed},
            cwd=Path(__file__).parents[1] / "support",
            capture_output=True,
            check=True,
        ).stdout
        for seed in "12"
    }
    assert len(printed) == 1 and b"PlaceHolder" in printed.pop()


def test_a_deep_graph():
    n, graph = 20_000, ab.Graph()
    ops = ["Data", *("exp" if at % 100 == 0 else "negative" for at in range(1, n))]
    graph.outputs = [graph.add_many(n, ops, list(itertools.pairwise(range(n))))[-1]]
    card = Device("A", FUNCTIONS, transfer_cost=1, cost=lambda node: 0)
    split = ab.Partitioning(graph, [card])
    assert len(split.partitions) == 2 * n // 100 and split.merge() == graph
