"""torch.fx's `CapabilityBasedPartitioner`, on the Rust partitioner."""

import operator
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.fx import GraphModule, Node
from torch.fx.node import _get_qualified_name
from torch.fx.passes.infra import partitioner as theirs
from torch.fx.passes.infra.partitioner import Partition
from torch.fx.passes.operator_support import OperatorSupportBase

from anabranch import plan
from anabranch._native import contraction
from anabranch.concurrency import cached_property
from anabranch.torch._dependencies import Dependencies
from anabranch.torch._fusing import fuse

_NEVER_COMPUTE = ("torch.ops.aten.view", "_operator.getitem")
_NONE = -1
"""In place of a partition, for a node that is in none."""

Flags = NDArray[np.bool_]
Labels = NDArray[np.int64]


class CapabilityBasedPartitioner:
    """Groups the nodes that a back end supports, keeping the order of writes and other effects."""

    __module__ = "anabranch.torch"

    def __init__(
        self,
        graph_module: GraphModule,
        operator_support: OperatorSupportBase,
        allows_single_node_partition: bool = False,
        non_compute_ops: Sequence[str] | None = None,
        allowed_single_node_partition_ops: Sequence[str] | None = None,
        skip_horizontal_fusion: bool = False,
    ) -> None:
        self.graph_module = graph_module
        self.operator_support = operator_support
        self.allows_single_node_partition = allows_single_node_partition
        self.non_compute_ops = [] if non_compute_ops is None else non_compute_ops
        self.allowed_single_node_partition_ops = (
            [] if allowed_single_node_partition_ops is None else allowed_single_node_partition_ops
        )
        self.skip_horizontal_fusion = skip_horizontal_fusion
        self._submodules: dict[str, Any] | None = None

    @cached_property
    def dependency_viewer(self) -> Any:
        """torch's table of every node's descendants, for subclasses. It is quadratic in size."""
        return theirs._DependencyViewer(self.graph_module)

    def propose_partitions(self) -> list[Partition]:
        """The partitions, roughly from last to first, each with its nodes in program order."""
        graph = Dependencies(self.graph_module)
        self._submodules = dict(self.graph_module.named_modules())
        try:
            ask = self._is_node_supported
            answers = [
                ask(it) and it.op not in ("placeholder", "output") for it in graph.nodes[::-1]
            ]
        finally:
            self._submodules = None
        supported = np.array(answers[::-1], bool)
        items = _items(graph)
        found = self._propose(graph, supported, items)
        # torch places an item on its own merits and only then moves it, which can cost a partition.
        if any(supported[item] != supported[source] for item, source in items):
            for item, source in items:
                supported[item] = supported[source]
            found = min(found, self._propose(graph, supported, items), key=len)
        return found

    def fuse_partitions(self, partitions: list[Partition], prefix: str = "fused_") -> GraphModule:
        """Replace each partition by a call of a submodule, in place.

        A partition that could not run as one, as after a node was withdrawn, becomes several.
        """
        return fuse(self.graph_module, [it.nodes for it in partitions], prefix)

    def remove_bookend_non_compute_ops(self, partitions: list[Partition]) -> None:
        """Withdraw the `non_compute_ops` with which each partition starts or ends."""
        is_idle = _by_target(lambda name: name in self.non_compute_ops, False)
        numbers = {node: at for at, node in enumerate(self.graph_module.graph.nodes)}
        for partition in partitions:
            members = partition.nodes
            idle = sorted(filter(is_idle, members), key=numbers.__getitem__)
            leading, trailing = set[Node](), set[Node]()
            for node in idle:
                if all(it in leading or it not in members for it in node.all_input_nodes):
                    leading.add(node)
            for node in reversed(idle):
                if all(it in trailing or it not in members for it in node.users):
                    trailing.add(node)
            for node in leading | trailing:
                del members[node]

    def partition_and_fuse(self, prefix: str = "fused_") -> GraphModule:
        return self.fuse_partitions(self.propose_partitions(), prefix=prefix)

    def _is_node_supported(self, node: Node) -> bool:
        submodules = self._submodules or dict(self.graph_module.named_modules())
        return bool(self.operator_support.is_node_supported(submodules, node))

    def _propose(
        self, graph: Dependencies, supported: Flags, items: Sequence[tuple[int, int]]
    ) -> list[Partition]:
        form = _join_users if self.skip_horizontal_fusion else _sweep
        ids = _ids(np.where(supported, form(graph, supported), _NONE)).tolist()
        for item, source in items:
            ids[item] = ids[source]
        partitions = {it: Partition(it) for it in sorted(set(ids) - {_NONE})}
        for node, id_, from_end in zip(graph.nodes, ids, reversed(range(len(ids))), strict=True):
            if id_ != _NONE:
                partitions[id_].nodes[node] = from_end
        if self.allows_single_node_partition:
            return list(partitions.values())
        idle, enough = (
            {*_NEVER_COMPUTE, *self.non_compute_ops},
            self.allowed_single_node_partition_ops,
        )
        weight = _by_target(lambda name: (name not in idle) + (name in enough), 0)
        return [it for it in partitions.values() if _exceeds_one(map(weight, it.nodes))]


