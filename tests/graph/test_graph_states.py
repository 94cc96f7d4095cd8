"""Random sequences of edits. After each, the graph must agree with what can be worked out anew."""

from contextlib import contextmanager, suppress
from itertools import pairwise

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import anabranch as ab
from graph_checks import refused

pytestmark = pytest.mark.generated

START = """graph g(%x, %p) {
  %x = Data() -> (float32[n])
  %p = Data() -> (bool[])
  %k = Const() [value=float32[1]{1.0}]
  %merge = Merge(%x, %next)
  %longer = concatenate(%merge, %k)
  %next = NextIteration(%longer)
  %loop = While(%x) with condition(%s) { %s = Data()  return(^%p) } with body(%s) {
    %s = Data()
    %if = If(^%p, %s) with if_true(%a) { %a = Data()  %b = add(%a, ^^%k)  return(%b) }
      with if_false(%a) { %a = Data()  return(^^%merge) }
    return(%if)
  }
  return(%loop)
}"""
OPS = ["negative", "negative", "add", "concatenate", "Merge", "NextIteration", "Other", "Data"]

picks = st.integers(0, 1000)
some = st.lists(picks, max_size=2)
names = st.sampled_from([None, None, "a", "b", "add_25", "negative_26", "negative_27"])


def pick(items, number):
    return items[number % len(items)]


def below(graph):
    return [graph, *(sub for it in graph.nodes(recursive=True) for sub in it.subgraphs.values())]


def around(graph):
    return [graph, *around(graph.parent)] if graph else []


def reads(graph):
    return [it for ports in (graph.outputs, *(node.inputs for node in graph)) for it in ports if it]


def direct_dependencies(node):
    """From its ports alone, with those of its subgraphs, and without back edges."""
    inner = [graph for sub in node.subgraphs.values() for graph in below(sub)]
    values = [port for port in node.inputs if port and port.node.op != "NextIteration"]
    captured = [port for graph in inner for port in reads(graph)]
    waits = [port for it in (node, *(it for graph in inner for it in graph)) for port in it.after]
    ports = values + captured + waits
    return {port.node for port in ports if port.graph is node.graph}


def dependencies(graph):
    found = {node: direct_dependencies(node) for node in graph}
    for middle in found:
        for earlier in found.values():
            if middle in earlier:
                earlier |= found[middle]
    return found


def types(graph):
    def of(node):
        try:
            return [(port.shape, port.dtype) for port in node.outputs]
        except ab.Error:
            return "failed"

    return [of(node) for node in graph.nodes(recursive=True)]


