"""The edges that any reordering of an fx graph has to respect: data, hazards and other effects."""

import operator
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch._ops import OpOverload
from torch.fx import GraphModule, Node

from anabranch.errors import error
from anabranch.torch._effects import Effect, Effects

Edges = NDArray[np.uint32]


class Dependencies:
    """Nodes are numbered in program order, so every edge leads to a higher number."""

    def __init__(self, module: GraphModule) -> None:
        self.nodes: list[Node] = list(module.graph.nodes)
        self.numbers = numbers = dict(zip(self.nodes, range(len(self.nodes)), strict=True))
        users = [node.users for node in self.nodes]
        sources = np.repeat(np.arange(len(users)), np.fromiter(map(len, users), np.int64))
        targets = np.fromiter(map(numbers.__getitem__, chain.from_iterable(users)), np.int64)
        for early in targets[sources >= targets][:1]:
            raise error(ValueError, f"node '{self.nodes[early]}' comes before a value that it uses")
        self.data: Edges = np.stack([sources, targets], axis=1).astype(np.uint32)
        """Each node's users, in the order that fx keeps them."""

        effects = Effects(module)
        is_pure = effects.are_pure(self.nodes)
        self.order = as_edges([] if is_pure else [*self._order([*map(effects.of, self.nodes)])])
        self.edges: Edges = np.concatenate([self.data, self.order])

    def _order(self, effects: Sequence[Effect]) -> Iterator[tuple[int, int]]:
        yield from pairwise(at for at, it in enumerate(effects) if it.is_random)
        yield from self._barriers(effects)
        yield from self._hazards(effects)

    def _barriers(self, effects: Sequence[Effect]) -> Iterator[tuple[int, int]]:
        barrier, since = None, list[int]()
        for number, (node, effect) in enumerate(zip(self.nodes, effects, strict=True)):
            if node.op == "placeholder" or is_item(node):
                continue
            if barrier is not None:
                yield barrier, number
            if effect.is_barrier:
                yield from ((earlier, number) for earlier in since)
                barrier, since = number, []
            else:
                since.append(number)

    def _hazards(self, effects: Sequence[Effect]) -> Iterator[tuple[int, int]]:
        """Read after write, write after read and write after write."""
        memory, numbers = self._memories(effects), self.numbers
        writers: dict[int, int] = {}
        readers: dict[int, list[int]] = {}
        for number, (node, effect) in enumerate(zip(self.nodes, effects, strict=True)):
            if is_item(node):
                continue
            reads = {memory[numbers[it]] for it in node.all_input_nodes}
            writes = {memory[numbers[it]] for it in effect.writes}
            if node.op == "call_module":
                (writes if effect.writes_state else reads).add(memory[-1])
            for place in sorted(reads | writes):
                if place in writers:
                    yield writers[place], number
                if place in writes:
                    yield from ((reader, number) for reader in readers.pop(place, ()))
                    writers[place] = number
                else:
                    readers.setdefault(place, []).append(number)

    def _memories(self, effects: Sequence[Effect]) -> list[int]:
        """For each node a label, shared by all that may share memory.

        One more, at the end, is for what comes from outside: a caller may pass one tensor twice,
        or pass a parameter.
        """
        outside = len(self.nodes)
        parents = list(range(outside + 1))

        def find(number: int) -> int:
            while parents[number] != number:
                parents[number] = parents[parents[number]]
                number = parents[number]
            return number

        for number, (node, effect) in enumerate(zip(self.nodes, effects, strict=True)):
            is_fresh = effect.is_fresh and not _may_join_lists(node)
            shared = [] if is_fresh else [self.numbers[it] for it in node.all_input_nodes]
            if node.op in ("placeholder", "get_attr") or effect.is_barrier or effect.shows_state:
                shared.append(outside)
            for other in shared:
                parents[find(number)] = find(other)
        return [find(number) for number in range(outside + 1)]


def _may_join_lists(node: Node) -> bool:
    """`+` and `*` make a new tensor of tensors, but of lists a list of the same tensors."""
    if node.target is not operator.add and node.target is not operator.mul:
        return False
    number = (int, float) if node.target is operator.add else float
    methods = (it.target for it in node.users if it.op == "call_method" and it.args[0] is node)
    return not (
        isinstance(node.meta.get("val", node.meta.get("example_value")), Tensor)
        or any(isinstance(it, number) for it in node.args)
        or any(not hasattr(list, it) for it in methods)
    )


def as_edges(pairs: Sequence[tuple[int, int]]) -> Edges:
    return np.array(pairs, np.uint32).reshape(-1, 2)


def is_item(node: Node) -> bool:
    """Whether it picks one of an op's several results, which touches no tensor's memory."""
    if node.target is not operator.getitem or type(node.args[1]) is not int:
        return False
    source = node.args[0]
    if not isinstance(source, Node) or source.op != "call_function":
        return False
    if isinstance(source.target, OpOverload):
        results = source.target._schema.returns
        return len(results) > 1 or any(it.type.kind() == "ListType" for it in results)
    return isinstance(source.meta.get("val", source.meta.get("example_value")), tuple)
