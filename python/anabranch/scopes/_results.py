"""What a user's pass is given, what it returns, and how its port maps are read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from anabranch.errors import error
from anabranch.graph import Graph, Node, Port, arguments
from anabranch.scopes._patterns import text
from anabranch.scopes._proposals import Body, RefusedError, one_node
from anabranch.scopes._tree import Scope

PortMap: TypeAlias = Mapping[Any, Sequence[int | None]]
"""Its keys are strings and nodes."""
_Entries: TypeAlias = Sequence[int | None]

_SOURCES = ("Data", "Const", "Variable")


class ScopeMatch:
    """The scopes and loose nodes that are to become one result."""

    __module__ = "anabranch.types"
    __slots__ = ("_nodes", "_scopes")

    def __init__(self, parts: Iterable[Scope | Node]) -> None:
        scopes, nodes = list[Scope](), list[Node]()
        for part in arguments.several(parts, "a group"):
            if isinstance(part, Scope):
                scopes.append(part)
                nodes += part.nodes(recursive=True)
            elif isinstance(part, Node):
                nodes.append(part)
            else:
                raise error(TypeError, f"a group holds scopes and nodes, not {type(part).__name__}")
        if not nodes:
            raise error(ValueError, "a group cannot be empty")
        self._scopes, self._nodes = tuple(scopes), tuple(dict.fromkeys(nodes))

    @property
    def name(self) -> str:
        """That of its first scope, or else of its first node."""
        return self._scopes[0].name if self._scopes else self._nodes[0].name

    @property
    def scopes(self) -> tuple[Scope, ...]:
        return self._scopes

    @property
    def nodes(self) -> tuple[Node, ...]:
        """Those of its scopes, at any depth, and the loose ones."""
        return self._nodes

    def __getitem__(self, key: str) -> Node:
        """The node whose name ends in these parts. Of several, the least deep."""
        key = text("a key", key)
        found = [(min(it), node) for node in self._nodes if (it := _depths(node, key))]
        depth = min((it for it, _ in found), default=None)
        nodes = [node for it, node in found if it == depth]
        if len(nodes) != 1:
            raise error(KeyError, f"'{self.name}' has {len(nodes) or 'no'} nodes called '{key}'")
        return nodes[0]

    def __repr__(self) -> str:
        return f"<ScopeMatch {self.name!r} with {len(self._nodes)} nodes>"


def _names(node: Node) -> list[str]:
    name, scope = node.name, node.attributes.get("scope")
    return [name, f"{scope}/{name.rpartition('/')[2]}"] if isinstance(scope, str) else [name]


def _depths(node: Node, key: str) -> list[int]:
    """Empty unless the key is the end of one of its names, in whole parts."""
    names = _names(node)
    return [names[-1].count("/") for it in names if f"/{it}".endswith(f"/{key}")]


class Replacement:
    """What takes the place of a match.

    Args:
        op: The name of one op, or a graph whose nodes are copied in beneath `name`.
        inputs: For members, the replacement's input that each of their inputs becomes, or None to
            drop it. A key is a node or the end of its name, and the longest that fits wins.
        outputs: In the same way, the replacement's output that stands for each of their outputs.
        name: By default, the match's.
        attributes, input_layouts, output_layouts: Those of the one op.
    """

    __slots__ = ("_attributes", "_inputs", "_layouts", "_name", "_op", "_outputs")

    def __init__(
        self,
        op: str | Graph,
        *,
        inputs: PortMap | None = None,
        outputs: PortMap | None = None,
        name: str | None = None,
        attributes: Mapping[str, Any] | None = None,
        input_layouts: Iterable[str | None] = (),
        output_layouts: Iterable[str | None] = (),
    ) -> None:
        if not isinstance(op, str | Graph):
            raise error(TypeError, f"op must be a str or a Graph, not {type(op).__name__}")
        self._op = op if isinstance(op, str) else op.copy()
        self._inputs, self._outputs = _port_map("inputs", inputs), _port_map("outputs", outputs)
        self._name = None if name is None else text("name", name)
        self._attributes = arguments.dictionary(attributes or {}, "attributes")
        sides = (input_layouts, output_layouts)
        self._layouts = [list(arguments.several(it, "layouts")) for it in sides]
        if isinstance(op, Graph) and (self._attributes or any(self._layouts)):
            raise error(ValueError, "a graph's attributes and layouts go on its own nodes")

    def _body(self, match: ScopeMatch) -> Body:
        inputs = _inputs(match, self._inputs)
        outputs = [
            (node.outputs[at], index)
            for node, entries in _mapped(match, self._outputs)
            for at, index in _present(node, entries, len(node.outputs), "output")
            if index is not None
        ]
        if isinstance(graph := self._op, str):
            count = 1 + max((index for _, index in outputs), default=-1)
            graph = one_node(graph, len(inputs), self._attributes, count)
            if any(self._layouts):
                graph.nodes()[-1].declare_layouts(inputs=self._layouts[0], outputs=self._layouts[1])
        return Body(graph, inputs, outputs)


def _port_map(what: str, given: PortMap | None) -> dict[str | Node, _Entries]:
    return {
        key if isinstance(key, Node) else text(f"a key of {what}", key): [
            None if it is None else arguments.index(it, f"a port in {what}")
            for it in arguments.several(entries, f"the ports of {key!r}")
        ]
        for key, entries in arguments.dictionary(given or {}, what).items()
    }


def _mapped(
    match: ScopeMatch, ports: Mapping[str | Node, _Entries]
) -> Iterator[tuple[Node, _Entries]]:
    members = set(match.nodes)
    if strangers := [it for it in ports if isinstance(it, Node) and it not in members]:
        raise RefusedError(f"it maps node '{strangers[0].name}', which it does not replace")
    keys = sorted((it for it in ports if isinstance(it, str)), key=len, reverse=True)
    for node in match.nodes:
        key = node if node in ports else next((it for it in keys if _depths(node, it)), None)
        if key is not None:
            yield node, ports[key]


def _present(
    node: Node, entries: _Entries, count: int, side: str
) -> Iterable[tuple[int, int | None]]:
    if any(it is not None for it in entries[count:]):
        raise RefusedError(f"it maps an {side} that node '{node.name}' lacks: it has {count}")
    return enumerate(entries[:count])


def _inputs(match: ScopeMatch, ports: Mapping[str | Node, _Entries]) -> list[Port]:
    sources, known = dict[int, Port](), set[Port | None]([None])
    for node, entries in _mapped(match, ports):
        given = node.inputs
        for at, index in _present(node, entries, len(given), "input"):
            known.add(source := given[at])
            if index is not None and source and sources.setdefault(index, source) != source:
                pair = f"'{sources[index].name}' and '{source.name}'"
                raise RefusedError(f"its input {index} would be both {pair}")
    if gaps := [it for it in range(len(sources)) if it not in sources]:
        raise RefusedError(f"nothing is mapped to its input {gaps[0]}")
    # Counts say nothing of wiring, so a value that the maps do not expect means another structure.
    replaced = {it for it in match.nodes if it.op not in _SOURCES}
    for node in match.nodes:
        for source in node.inputs:
            if not source or source in known or source.node in replaced:
                continue
            if source.node.op != "Const":
                read = f"node '{node.name}' reads '{source.name}'"
                raise RefusedError(f"{read}, which it neither maps nor drops")
    return [sources[it] for it in range(len(sources))]
