from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias, final

from typing_extensions import disjoint_base

__all__ = ["MOST_BYTES", "Analysis", "Recording", "Span"]

MOST_BYTES: int

_PlanFields: TypeAlias = tuple[
    list[int],
    list[list[int]],
    list[tuple[int, int]],
    list[int],
    list[tuple[int | None, int, int]],
    list[int | None],
]

@disjoint_base
class Span:
    def __new__(
        cls, block: tuple[int, int, int, int | None, bool], start: int, length: int
    ) -> Self: ...

@final
class Recording:
    def __new__(cls, recorder: int) -> Self: ...
    def __len__(self) -> int: ...
    def add(
        self,
        function: object,
        reads: object,
        writes: object,
        name: object,
        cost: object,
        stream: object,
    ) -> int: ...
    def op(
        self, number: int
    ) -> tuple[Callable[..., object], str | None, tuple[Any, ...], tuple[Any, ...]]: ...
    def calls(
        self, numbers: Sequence[int], view: Callable[[Any], Any]
    ) -> list[tuple[int, Callable[..., object], tuple[Any, ...]]]: ...
    def find(self, buffer: object) -> int | None: ...
    def regions(self) -> list[tuple[Any, int]]: ...
    def blocks(self) -> list[Any]: ...
    def analyse(self) -> Analysis: ...

@final
class Analysis:
    def __len__(self) -> int: ...
    def edges(self) -> list[tuple[int, int, int | None, str]]: ...
    def successors(self, op: int) -> list[int]: ...
    def predecessor_counts(self) -> list[int]: ...
    def kinds(self) -> list[str]: ...
    def has_written(self, block: Span) -> bool: ...
    def leaves(self) -> list[int]: ...
    def plan(
        self, serial: bool, streams: int | None, memory: int | None, check: bool
    ) -> tuple[_PlanFields, None] | tuple[None, tuple[int, list[int]]]: ...
