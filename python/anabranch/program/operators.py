"""What a program needs of ONNX's operators, whose shapes may depend on their inputs' contents."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from anabranch.graph import Node

if TYPE_CHECKING:
    from anabranch.program.steps import Block
    from anabranch.program.tracing import Tracing

RunBlock = Callable[["Block", Sequence[Any]], list[Any]]

MOST_FOLDED_ELEMENTS = 2**14
"""What is folded for one shape is kept with its plan, so larger work is left to the kernels."""


class Cut(BaseException):
    """One plan cannot hold a step together with those before it, or cannot hold it at all.

    No `except Exception` must see it, or a branch would take it for an error to raise at run time.
    """

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.location: str | None = None
        """That of the innermost step."""
        self.step: object = None
        """The outermost one."""


class Padded(NamedTuple):
    """A result whose extent along one axis depends on data: only the first `length` count."""

    array: Any
    length: Any
    axis: int

    def cut(self) -> Any:
        """The result itself, once the fields are real."""
        return self.array[(*[slice(None)] * self.axis, slice(int(self.length)))]


class Operator(ABC):
    """The meaning of one node. An omitted input is None."""

    blocks: "Sequence[Block]" = ()
    is_fallback = True
    """Whether running it outside a plan does any of the work there."""

    @abstractmethod
    def record(self, tracing: "Tracing", inputs: list[Any]) -> Sequence[Any]:
        """Its results under the tracer. Inputs and results whose contents are known are real."""

    @abstractmethod
    def run(self, block: RunBlock, inputs: list[Any]) -> Sequence[Any]:
        """Its results outside a plan."""

    def check(self, block: RunBlock, inputs: list[Any]) -> Sequence[Any]:
        """The results with which those of a plan are compared."""
        return self.run(block, inputs)

    def fold(self, inputs: list[Any]) -> Sequence[Any] | None:
        """Its results for constant inputs, if they may be worked out once and for all."""
        return None


class OperatorSet(Protocol):
    """Says what the nodes mean whose ops `is_standard` accepts."""

    def operator(
        self, node: Node, given: Mapping[str, Any], blocks: "Mapping[str, Block]"
    ) -> Operator | None:
        """None if there is no such op."""

    def feed_converter(self, node: Node) -> Callable[[Any], Any]:
        """For an input that is not a numeric array."""


LoadOperators = Callable[[], OperatorSet]
"""It is called only for graphs that use ONNX, so that no others need its package."""
