"""Building, reading, copying and comparing graphs."""

import copy
import gc
import pickle
import re
import weakref

import numpy as np
import pytest

import anabranch as ab
from graph_checks import names, nested_ifs, parse, refused


def test_nodes_ports_and_edges():
    g = ab.Graph("net")
    x = g.input("x")
    split = g.add("Split", [x], name="n", outputs=2)
    log = g.add("Log", name="log", after=[x, split[1]])
    y = g.add("Join", ["n:1", split, split[1]], name="y")
    g.outputs, g.targets = [y, "n:1"], [log, "n"]
    assert y.inputs == (split[1], split, split[1]) == (split[1], *split)
    assert split[1].consumers == ((y, 0), (y, 2))
    assert names(log.after) == "x n:1"
    assert (names(split.successors), names(y.predecessors)) == ("log y", "n")
    assert (names(g.outputs), names(g.targets), names(g.inputs)) == ("y:0 n:1", "log n", "x")
    assert (g["n"], g.nodes("Join"), g.nodes("None"), len(g)) == (split, (y,), (), 4)
    assert "n" in g and y in g and "n:1" not in g and y.graph is g


def test_a_whole_name_wins_over_a_port():
    g = ab.Graph()
    g.add("A", name="n")
    odd = g.add("A", name="n:1")
    g.outputs = ["n:1", "n:1:2"]
    assert g.outputs == (odd, odd[2])


def test_inputs_may_be_connected_later():
    g = ab.Graph()
    y = g.add("add", [None, None], name="y")
    x = g.input("x")
    y.connect(1, x)
    with refused(ValueError, "input 0 of node 'y' .* is not connected"):
        g.verify()
    with refused(IndexError, "would leave a gap"):
        y.connect(3, x)
    y.connect(0, "x")
    g.verify()


def test_default_names_avoid_given_ones():
    g = ab.Graph()
    taken = g.add("A", name="A_2")
    first, second, third = g.add_many(3, "A")
    assert names(g) == "A_2 A_1 A_2_ A_3"
    assert [g[node.name] for node in g] == [taken, first, second, third]
    assert not any(name in g for name in ("A_0", "A_01", "A_+1", "B_1", "A_4", "_4294967295"))
    with refused(ValueError, "has a node 'A_1' already"):
        third.name = "A_1"
    first.name = "first"
    third.name = "A_1"
    assert g["A_1"] == third and "A_3" not in g


def test_attributes_keep_their_types():
    g = ab.Graph()
    given = {"i": np.int8(3), "f": 1.0, "b": True, "n": None, "s": "", "y": b"\0", "l": [1, [2.0]]}
    expected = {**given, "i": 3, "l": (1, (2.0,)), "t": np.dtype("f4")}
    for attributes in (g.add("A").attributes, g.attributes):
        attributes.update(given, t=np.float32, gone=0)
        del attributes["gone"]
        assert repr(attributes) == repr(dict(sorted(expected.items())))
        assert attributes.get("gone") is None


def test_constants_are_frozen_copies_that_share_their_data():
    array = np.arange(6, dtype=">i4").reshape(2, 3).T
    g, other = ab.Graph(), ab.Graph()
    k = g.constant(array, name="k")
    array[...] = 0
    assert k.value.tolist() == [[0, 3], [1, 4], [2, 5]] and k.dtype == np.int32
    for sharer in (other.constant(k.value), g.copy()["k"]):
        assert np.shares_memory(sharer.value, k.value)
    assert other.constant(k.value[1:]).value.tolist() == [[1, 4], [2, 5]]
    assert other.constant(k.value.T).value.tolist() == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(ValueError):
        k.value.setflags(write=True)


def test_a_variable_is_the_array_itself():
    array = np.zeros(2)
    g = ab.Graph()
    g.variable(array, name="a"), g.variable(array, name="b")
    inner = ab.Graph().add("Call").add_subgraph("f", g)
    assert all(graph[name].value is array for graph in (g, copy.copy(g), inner) for name in "ab")
    for fresh in (copy.deepcopy(g), pickle.loads(pickle.dumps(g))):
        assert fresh == g and fresh["a"].value is fresh["b"].value is not array
    watch = weakref.ref(array)
    del array, g, inner
    gc.collect()
    assert watch() is None


