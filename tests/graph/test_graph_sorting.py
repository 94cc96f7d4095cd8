"""Topological sorts, against worked cases and a plain statement of their rules."""

from collections import Counter, deque
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import anabranch as ab
from graph_checks import names, parse, refused

ORDERS = ("stable", "dfs", "reverse_dfs", "bfs")


def test_ties():
    g = parse("%c = C()", "%a = A(%c)", "%b = B(%c)")
    assert [names(g.sorted(order)) for order in ORDERS] == ["c a b", "c b a", "c a b", "c a b"]


@pytest.mark.parametrize("order", ["dfs", "bfs"])
def test_sources_and_the_order_of_inputs(order):
    lines = "%k = Const()", "%d0 = Data()", "%d1 = Data()", "%p = P(%d0)", "%q = Q(%d1, %k)"
    g = parse(*lines, inputs="%d0, %d1")
    assert names(g.sorted(order)) == "d0 p d1 k q"
    assert names(g.sorted(order, inputs=["d1", "d0"])) == "d1 d0 p k q"
    g.inputs = ["d1", "d0"]
    assert names(g.sorted(order)) == "d1 d0 p k q"


@pytest.mark.parametrize("order", ORDERS)
def test_every_order_of_four_inputs_is_followed(order):
    g = ab.Graph()
    for _ in range(4):
        g.add("A", [g.input()])
    for wanted in permutations(g.inputs):
        assert tuple(it for it in g.sorted(order, inputs=wanted) if it.op == "Data") == wanted
    with refused(ValueError, "twice"):
        g.sort(order, inputs=["Data_0", "Data_0"])


def by_the_rules(nodes, links, order):
    """`links` are `(source, (port, is_control), target)`, in link order."""
    waiting = Counter(target for _, _, target in links)
    sources = sorted((it for it in nodes if not waiting[it]), key=lambda it: it.op != "Data")
    result = []
    for source in sources:
        ready = deque([source])
        while ready:
            result.append(node := ready.popleft() if order == "bfs" else ready.pop())
            released = []
            for group in sorted({group for start, group, _ in links if start == node}):
                freed = []
                for target in (end for start, kind, end in links if (start, kind) == (node, group)):
                    waiting[target] -= 1
                    freed += [target] if not waiting[target] else []
                released += reversed(freed) if order == "reverse_dfs" else freed
            ready += sorted(released, key=lambda it: it.name) if order == "bfs" else released
    return tuple(result)


numbers = st.integers(0, 7)


@given(
    st.permutations(range(8)),
    st.permutations("abcdefgh"),
    st.lists(st.tuples(numbers, numbers, st.integers(0, 2), st.booleans()), max_size=24),
    st.sets(numbers),
)
def test_sorts_follow_their_rules(ranks, labels, edges, inputs):
    g = ab.Graph()
    nodes = [g.add("Data" if at in inputs else "A", name=name) for at, name in enumerate(labels)]
    links = []
    for a, b, port, is_control in edges:
        source, target = nodes[ranks[min(a, b)]], nodes[ranks[max(a, b)]]
        port = 0 if source.op == "Data" and port < 2 else port
        link = source, (port, is_control or port == 2), target
        if a == b or (link[1][1] and link in links):
            continue
        links.append(link)
        if link[1][1]:
            target.wait_for(source if port == 2 else source[port])
        else:
            target.connect(len(target.inputs), source[port])
    for order in ORDERS[1:]:
        assert g.sorted(order) == by_the_rules(nodes, links, order)

    backwards = []
    while rest := [it for it in nodes if it not in backwards]:
        backwards.append([it for it in rest if set(it.successors) <= set(backwards)][-1])
    g.sort()
    assert g.nodes() == g.sorted() == tuple(reversed(backwards))


@pytest.mark.parametrize("order", ORDERS)
def test_a_cycle_is_reported_as_its_path_and_nothing_moves(order):
    inner = "%tail = A(%b)  %a = A(%c)  %b = A() after(%a)  %c = A(%b)  return()"
    g = parse("%late = A(%early)", "%early = A() with f() {", inner, "}")
    with refused(ValueError, "subgraph 'f' of node 'early' .* has a cycle: a -> b -> c -> a$"):
        g.sort(order)
    assert names(g) == "late early"
    with refused(ValueError, "cycle: a -> b -> a$"):
        parse("%a = A() with f() { return(^%b) }", "%b = B(%a)").sort(order)


def test_only_data_edges_from_next_iteration_may_close_a_cycle():
    g = parse("%next = NextIteration(%merge)", "%merge = Merge(%enter, %next)", "%enter = Enter()")
    assert {names(g.sorted(order)) for order in ORDERS} == {"enter merge next"}
    g["merge"].wait_for("next")
    with refused(ValueError, "cycle"):
        g.sort()


def test_a_chain_of_a_million_nodes_is_built_sorted_and_dropped():
    count = 1_000_000
    g = ab.Graph()
    later = np.arange(1, count)
    nodes = g.add_many(count, "A", np.stack([later, later - 1], axis=1))
    g.sort("dfs")
    assert nodes[count // 2].inputs == (g[f"A_{count // 2 + 1}"],)
    g.outputs = [nodes[2]]
    assert g.prune() == 2
    nodes[-1].wait_for(nodes[2])
    with refused(ValueError, rf"A_999999 -> A_999998 .* \({count - 52} more\) -> A_999999$"):
        g.sort()
    del g, nodes
