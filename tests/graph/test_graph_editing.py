"""Edits of a graph, one at a time. golden/ has more, and test_graph_states mixes them."""

import numpy as np

import anabranch as ab
from graph_checks import names, nested_ifs, parse, refused


def test_nodes_move_in_program_order():
    g = parse("%a = A()", "%b = B()")
    assert g.move_to_front(g.add("C", name="c")) == g["c"]
    g.move_after(g.add("D", name="d"), "a")
    g.move_before("b", "a")
    g.move_before("b", "b"), g.move_after("b", "b")
    assert names(g) == "c b a d"


def test_redirect_puts_a_node_on_an_edge():
    g = parse("%a = A()", "%b = B(%a, %a:1) after(%a:0)", "return(%a)")
    g.redirect("a", g.add("Cast", ["a"], name="cast"))
    assert names([*g["b"].inputs, *g["b"].after, *g.outputs]) == "cast:0 a:1 cast:0 cast:0"
    assert names(g["cast"].inputs) == "a:0"


def test_a_replacement_keeps_its_place_before_a_later_write():
    g = parse("%w = W()", "%read = Read(%w)", "%write = Write(%w)", "return(%read)")
    g.replace("read", g.add("Scale", ["w", g.constant(2, name="k")], name="scale"))
    g.sort()
    assert names(g) == "w k scale write"


def test_a_replacement_is_checked():
    g = parse("%a = A()", "%b = B(%a:1)", "%one = C() -> (?)")
    before = g.copy()
    with refused(ValueError, "depends on node 'a'"):
        g.replace("a", "b")
    with refused(IndexError, "'one' .* has no output 1"):
        g.replace("a", "one")
    with refused(ValueError, "output 1 of node 'a' .* has no replacement"):
        g.replace("a", ["one"])
    assert g == before


def test_removal_from_a_dense_crossing_stays_linear():
    g = ab.Graph()
    sources = list(g.add_many(300, "A"))
    hub = g.add("Hub", after=sources)
    users = [g.add("B", after=[hub]) for _ in range(300)]
    g.remove(hub)
    (join,) = g.nodes("NoOp")
    assert list(join.after) == sources and all(user.after == (join,) for user in users)


def test_constant_inputs_go_but_not_what_they_wait_for():
    g = ab.Graph()
    start, lone, shared = g.add("A", name="start"), g.constant(1), g.constant(2, name="shared")
    lone.wait_for(start)
    node = g.add("B", [lone, start, shared, lone], name="b")
    g.outputs = [shared]
    g.remove_constant_inputs(node)
    assert (names(g), names(node.inputs)) == ("start shared b", "? start:0 ? ?")
    assert node.after == (start,)


def test_pruning_keeps_inputs_targets_and_effects():
    ab.register_op("tests.bump", lambda x: None, outputs=0, writes=[0])
    g = parse(
        "%unused = Data()",
        "%w = W()",
        "%dead = A(%w)",
        "%loop = A(%loop) with f() { %inner = A(^%dead) return(%inner) }",
        "%writer = Call() with f() { %bump = tests.bump(^%w)  %idle = A()  return() }",
        "%logger = Call() with f() { %log = Log() return() after(%log) }",
        "%first = A()",
        "%target = A() after(%first)",
        "return() after(%target)",
        inputs="%unused",
    )
    assert g.prune() == 4
    assert names(g.nodes(recursive=True)) == "unused w writer bump logger log first target"


def test_remapping_moves_some_positions_and_leaves_the_rest():
    sub = ab.Graph().add("Call").add_subgraph("f")
    sub.outputs = [sub.input(name) for name in "abcd"]
    sub.remap_inputs({0: 1, 1: 3, 3: 0})
    sub.remap_outputs({0: 2, 2: 0})
    assert (names(sub.inputs), names(sub.outputs)) == ("d a c b", "c:0 b:0 a:0 d:0")
    with refused(ValueError, "two at position 1"):
        sub.remap_inputs({0: 1})
    with refused(IndexError, "cannot map 0 to 4"):
        sub.remap_outputs({0: 4})


def test_swapped_graphs_take_their_nodes_along():
    first, second = ab.Graph("first"), ab.Graph("second")
    w = first.variable(np.zeros(1), name="w")
    sub = first.add("Call").add_subgraph("f")
    first.swap(second)
    assert (first.name, len(first), second.name, len(second)) == ("second", 0, "first", 2)
    assert w.graph is second and sub.parent is second


def test_branches_swap_and_keep_their_roles():
    top, _ = nested_ifs(1)
    if_false, if_true = top["if"].subgraphs.values()
    total = if_true["sum"]
    if_true.swap(if_false)
    assert total.graph is if_false is top["if"].subgraphs["if_false"]
    assert (if_true.name, names(if_true.outputs)) == ("if_true", "x:0")
    for other in (top, ab.Graph(), total.add_subgraph("f")):
        with refused(ValueError, "can swap only"):
            if_false.swap(other)


def test_adopted_nodes_capture_what_they_read():
    g = parse("%x = X()", "%a = A(%x)", "%b = B(%a) with f() { return(^%a, ^%x) }", "%c = Call()")
    sub = g["c"].add_subgraph("body")
    sub.outputs = ["b"]
    with refused(ValueError, "node 'a' .* is still used by"):
        sub.adopt(["a"])
    sub.adopt(["a", "b"])
    assert (names(g), names(sub), names(sub.captures)) == ("x c", "a b", "x:0")
    assert ab.Graph.parse(str(g)) == g


def test_many_users_of_one_node_are_removed_by_name():
    """Were lookup or removal linear, this would take billions of steps."""
    count = 60_000
    g = ab.Graph()
    g.add_many(count + 1, "A", np.stack([np.zeros(count, int), np.arange(1, count + 1)], 1))
    for number in np.random.default_rng(0).permutation(count) + 1:
        g.remove(f"A_{number}")
    assert names(g) == "A_0" and g["A_0"].consumers == ()
