from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias, final

from typing_extensions import disjoint_base

from . import algorithms, checker, contraction, model, ops, packing, partition, recorder

__all__ = [
    "BoundPlan",
    "Dispatcher",
    "Graph",
    "Plan",
    "PlanError",
    "Program",
    "__version__",
    "algorithms",
    "checker",
    "contraction",
    "model",
    "ops",
    "packing",
    "partition",
    "recorder",
]
__version__: str

_Literal: TypeAlias = tuple[str, bytes]
_View: TypeAlias = tuple[int, str, int, Sequence[tuple[int, int]], Sequence[int], Sequence[int]]
_Step: TypeAlias = tuple[str, int, Sequence[int], object]

class PlanError(Exception): ...

@final
class Graph:
    def __new__(cls, ops: ops.OpTable) -> Self: ...
    def add_buffer(self, bytes: int) -> int: ...
    def set_buffer(self, buffer: int, storage: str, bytes: int, alignment: int) -> None: ...
    def add_symbol(self, low: int, high: int) -> int: ...
    def add_node(
        self,
        kind: str,
        op: str | None,
        attribute: int,
        inputs: Sequence[_View | _Literal],
        outputs: Sequence[_View | _Literal],
        origin: int,
    ) -> None: ...
    def open_region(self) -> None: ...
    def reopen_region(self, handle: int) -> None: ...
    def close_region(self) -> int: ...
    def add_if(
        self, predicate: _View, if_true: int, if_false: int, group: int, origin: int
    ) -> None: ...
    def add_while(self, predicate: _View, condition: int, body: int, origin: int) -> None: ...
    def add_for(
        self, symbol: int, trips: tuple[int, Sequence[tuple[int, int]]], body: int, origin: int
    ) -> None: ...
    def label_origin(self, origin: int, label: str) -> None: ...
    def describe_call(self, origin: int, cost: int, pure: bool) -> None: ...
    def relocate(self, homes: dict[int, tuple[int, int]]) -> None: ...
    def plan(
        self,
        engine: int,
        options: tuple[int | None, int | None, int | None, bool],
        evaluate: Callable[[str, list[_Literal], str], bytes],
    ) -> Plan: ...

@final
class Plan:
    @property
    def launches(self) -> int: ...
    @property
    def partitions(self) -> int: ...
    @property
    def arena_bytes(self) -> int: ...
    @property
    def lower_bound_bytes(self) -> int: ...
    @property
    def streams(self) -> int: ...
    @property
    def events(self) -> int: ...
    def listing(self) -> str: ...
    def last_uses(self) -> tuple[list[tuple[int, int]], list[int]]: ...
    def kernels(self) -> list[str]: ...
    def host_nodes(self) -> list[tuple[str, str | None, int, list[_Literal | None], int, str]]: ...

@final
class BoundPlan:
    def __new__(
        cls,
        plan: Plan,
        code: Sequence[int],
        threads: int | None,
        externals: Sequence[tuple[tuple[str, int, int], object]],
        hosts: Sequence[tuple[Sequence[int], int, int, Sequence[int]]],
        fail: int,
    ) -> Self: ...

@final
class Program:
    def __new__(
        cls,
        constants: Sequence[object],
        slots: int,
        scripts: Sequence[Sequence[_Step]],
        spans: Sequence[object],
        plan: BoundPlan | None,
        result: int,
        notes: object,
    ) -> Self: ...
    @property
    def notes(self) -> Any: ...
    def misfit(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> int | None: ...

@disjoint_base
class Dispatcher:
    def __new__(cls, *_args: Any, **_kwargs: Any) -> Self: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    @property
    def _programs(self) -> list[Program]: ...
    @property
    def _hits(self) -> int: ...
    @_hits.setter
    def _hits(self, hits: int) -> None: ...
    def _free_arenas(self) -> None: ...
