from collections.abc import Sequence
from typing import Any, Self, TypeAlias, final

from anabranch._native.model import Model
from anabranch._native.ops import OpTable

__all__ = ["ScopeTree", "Wiring", "fuse"]

_Port: TypeAlias = tuple[int, int | None]
_Term: TypeAlias = tuple[str, Sequence[str], Sequence[int], float | None]
_Replacement: TypeAlias = tuple[
    str, Sequence[int], Model, Sequence[_Port], Sequence[tuple[_Port, int]]
]

@final
class ScopeTree:
    def __new__(cls, model: Model, graph: int) -> Self: ...
    def path(self, scope: int) -> str: ...
    def last_name(self, scope: int) -> str: ...
    def parent(self, scope: int) -> int | None: ...
    def children(self, scope: int) -> list[int]: ...
    def nodes(self, scope: int, recursive: bool) -> list[int]: ...
    def counts(self, scope: int) -> list[tuple[str, int]]: ...
    def matches(
        self, model: Model, top: int, alternatives: Sequence[Sequence[Sequence[tuple[Any, ...]]]]
    ) -> tuple[list[int], list[tuple[int, str]]]: ...

@final
class Wiring:
    def __new__(cls, terms: Sequence[_Term]) -> Self: ...
    def find(
        self, model: Model, graph: int, table: OpTable
    ) -> list[tuple[list[int], list[tuple[str, _Port]], bool]]: ...

def fuse(
    model: Model, replacements: Sequence[_Replacement], table: OpTable
) -> list[str | None]: ...
