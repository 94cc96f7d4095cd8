from collections.abc import Sequence
from typing import Self, TypeAlias, final

__all__ = ["OpTable"]

_Signature: TypeAlias = tuple[Sequence[str], str, bool]

@final
class OpTable:
    def __new__(
        cls, declarations: Sequence[tuple[str, int, bool, Sequence[_Signature]]]
    ) -> Self: ...
