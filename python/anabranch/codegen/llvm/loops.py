"""Renders a kernel's loop nest. The vector loop runs in tiers, from several vectors down to one
lane, so no lane is ever masked and no byte outside an operand is touched.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from anabranch.codegen.kernel import Kernel
from anabranch.codegen.llvm.body import Arguments, Body, Point
from anabranch.codegen.llvm.builder import Builder
from anabranch.codegen.llvm.totals import Totals
from anabranch.codegen.llvm.values import ITEMSIZE, part_dtypes
from anabranch.codegen.native import target

_VECTORS_BY_COST = ((16, 4), (400, 2))
"""Vectors per iteration of a long loop, for bodies up to each cost. Independent vectors hide the
latency of accumulators and polynomials; in a larger body they only run out of registers."""
_MOST_LANES = 64
_BLOCK = 128
"""Iterations that a long sum adds up apart from the rest."""


TABLES = ", ".join(f"ptr noalias %{it}" for it in ("pointers", "extents", "words", "culprit"))


def render(description: str, symbol: str) -> str:
    b, kernel = Builder(target().features), Kernel.parse(description)
    arguments = Arguments(
        [b.entry("ptr", "%pointers", pointer) for pointer in range(len(kernel.strides))],
        [b.entry("i64", "%extents", level) for level in range(kernel.depth)],
        "%words",
        lambda check: b.do(f"ret i64 {check + 1}"),
    )
    render_inline(b, kernel, arguments)
    b.do("ret i64 0")
    return b.module(f"i64 @{symbol}({TABLES}) nounwind")


def render_inline(b: Builder, kernel: Kernel, arguments: Arguments) -> None:
    _Loops(b, kernel, arguments).render(Point(arguments.pointers, 1, [], {}))


def _tiers(kernel: Kernel) -> list[int]:
    """The lane counts that the vector loop goes through."""
    if kernel.vector is None:
        return [1]
    widest = max(ITEMSIZE[part_dtypes(dtype)[0]] for dtype in kernel.dtypes())
    lanes = target().vector_bytes // widest
    vectors = next((count for cost, count in _VECTORS_BY_COST if kernel.cost <= cost), 1)
    strided = any(
        kernel.strides[place.pointer][kernel.vector] not in (0, ITEMSIZE[place.dtype])
        for place in kernel.places
    )
    if not kernel.long or vectors == 1 or strided:
        return [lanes, 1]
    return sorted({min(lanes * vectors, _MOST_LANES), lanes, 1}, reverse=True)


class _Loops:
    def __init__(self, b: Builder, kernel: Kernel, arguments: Arguments) -> None:
        self.b, self.kernel = b, kernel
        self.body = Body(b, kernel, arguments)
        self.tiers = _tiers(kernel)
        self.extents = arguments.extents

    def render(self, start: Point) -> None:
        self._level(0, start, None)

    def _level(self, level: int, point: Point, totals: Totals | None) -> None:
        """Render the loops from `level` inwards."""
        kernel = self.kernel
        if level == kernel.first_accumulating and totals is None:
            across_lanes = kernel.vector is not None and kernel.vector >= level
            totals = Totals(
                self.body,
                self.tiers if across_lanes else [point.lanes],
                across_lanes and kernel.long,
            )
            self._level(level, point, totals)
            totals.finish(point)
        elif level == kernel.depth:
            assert totals is not None
            self.body.render(point, totals.accumulate)
        elif level == kernel.vector:
            start, invariants = "0", self.body.load_invariants(point, level)
            for lanes in self.tiers:
                stop = self.b.emit(f"and i64 {self.extents[level]}, {-lanes}")
                with self._vector_loop(start, stop, lanes, totals) as counter:
                    inner = self._advance(point, level, counter)
                    self._level(
                        level + 1, inner._replace(lanes=lanes, invariants=invariants), totals
                    )
                start = stop
        else:
            with self.b.loop("0", self.extents[level]) as counter:
                self._level(level + 1, self._advance(point, level, counter), totals)

    @contextmanager
    def _vector_loop(
        self, start: str, stop: str, lanes: int, totals: Totals | None
    ) -> Iterator[str]:
        b = self.b
        if totals is None or not totals.sums_in_blocks(lanes):
            with b.loop(start, stop, lanes) as counter:
                yield counter
            return
        with b.loop(start, stop, lanes * _BLOCK) as first:
            end = b.emit(f"add i64 {first}, {lanes * _BLOCK}")
            with b.loop(first, b.extreme("smin", end, stop), lanes) as counter:
                yield counter
            totals.end_block()

    def _advance(self, point: Point, level: int, counter: str) -> Point:
        pointers = []
        for number, pointer in enumerate(point.pointers):
            if (stride := self.body.strides[number][level]) != 0:
                distance = self.b.emit(f"mul nsw i64 {counter}, {stride}")
                pointer = self.b.emit(f"getelementptr i8, ptr {pointer}, i64 {distance}")
            pointers.append(pointer)
        carried = [*point.carried, counter] if self.kernel.carried[level] else point.carried
        return point._replace(pointers=pointers, carried=carried)
