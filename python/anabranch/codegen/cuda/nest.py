"""A loop nest with its real strides and extents, from which a schedule is chosen."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from anabranch.codegen.cuda.launch import Extent, Launch, Operand, Word
from anabranch.codegen.cuda.scalars import ITEMSIZE
from anabranch.codegen.kernel import Step

WIDEST_ACCESS = 16
_SECTOR_BYTES = 32
_MOST_LOADED_BYTES, _MOST_COST = 256, 640
"""Of all the points that a thread takes at once. More spill registers, and are slow to compile."""


class Place(NamedTuple):
    """Where an operand's element is at each point."""

    address: Word
    dtype: str
    strides: tuple[int, ...]
    alignment: int = WIDEST_ACCESS
    """Of the address's terms, or of the base."""
    private: int | None = None
    memory: int = 0
    base: str | None = None
    """A pointer in C, from which the address counts."""

    @classmethod
    def of(cls, operand: Operand, extents: Sequence[Extent]) -> Self:
        """The stride of a single iteration is dropped, so that it does not spoil the alignment."""
        address, alignment, private, memory = operand.pointer
        strides = (it * (at.most > 1) for it, at in zip(operand.strides, extents, strict=True))
        alignment = alignment if address.terms else WIDEST_ACCESS
        return cls(address, operand.dtype, tuple(strides), alignment, private, memory)

    @property
    def size(self) -> int:
        return ITEMSIZE[self.dtype]

    def access_bytes(self, lanes: int = 1, along: int | None = None, *others: int) -> int:
        """The widest aligned access to neighbours along a level, given any further strides."""
        strides = (it for level, it in enumerate(self.strides) if level != along)
        known = (WIDEST_ACCESS, self.alignment, self.address.constant, lanes * self.size)
        return math.gcd(*known, *strides, *others)


@dataclass(frozen=True)
class Nest:
    extents: Sequence[Extent]
    carried: Sequence[bool]
    places: Sequence[Place]
    steps: Sequence[Step]
    guarded: bool
    """Whether to do nothing once the plan has failed."""
    parameters: Sequence[int] = ()
    first_check: int = 0
    checks: int = 0
    cost: int = 1

    @classmethod
    def of(cls, launch: Launch, guarded: bool) -> Self:
        kernel, depth = launch.kernel, launch.kernel.depth
        places = []
        for number, shift, dtype in kernel.places:
            pointer = launch.pointers[number]
            address = pointer.address._replace(constant=pointer.address.constant + shift)
            strides = launch.words[number * depth : (number + 1) * depth]
            operand = Operand(pointer._replace(address=address), dtype, strides)
            places.append(Place.of(operand, launch.extents))
        parameters = launch.words[kernel.first_parameter :]
        checks = sum("check" in step for step in kernel.steps)
        rest = (guarded or checks > 0, parameters, launch.first_check, checks, kernel.cost)
        return cls(launch.extents, kernel.carried, places, kernel.steps, *rest)

    @property
    def levels(self) -> range:
        return range(len(self.extents))

    @property
    def is_wide(self) -> bool:
        """Whether 32 bits are too few for an offset, or for an index that a grid has overshot."""
        reach = max((high - low for low, high in map(self.reach, self.places)), default=0)
        return self.points() >= 1 << 30 or reach >= 1 << 31

    def numbers(self, *kinds: str) -> list[int]:
        return [number for number, step in enumerate(self.steps) if step["step"] in kinds]

    def places_of(self, *kinds: str) -> list[Place]:
        return [self.places[self.steps[number]["place"]] for number in self.numbers(*kinds)]

    def dtype(self, number: int) -> str:
        """Of the value that a step makes or combines."""
        step = self.steps[number]
        if "place" in step:
            return self.places[step["place"]].dtype
        return self.dtype(step["identity"]) if "identity" in step else step.get("dtype", "int64")

    def points(self, levels: Iterable[int] | None = None) -> int:
        return math.prod(
            self.extents[it].most for it in (self.levels if levels is None else levels)
        )

    def reach(self, place: Place, levels: Iterable[int] | None = None) -> tuple[int, int]:
        """The bytes that the levels cover, counted from the place's address."""
        levels = self.levels if levels is None else levels
        spans = [place.strides[it] * max(self.extents[it].most - 1, 0) for it in levels]
        return sum(it for it in spans if it < 0), sum(it for it in spans if it > 0) + place.size

    def ordered(self, carried: bool | None = None) -> list[int]:
        """Levels, ending with the one along which neighbouring threads touch the fewest sectors."""
        streamed = self.places_of("load", "store", "gather", "scatter")

        def spread(level: int) -> tuple[bool, int, int]:
            strides = [abs(place.strides[level]) for place in streamed]
            sectors = sum(min(stride, _SECTOR_BYTES) for stride in strides)
            return self.extents[level].most == 1, sectors, sum(strides)

        chosen = [it for it in self.levels if carried in (None, self.carried[it])]
        return sorted(chosen, key=spread, reverse=True)

    def lanes(self, level: int) -> int:
        """How many neighbours along the level fill the widest access. Alignment plays no part."""
        dense = [it.size for it in self.places_of("load", "store") if it.strides[level] == it.size]
        return min(WIDEST_ACCESS // max(dense, default=WIDEST_ACCESS), self._points_at_once)

    def packs(self, lanes: int) -> int:
        """Enough to keep memory busy, which a heavy body does by itself."""
        return min(self._points_at_once // lanes, 4)

    @property
    def _points_at_once(self) -> int:
        loaded = sum(place.size for place in self.places_of("load") if any(place.strides))
        fitting = min(_MOST_LOADED_BYTES // max(loaded, 1), _MOST_COST // max(self.cost, 1))
        return 1 << (max(fitting, 1).bit_length() - 1)
