"""The loop-level IR as the planner hands it over. `rust/core/src/kernel.rs` documents it."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

Step = dict[str, Any]


class Place(NamedTuple):
    pointer: int
    shift: int
    dtype: str


@dataclass(frozen=True)
class Kernel:
    carried: list[bool]
    vector: int | None
    long: bool
    strides: list[list[int | None]]
    places: list[Place]
    cost: int
    steps: list[Step]

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls.of(json.loads(text))

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Self:
        fields = fields | {"places": [Place(**place) for place in fields["places"]]}
        return cls(**fields)

    @property
    def depth(self) -> int:
        return len(self.carried)

    @property
    def first_accumulating(self) -> int:
        """The loops from this one inwards are all carried, and keep totals in registers."""
        return max((level + 1 for level, it in enumerate(self.carried) if not it), default=0)

    @property
    def first_parameter(self) -> int:
        return len(self.strides) * self.depth

    def dtypes(self) -> set[str]:
        of_steps = {step["dtype"] for step in self.steps if "dtype" in step}
        return of_steps | {place.dtype for place in self.places}