class Editing(RuleBasedStateMachine):
    @initialize()
    def start(self):
        self.top = ab.Graph.parse(START)
        self.handles = set()

    def node(self, number):
        return pick(self.top.nodes(recursive=True) or [self.top.input()], number)

    def visible(self, graph, numbers):
        nodes = [node for scope in around(graph) for node in scope]
        return [pick(nodes, number) for number in numbers if nodes]

    @contextmanager
    def attempt(self):
        before = self.top.copy()
        try:
            yield
        except ab.Error:
            assert self.top.difference(before) is None

    @rule(
        where=picks, op=st.sampled_from(OPS), name=names, sources=st.tuples(picks, picks), at=some
    )
    def add(self, where, op, name, sources, at):
        graph = pick(below(self.top), where)
        count = {"Data": 0, "negative": 1, "NextIteration": 1}.get(op, 2)
        inputs, order = self.visible(graph, sources[:count]), list(graph)
        with self.attempt():
            node = graph.add(op, inputs, name=name)
            assert list(node.inputs) == inputs and list(graph) == [*order, node]
            place = at[0] % (len(order) + 1) if at else len(order)
            graph.move_after(node, order[place - 1]) if place else graph.move_to_front(node)
            assert list(graph) == [*order[:place], node, *order[place:]]

    @rule(target_node=picks, index=st.integers(0, 1), source=picks, is_control=st.booleans())
    def connect(self, target_node, index, source, is_control):
        node, source = self.node(target_node), self.node(source)
        with self.attempt():
            node.wait_for(source) if is_control else node.connect(index, source)
            assert source in node.after if is_control else node.inputs[index] == source
            assert any(source.graph is scope for scope in around(node.graph))

    @rule(number=picks, shape=st.sampled_from([None, (1,), (3,), ("n",), ("m", 1)]))
    def declare(self, number, shape):
        with self.attempt():
            self.node(number).declare(shape=shape)

    @rule(where=picks, numbers=some, are_targets=st.booleans())
    def choose_results(self, where, numbers, are_targets):
        graph = pick(below(self.top), where)
        with self.attempt():
            setattr(graph, "targets" if are_targets else "outputs", self.visible(graph, numbers))

    @rule(number=picks, name=names.filter(bool))
    def rename(self, number, name):
        node = self.node(number)
        with self.attempt():
            node.name = name
            assert node.name == name

    @rule(number=picks, how=st.sampled_from(["remove", "isolate", "remove_constant_inputs"]))
    def take_out(self, number, how):
        node = self.node(number)
        graph = node.graph
        before = dependencies(graph)
        getattr(graph, how)(node)
        assert (node in graph) == (how != "remove") or node.op == "Const"
        if how == "isolate" and node in graph:
            assert not (any(node.inputs) or node.after or node.successors)
        after = dependencies(graph)
        for later in after.keys() & before.keys() - {node}:
            kept = {it for it in before[later] - {node} if it in after and it.op != "Const"}
            assert kept <= after[later]

    @rule(old=picks, new=picks, how=st.sampled_from(["replace", "redirect"]))
    def replace(self, old, new, how):
        old, new = self.node(old), self.node(new)
        users = [it for it in old.consumers if it[0] != new]
        with self.attempt():
            getattr(old.graph, how)(old, new)
            for user, index in users:
                assert "removed" in repr(user) or user.inputs[index] == new

    @rule(owner=picks, role=st.sampled_from(["f", "body"]), like=some)
    def add_subgraph(self, owner, role, like):
        node = self.node(owner)
        template = pick(below(self.top), like[0]) if like else None
        if len(self.top.nodes(recursive=True)) < 25:
            with self.attempt():
                node.add_subgraph(role, template)

    @rule(where=picks, numbers=some)
    def adopt(self, where, numbers):
        graph = pick(below(self.top), where)
        nodes = self.visible(graph.parent, numbers)
        with self.attempt():
            graph.adopt(nodes)
            assert all(node in graph for node in nodes)

    @rule(first=picks, second=picks)
    def swap(self, first, second):
        with self.attempt():
            pick(below(self.top), first).swap(pick(below(self.top), second))

    @rule(where=picks)
    def prune(self, where):
        graph = pick(below(self.top), where)
        before = {node: (node.inputs, node.after) for node in self.top.nodes(recursive=True)}
        results = graph.inputs, graph.outputs, graph.targets
        count = graph.prune()
        kept = self.top.nodes(recursive=True)
        assert len(before) - len(kept) == count and graph.prune() == 0
        assert all((node.inputs, node.after) == before[node] for node in kept)
        assert (graph.inputs, graph.outputs, graph.targets) == results

    @rule(order=st.sampled_from(["stable", "dfs", "reverse_dfs", "bfs"]))
    def sort(self, order):
        if self.is_cyclic():
            with refused(ValueError, "has a cycle"):
                self.top.sort(order)
            return
        before = set(self.top.nodes(recursive=True))
        self.top.sort(order)
        assert set(self.top.nodes(recursive=True)) == before
        for graph in below(self.top):
            nodes = graph.nodes()
            assert all(direct_dependencies(it) <= set(nodes[:at]) for at, it in enumerate(nodes))

    @rule()
    def break_a_cycle(self):
        for graph in below(self.top):
            try:
                graph.sorted()
            except ab.Error as error:
                path = [graph[name] for name in str(error).split("cycle: ")[1].split(" -> ")]
                assert path[0] == path[-1]
                assert all(a in direct_dependencies(b) for a, b in pairwise(path))
                graph.remove(path[0])
                break

    def is_cyclic(self):
        return any(it in found for g in below(self.top) for it, found in dependencies(g).items())

    @invariant()
    def both_ends_of_each_edge_agree(self):
        nodes = self.top.nodes(recursive=True)
        backward = {(it, node, at) for node in nodes for at, it in enumerate(node.inputs) if it}
        # Until it is verified, a graph may read an output that a branch has yet to be given.
        ports = {it for node in nodes for it in node.outputs} | {it for it, _, _ in backward}
        assert {(it, *use) for it in ports for use in it.consumers} == backward
        for graph in below(self.top):
            assert len(graph) == len(graph.nodes()) and set(graph.inputs) == set(
                graph.nodes("Data")
            )
            assert all(graph[node.name] == node and node.graph is graph for node in graph)
            inside = below(graph)
            used = {port for it in inside for port in reads(it)}
            assert set(graph.captures) == {
                it for it in used if all(it.graph is not g for g in inside)
            }
        for gone in self.handles.difference(nodes):
            with refused(ValueError, "removed"):
                gone.op  # noqa: B018
        self.handles = set(nodes)

    @invariant()
    def a_fresh_parse_is_equal_and_has_the_same_types(self):
        fresh = ab.Graph.parse(str(self.top))
        assert fresh.difference(self.top) is None
        incremental = types(self.top)
        if not self.is_cyclic():
            assert incremental == types(fresh)
        with suppress(ab.Error):
            self.top.infer_layouts(default="NCHW")


TestEditing = Editing.TestCase
TestEditing.settings = settings(max_examples=settings().max_examples // 4, stateful_step_count=25)


def test_reading_an_output_that_the_branches_lack_fails_verification():
    graph = ab.Graph()
    choice = graph.add("If", [graph.constant(True)])
    for role in ("if_true", "if_false"):
        choice.add_subgraph(role)
    graph.outputs = [graph.add("negative", [choice])]
    with pytest.raises(ab.Error, match="output"):
        graph.verify()