def test_subgraphs_know_their_parents_and_captures():
    top, innermost = nested_ifs(3)
    middle = top["if"].subgraphs["if_true"]
    assert list(top["if"].subgraphs) == ["if_false", "if_true"]
    assert innermost.parent.parent is middle and middle.owner == top["if"] and top.parent is None
    assert (names(innermost.captures), names(middle.captures)) == ("t:0", "p:0 x:0 t:0")
    assert names(top.nodes(recursive=True)) == "x p t if if if Const_12 sum"
    assert len(top.nodes("If")) == 1 and len(top.nodes("If", recursive=True)) == 3
    with refused(ValueError, "'if.if_true.if.if_true.if.if_true.sum' .* is neither in graph"):
        top.outputs = [innermost["sum"]]


def test_a_value_read_only_by_the_innermost_branch_is_kept_and_ordered():
    top, _ = nested_ifs(3)
    top.add("negative", ["t"], name="dead")
    top.move_after("t", "dead")
    assert top.prune() == 1
    for order in ("stable", "dfs", "reverse_dfs", "bfs"):
        assert names(top.sorted(order)).endswith("if")
    assert (top["if"].shape, names(top["t"].successors)) == (("n",), "if")


def test_nesting_is_limited():
    top, innermost = nested_ifs(128)
    top.verify()
    assert ab.Graph.parse(str(top)) == top
    for attempt in (
        lambda: innermost["sum"].add_subgraph("f"),
        lambda: ab.Graph().add("Call").add_subgraph("f", top),
        lambda: top.add("Call").add_subgraph("f").adopt(["if"]),
    ):
        top.outputs = []
        with refused(ValueError, "at most 128 deep"):
            attempt()


def test_a_copied_subgraph_takes_its_captures_as_inputs():
    top, _ = nested_ifs(2)
    alone = top["if"].subgraphs["if_true"].copy()
    assert (names(alone.inputs), alone.captures, alone.parent) == ("p x t", (), None)
    alone.verify()


def test_copies_keep_symbols_and_link_order():
    g = ab.Graph("f")
    x = g.input("x", ("m*n + 1",))
    a, _ = g.add("A", name="a"), g.add("A", [x], name="b")
    a.connect(0, x)
    host = ab.Graph()
    host.input("y", ("n", "k", "m"))
    for copied in (g.copy(), host.add("Call").add_subgraph("f", g)):
        assert copied == g and copied["x"].shape == ("m*n + 1",)
        assert names(copied.sorted("dfs")) == "x a b"
        copied.remove("a")
        assert "a" in g


EXAMPLE = """graph g(%x, %y) [version=1] {
  %x = Data() -> (float32[n])
  %y = Data()
  %v = Variable() state $0=int8[]{1}
  %w = Variable() state $0
  %a = A(%x, %y) after(%v) [scale=0.0, other=nan] layouts(NCHW)()
  %b = B() with f() { %c = C(^%a)  %a = A()  return(%c) }
  return(%a, %b) after(%w)
}"""


@pytest.mark.parametrize(
    ("old", "new", "difference"),
    [
        ("graph g", "graph h", "its name"),
        ("version=1", "version=2", "the attribute 'version'"),
        ("version=1", "version=1.0", "the attribute 'version'"),
        ("g(%x, %y)", "g(%y, %x)", "its inputs"),
        ("[n]", "[m]", "its declared types"),
        ("state $0\n", "state $1=int8[]{1}\n", "its variable"),
        ("{1}", "{2}", "its variable"),
        ("A(%x, %y)", "Z(%x, %y)", "its op"),
        ("A(%x, %y)", "A(%y, %x)", "its inputs"),
        ("after(%v)", "after(%v:0)", "its control edges"),
        ("scale=0.0", "scale=-0.0", "the attribute 'scale'"),
        ("NCHW", "NHWC", "its declared layouts"),
        ("^%a", "%a", r"'b.f.c' \(C\) differs in its inputs"),
        ("with f", "with h", "its name"),
        ("%a = A() ", "", "graph has node 'b.f.a'"),
        ("return(%a, %b)", "return(%a, %b:1)", "its outputs"),
        ("after(%w)", "", "its targets"),
    ],
)
def test_equality_sees_each_difference(old, new, difference):
    g, other = ab.Graph.parse(EXAMPLE), ab.Graph.parse(EXAMPLE.replace(old, new))
    assert g == ab.Graph.parse(EXAMPLE) and g != other and other != g
    assert re.search(difference, g.difference(other))


def test_program_order_counts_unless_told_otherwise():
    g, other = parse("%a = A()", "%b = B()"), parse("%b = B()", "%a = A()")
    assert "order" in g.difference(other) and g.difference(other, ordered=False) is None


