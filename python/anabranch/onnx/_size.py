"""Refuses a model that is too large or too deep, before any of its functions is inlined.

A few functions that each call the next twice expand into millions of nodes. So do a few that each
use a graph attribute twice, and pass on the result.
"""

from collections import Counter
from collections.abc import Iterable

from onnx import AttributeProto, ModelProto, NodeProto

from anabranch._native.limits import MOST_COMPILED_NODES, MOST_NESTING
from anabranch.errors import error

_Size = Counter[str]
"""How often each attribute of the enclosing function is copied, and under `_NODES` the rest."""
_NODES = ""


def require_depth(depth: int) -> None:
    if depth > MOST_NESTING:
        message = f"functions and subgraphs nest over {MOST_NESTING} deep; does one call itself?"
        raise error(RecursionError, message)


def require_size(model: ModelProto) -> None:
    _Sizes(model).of_nodes(model.graph.node, 0)


class _Sizes:
    def __init__(self, model: ModelProto) -> None:
        self._functions = {(it.domain, it.name, it.overload): it for it in model.functions}
        self._known: dict[tuple[str, str, str], _Size] = {}

    def of_nodes(self, nodes: Iterable[NodeProto], depth: int) -> _Size:
        require_depth(depth)
        total = _Size()
        for node in nodes:
            total[_NODES] += 1
            given = {it.name: self._of_attribute(it, depth) for it in node.attribute}
            for size in given.values():
                total.update(size)
            if self._functions:
                total.update(self._of_call(node, given, depth))
            if total[_NODES] > MOST_COMPILED_NODES:
                most = f"at most {MOST_COMPILED_NODES:,} nodes"
                raise error(ValueError, f"a model may have {most}, with its functions inlined")
        return total

    def _of_attribute(self, attribute: AttributeProto, depth: int) -> _Size:
        if attribute.ref_attr_name:
            return _Size([attribute.ref_attr_name])
        return self.of_nodes(attribute.g.node, depth + 1) if attribute.HasField("g") else _Size()

    def _of_call(self, node: NodeProto, given: dict[str, _Size], depth: int) -> _Size:
        key, total = (node.domain, node.op_type, node.overload), _Size()
        if (function := self._functions.get(key)) is None:
            return total
        if key not in self._known:
            self._known[key] = self.of_nodes(function.node, depth + 1)
        defaults = {it.name: self._of_attribute(it, depth) for it in function.attribute_proto}
        arguments = defaults | given | {_NODES: _Size([_NODES])}
        for name, copies in self._known[key].items():
            total.update({it: copies * count for it, count in arguments.get(name, {}).items()})
        return total