def _sweep(graph: Dependencies, supported: Flags) -> Labels:
    """The fewest partitions, with each node as late as it can be, which is where torch puts it.

    Unsupported nodes before and after all others fix the engine that starts and ends. The fewest
    partitions in all are then the fewest supported ones.
    """
    count = len(supported)
    inner = np.flatnonzero(supported)
    after, before = np.full_like(inner, count), np.full_like(inner, count + 1)
    ends = [np.stack([after, inner], axis=1), np.stack([inner, before], axis=1)]
    backwards = np.concatenate([graph.edges[:, ::-1], *ends])
    return plan.partition(count + 2, backwards, np.append(supported, [0, 0]))[:count]


def _join_users(graph: Dependencies, supported: Flags) -> Labels:
    """From the last node to the first, each joins all the users that it can."""
    pairs = graph.data[supported[graph.data].all(axis=1)]
    pairs = pairs[np.argsort(-pairs[:, 0].astype(np.int64), kind="stable")]
    return contraction.contract(len(supported), graph.edges, pairs)


def _ids(labels: Labels) -> Labels:
    """torch's numbering, which decides the names of the fused modules.

    It counts supported nodes from the end, and a partition keeps the count of its second node.
    """
    members = np.flatnonzero(labels != _NONE)[::-1]
    _, which, sizes = np.unique(labels[members], return_inverse=True, return_counts=True)
    seconds = np.argsort(which, kind="stable")[np.cumsum(sizes) - sizes + (sizes > 1)]
    ids = np.full_like(labels, _NONE)
    ids[members] = seconds[which]
    return ids


def _items(graph: Dependencies) -> list[tuple[int, int]]:
    """Each `getitem` that stays with the node that it indexes, and that node."""
    nodes, numbers, getitem = graph.nodes, graph.numbers, operator.getitem
    candidates = [node for node in nodes if node.target is getitem]
    sources = dict.fromkeys(it.args[0] for it in candidates if isinstance(it.args[0], Node))
    indexed = {it for it in sources if all(user.target is getitem for user in it.users)}
    items = {
        numbers[it]: numbers[inputs[0]]
        for it in candidates
        if len(inputs := it.all_input_nodes) == 1 and inputs[0] in indexed
    }
    # It cannot move up to its source if it has to wait for anything in between.
    for earlier, later in graph.order.tolist() if items else ():
        if items.get(later, earlier) != earlier:
            del items[later]
    return list(items.items())


def _by_target(judge: Callable[[str], int], otherwise: int) -> Callable[[Node], int]:
    """Applies `judge` to the name of the function that a node calls, once for each function."""
    known: dict[int, int] = {}

    def of(node: Node) -> int:
        if node.op != "call_function":
            return otherwise
        if (key := id(node.target)) not in known:
            known[key] = judge(_get_qualified_name(node.target))
        return known[key]

    return of


def _exceeds_one(weights: Iterable[int]) -> bool:
    return any(total > 1 for total in accumulate(weights))