def test_handles_to_removed_nodes_give_errors():
    g = ab.Graph()
    node = g.add("A")
    sub, port, attributes = node.add_subgraph("f"), node[1], node.attributes
    inner = sub.add("B")
    g.remove(node)
    g.add("A")
    for use in (
        lambda: node.name,
        lambda: inner.op,
        lambda: port.shape,
        lambda: attributes.get("a"),
        lambda: g.add("C", [port]),
        lambda: g.remove(node),
        lambda: sub.add("B"),
        lambda: str(sub),
    ):
        with refused(ValueError, "has been removed"):
            use()
    assert node not in g and "removed" in repr(node) and "removed" in repr(sub) and len(g) == 1


def test_handles_from_another_graph_give_errors():
    g = parse("%a = A()")
    stranger = g.copy()["a"]
    for use in (
        lambda: g.add("B", [stranger]),
        lambda: g.add("B", after=[stranger]),
        lambda: g.remove(stranger),
        lambda: g.replace("a", stranger),
        lambda: g.sort(inputs=[stranger]),
        lambda: setattr(g, "outputs", [stranger[0]]),
    ):
        with refused(ValueError, "belongs to another graph"):
            use()
    assert stranger != g["a"] and stranger not in g


def endless_list():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("kind", "message", "attempt"),
    [
        (TypeError, "expected a string, not int", lambda g: g.add(3)),
        (TypeError, "must be a list, not str", lambda g: g.add("A", "x")),
        (TypeError, "not float", lambda g: g.add("A", [1.0])),
        (KeyError, "no node 'y'", lambda g: g.add("A", ["x", "y"])),
        (KeyError, "no node 'y'", lambda g: g["y"]),
        (ValueError, "has a node 'x' already", lambda g: g.input("x")),
        (ValueError, "surrogate", lambda g: g.input("\ud800")),
        (IndexError, "no output 1", lambda g: g["x"][1]),
        (IndexError, "not -1", lambda g: g["x"][-1]),
        (IndexError, "no output 7", lambda g: g.add("A", ["x:7"])),
        (ValueError, "outputs must be from 0", lambda g: g.add("A", outputs=10**12)),
        (TypeError, "must be a mapping", lambda g: g.add("A", attributes=[1])),
        (TypeError, "not dict", lambda g: g.add("A", attributes={"a": {}})),
        (OverflowError, "64 bits", lambda g: g.add("A", attributes={"a": 2**63})),
        (ValueError, "32 deep", lambda g: g.add("A", attributes={"a": endless_list()})),
        (ValueError, "negative", lambda g: g.input("y", (-1,))),
        (TypeError, "a tuple of dimensions", lambda g: g.input("y", "nm")),
        (TypeError, "as a dimension", lambda g: g.input("y", (1.5,))),
        (ValueError, "dimension 'a b'", lambda g: g.input("y", ("a b",))),
        (ValueError, "too large", lambda g: g.input("y", (f"{2**62}*n*4",))),
        (ValueError, "divisor", lambda g: g.input("y", ("n//0",))),
        (TypeError, "numeric dtype", lambda g: g.input("y", dtype="word")),
        (TypeError, "numeric dtype", lambda g: g.constant("text")),
        (ValueError, "must be an array", lambda g: g.constant([1, [2]])),
        (ValueError, "writeable", lambda g: g.variable(np.broadcast_to(1, 2))),
        (ValueError, "each of its Data nodes", lambda g: setattr(g, "inputs", ["x", "x"])),
        (ValueError, "'bfs', not 'best'", lambda g: g.sort("best")),
        (IndexError, r"edge 1 is \[0, 2\]", lambda g: g.add_many(2, "A", [(0, 1), (0, 2)])),
        (IndexError, r"edge 0 is \[-1, 0\]", lambda g: g.add_many(2, "A", [(-1, 0)])),
        (TypeError, "must be integers", lambda g: g.add_many(2, "A", [(0.0, 1.0)])),
        (ValueError, r"shape \(m, 2\)", lambda g: g.add_many(2, "A", [0, 1])),
        (ValueError, "1 ops were given for 2", lambda g: g.add_many(2, ["A"])),
        (ValueError, "number of nodes", lambda g: g.add_many(10**9, "A")),
        (TypeError, "expected a Graph", lambda g: g.swap(None)),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(kind, message, attempt):
    g = parse("%x = Data()", inputs="%x")
    before = g.copy()
    with refused(kind, message):
        attempt(g)
    assert g == before
