"""Renders the steps of a kernel at the points that one thread takes in one go.

A thread takes several packs, each of some neighbouring lanes. It issues all its loads before it
uses any, so that their latencies overlap. A lane beyond the end computes on zeros, which keeps the
warp together, and `live` keeps it from touching memory. So it does for a lane that fails a check.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from anabranch.codegen.cuda import scalars
from anabranch.codegen.cuda.nest import Nest, Place
from anabranch.codegen.cuda.scalars import c_type
from anabranch.codegen.cuda.source import Source, Space
from anabranch.codegen.kernel import Step

Locate = Callable[[], tuple[dict[int, str], str]]
"""Gives the coordinates of the first lane of `pack`, and whether that lies within the nest."""
Carry = Callable[["Body", int], str | None]
"""Renders the reduction, scan or scatter with the given number, and gives its value if any."""


def combiner(op: str, dtype: str) -> str:
    name = c_type(dtype)
    result = scalars.apply(op, ("x", "y"), (dtype, dtype), dtype)
    return f"[]({name} x, {name} y) {{ return {result}; }}"


def constant(step: Step) -> str:
    return scalars.literal(step["dtype"], bytes(step["bytes"]))


class Body:
    def __init__(
        self, source: Source, nest: Nest, packs: int, lanes: int = 1, along: int | None = None
    ) -> None:
        """`along` is the level of the lanes."""
        self.source, self.nest, self._packs, self._lanes = source, nest, packs, lanes
        self._along = along if lanes > 1 else None
        self._pointers: dict[int, str] = {}
        self._values: dict[int, str] = {}
        self._first: dict[int, str] = {}
        self._is_ragged = False
        if self._along is not None:
            extent = nest.extents[self._along]
            self._is_ragged = extent.value is not None or extent.most % lanes != 0

    def render(
        self,
        locate: Locate,
        carry: Carry | None = None,
        *,
        staged: Mapping[int, str] = {},
        checked: bool = True,
    ) -> None:
        """`staged` has the values of some loads. Unless `checked`, the indices are known good."""
        source, nest = self.source, self.nest
        loads = [number for number in nest.numbers("load") if number not in staged]
        self._values = dict(staged)
        with source.block(""):
            source.line(f"Index first[{self._packs}][{max(len(nest.levels), 1)}];")
            source.line(f"int lanes[{self._packs}];")
            for number in loads:
                width = self._lanes if self._varies(self._place(number)) else 1
                dtype = c_type(nest.dtype(number))
                source.line(f"{dtype} loaded{number}[{self._packs}][{width}] = {{}};")
                self._values[number] = f"loaded{number}[pack][{'lane' if width > 1 else 0}]"
            with source.unrolled("pack", self._packs):
                self._locate(locate)
                self._transfer("load", loads, "loaded{}[pack]")
            with source.unrolled("pack", self._packs):
                self._compute(carry, checked)

    def value(self, number: int) -> str:
        return self._values[number]

    def coordinates(self) -> dict[int, str]:
        """Of the current lane."""
        return {
            level: f"({it} + lane)" if level == self._along else it
            for level, it in self._first.items()
        }

    def address(self, place: int, coordinates: dict[int, str] | None = None) -> str:
        if place not in self._pointers:
            self._pointers[place] = self.source.pointer(self.nest.places[place])
        at = self.coordinates() if coordinates is None else coordinates
        return f"{self._pointers[place]} + {self.source.offset(self.nest.places[place], at)}"

    def subscripted(self, step: Step) -> tuple[str, int]:
        """The bytes that a gather's or scatter's indices add, and the width of an access."""
        strides = [self.nest.parameters[word] for _, word in step["subscripts"]]
        terms = [
            f"{self.value(index)} * {self._parameter(word)}" for index, word in step["subscripts"]
        ]
        return " + ".join(terms), self.nest.places[step["place"]].access_bytes(1, None, *strides)

    def _place(self, number: int) -> Place:
        return self.nest.places[self.nest.steps[number]["place"]]

    def _varies(self, place: Place) -> bool:
        return self._along is not None and place.strides[self._along] != 0

    def _parameter(self, word: int) -> str:
        return self.source.word(self.nest.parameters[word], ("parameter", word))

    def _locate(self, locate: Locate) -> None:
        source = self.source
        coordinates, inside = locate()
        for level, coordinate in coordinates.items():
            self._first[level] = f"first[pack][{level}]"
            source.line(f"{self._first[level]} = {coordinate};")
        count = str(self._lanes)
        if self._is_ragged and self._along is not None:
            left = f"{source.extent(self.nest.extents[self._along])} - {coordinates[self._along]}"
            count = f"least<Index>({left}, {count})"
        source.line(f"lanes[pack] = {inside} ? {count} : 0;")

    def _transfer(self, verb: str, numbers: list[int], array: str) -> None:
        """Loads or stores each step's array: as a whole if it can be, otherwise lane by lane."""
        if not numbers:
            return
        source, steps = self.source, self.nest.steps

        def lane_by_lane(number: int) -> None:
            place = self._place(number)
            element = f"{array.format(number)}[{'lane' if self._varies(place) else 0}]"
            at = self.address(steps[number]["place"])
            source.line(f"{verb}<{place.access_bytes()}>({element}, {at});")

        with source.block(f"if (lanes[pack] == {self._lanes})"):
            for number in numbers:
                place = self._place(number)
                if self._along is not None and place.strides[self._along] == place.size:
                    width = place.access_bytes(self._lanes, self._along)
                    at = self.address(steps[number]["place"], self._first)
                    source.line(f"{verb}<{width}>({array.format(number)}, {at});")
                else:
                    with source.unrolled("lane", self._lanes if self._varies(place) else 1):
                        lane_by_lane(number)
        if self._is_ragged or (verb == "store" and self._lanes > 1 and self.nest.checks):
            with self._leading_lanes():
                for number in numbers:
                    lane_by_lane(number)

    @contextmanager
    def _leading_lanes(self) -> Iterator[None]:
        source = self.source
        with (
            source.block("else"),
            source.unrolled("lane", self._lanes - 1),
            source.block("if (lane < lanes[pack])"),
        ):
            yield

    def _compute(self, carry: Carry | None, checked: bool) -> None:
        source, nest = self.source, self.nest
        stores = nest.numbers("store")
        for number in stores:
            source.line(f"{c_type(nest.dtype(number))} stored{number}[{self._lanes}];")
        with source.unrolled("lane", self._lanes):
            source.line("bool live = lane < lanes[pack];")
            for number, step in enumerate(nest.steps):
                if step["step"] == "store":
                    source.line(f"stored{number}[lane] = {self.value(step['value'])};")
                elif step["step"] in ("reduce", "scan", "scatter"):
                    assert carry is not None
                    self._define(number, carry(self, number))
                elif step["step"] != "load":
                    self._define(number, self._step(step, checked))
        self._transfer("store", stores, "stored{}")

    def _define(self, number: int, value: str | None) -> None:
        if value is not None:
            self._values[number] = self.source.let("v", value, c_type(self.nest.dtype(number)))

    def _step(self, step: Step, checked: bool) -> str | None:
        source, nest = self.source, self.nest
        match step["step"]:
            case "count":
                place = nest.places[step["place"]]
                start = source.hoist("counter", source.value(place.address), "int64")
                return f"({start} + {source.offset(place, self.coordinates())}) >> 3"
            case "parameter":
                count = -(-scalars.ITEMSIZE[step["dtype"]] // 8)
                words = ", ".join(self._parameter(step["word"] + it) for it in range(count))
                return f"from_words<{c_type(step['dtype'])}>({words})"
            case "constant":
                return constant(step)
            case "apply":
                arguments = step["arguments"]
                last = nest.steps[arguments[-1]]
                known = bytes(last["bytes"]) if last["step"] == "constant" else None
                names, dtypes = [*map(self.value, arguments)], [*map(nest.dtype, arguments)]
                return scalars.apply(step["op"], names, dtypes, step["dtype"], known)
            case "bound":
                index, extent = self.value(step["index"]), self._parameter(step["extent"])
                wrapped = source.let(
                    "wrapped", f"{index} < 0 ? {index} + {extent} : {index}", "int64"
                )
                if checked:
                    self._fail_if(f"uint64({wrapped}) >= uint64({extent})", step["check"], index)
                return wrapped
            case "check":
                self._fail_if(f"!{self.value(step['condition'])}", step["check"], "0")
                return None
            case _:
                name, (moved, width) = source.fresh("gathered"), self.subscripted(step)
                source.line(f"{c_type(nest.places[step['place']].dtype)} {name} = {{}};")
                at = f"{self.address(step['place'])} + {moved}"
                source.line(f"if (live) load<{width}>({name}, {at});")
                return name

    def _fail_if(self, condition: str, check: int, culprit: str) -> None:
        source, nest, coordinates = self.source, self.nest, self.coordinates()
        with source.block(f"if (live && {condition})"):
            point = Space(source, nest, sorted(coordinates)).flat(coordinates)
            number = f"{source.word(nest.first_check, 'check')} + {check}"
            source.line(
                f"fail(table, uint64({point}) * {nest.checks} + {check}, {number}, {culprit});"
            )
            source.line("live = false;")
            source.line("lanes[pack] = lane;")
