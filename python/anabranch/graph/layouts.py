"""What layout inference found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from anabranch.graph.node import Node, Port


@dataclass(frozen=True, kw_only=True)
class LayoutConflict:
    """A port that is given one layout and wants another."""

    __module__ = "anabranch.types"

    node: Node
    side: Literal["input", "output"]
    port: int
    given: str
    wanted: str

    def __str__(self) -> str:
        where = f"{self.side} {self.port} of node '{self.node.name}'"
        return f"{where} is given {self.given}, but wants {self.wanted}"


@dataclass(frozen=True, match_args=False)
class Layouts:
    """`layouts[port]` is the layout of an output, or None. Later edits do not change it."""

    __module__ = "anabranch.types"

    conflicts: tuple[LayoutConflict, ...]
    _found: Mapping[Node, tuple[list[str | None], list[str | None]]] = field(repr=False)

    def __getitem__(self, port: Port) -> str | None:
        outputs = self._found.get(port.node, ([], []))[1]
        return outputs[port.index] if port.index < len(outputs) else None

    def inputs(self, node: Node) -> tuple[str | None, ...]:
        """The layouts in which the node takes its inputs."""
        return tuple(self._found[node][0] if node in self._found else [None] * len(node.inputs))
