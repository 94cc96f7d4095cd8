from collections.abc import Sequence
from typing import Self, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from anabranch._native.model import Model
from anabranch._native.ops import OpTable

__all__ = ["Split", "Survey", "cut", "split", "work"]

_Edge: TypeAlias = tuple[int, int]
_Numbers: TypeAlias = NDArray[np.int64]
_Pair: TypeAlias = tuple[tuple[int, int | None], int, bool, int | None, int | None]

@final
class Survey:
    def __new__(cls, model: Model, graph: int, regions: dict[int, int], table: OpTable) -> Self: ...
    @property
    def data(self) -> list[int]: ...
    @property
    def working(self) -> list[int]: ...
    @property
    def snapshots(self) -> list[int]: ...
    def place(
        self, costs: NDArray[np.float64], units: _Numbers, rates: Sequence[float], host: int
    ) -> list[int]: ...
    def cut(
        self, kinds: Sequence[int], rules: Sequence[tuple[int | None, bool]], groups: _Numbers
    ) -> tuple[list[int], list[tuple[int, int | None]]]: ...
    def detours(self, numbers: Sequence[int], pairs: Sequence[_Edge]) -> list[list[_Edge]]: ...

@final
class Split:
    def pairs(self, model: Model) -> list[_Pair]: ...
    def merge(
        self, target: Model, source: Model, parts: Sequence[tuple[Model, dict[str, str]]]
    ) -> None: ...

def split(
    model: Model, graph: int, members: Sequence[Sequence[int]], table: OpTable
) -> tuple[Split, list[Model]]: ...
def work(model: Model, node: int, table: OpTable) -> float: ...
def cut(
    edges: NDArray[np.uint32],
    kinds: _Numbers,
    groups: _Numbers,
    sizes: tuple[int, int | None],
    connected: bool,
) -> _Numbers: ...
