"""Helpers for the tests of ab.Graph."""

from contextlib import contextmanager

import pytest

import anabranch as ab


@contextmanager
def refused(kind, match):
    with pytest.raises(kind, match=match) as caught:
        yield
    assert isinstance(caught.value, ab.Error)


def names(nodes):
    return " ".join("?" if node is None else node.name for node in nodes)


def parse(*lines, inputs=""):
    """A graph of these lines, which returns nothing unless the last line says so."""
    ending = "" if lines[-1].startswith("return") else "return()"
    return ab.Graph.parse("\n".join([f"graph g({inputs}) {{", *lines, ending, "}"]))


def nested_ifs(depth):
    """t = 2x, which only the innermost true branch reads."""
    top = graph = ab.Graph()
    x, p = top.input("x", ("n",), "int64"), top.input("p", (), bool)
    t = top.add("add", [x, x], name="t")
    for _ in range(depth):
        node = graph.add("If", [p], name="if")
        graph.outputs = [node]
        node.add_subgraph("if_false").outputs = [x]
        graph = node.add_subgraph("if_true")
    graph.outputs = [graph.add("add", [t, graph.constant(1)], name="sum")]
    return top, graph
