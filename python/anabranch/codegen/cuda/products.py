"""Matrix products and convolutions of any strides and dtype, as one kind of contraction.

Its levels fall into four groups: the batch, the rows, the columns and the terms of each sum. Since
a group may hold several levels, a convolution needs no copy of its windows. A result large in both
directions is computed in tiles. Any other product is an ordinary reduction.
"""

from collections.abc import Sequence
from typing import NamedTuple

from anabranch.codegen.cuda import scalars
from anabranch.codegen.cuda.launch import Call, Extent, Operand, Work
from anabranch.codegen.cuda.nest import Nest, Place
from anabranch.codegen.cuda.reductions import render_reduction
from anabranch.codegen.cuda.scalars import ITEMSIZE, c_type
from anabranch.codegen.cuda.source import PROCESSORS, THREADS, Source, Space
from anabranch.codegen.kernel import Step

_SIDE = 16
"""Of a block, in threads."""
_NARROWEST = 8
_FEWEST_RESULTS = 1 << 14
"""Fewer make too few tiles to fill the device, where a reduction also divides up the terms."""


class _Side(NamedTuple):
    """One factor, and the levels that only it and the result have."""

    place: Place
    levels: list[int]


def matmul(a: Operand, b: Operand, c: Operand, extents: Sequence[Extent], *, guarded: bool) -> Work:
    """`c = a @ b`, over the extents (batch..., m, n, k)."""
    *batch, m, n, k = range(len(extents))
    levels = ([*batch, m, k], [*batch, k, n], [*batch, m, n])
    return _contract((a, b, c), levels, extents, guarded)


def convolution(
    windows: Operand, weights: Operand, result: Operand, extents: Sequence[Extent], *, guarded: bool
) -> Work:
    """As `Op::Convolution`, over the extents (batch, group, filter, channel, *kernel, *out)."""
    batch, group, filters, channel, *spatial = range(len(extents))
    kernel, out = spatial[: len(spatial) // 2], spatial[len(spatial) // 2 :]
    levels = (
        [batch, group, channel, *spatial],
        [group, filters, channel, *kernel],
        [batch, group, filters, *out],
    )
    return _contract((windows, weights, result), levels, extents, guarded)


def _contract(
    operands: Sequence[Operand], axes: Sequence[list[int]], extents: Sequence[Extent], guarded: bool
) -> Work:
    """`axes` has the level of each axis of the two factors and of the result."""
    levels, places = range(len(extents)), []
    for operand, own in zip(operands, axes, strict=True):
        by_level = dict(zip(own, operand.strides, strict=True))
        strides = [by_level.get(level, 0) for level in levels]
        places.append(Place.of(operand._replace(strides=strides), extents))
    carried = [level not in axes[2] for level in levels]
    nest = Nest(extents, carried, places, _steps(places[2].dtype), guarded)
    kept = sorted(axes[2], key=lambda level: -abs(places[2].strides[level]))
    rows, columns = (
        _Side(places[side], [level for level in kept if level not in axes[1 - side]])
        for side in (0, 1)
    )
    narrowest = min(nest.points(rows.levels), nest.points(columns.levels))
    if narrowest < _NARROWEST or nest.points(kept) < _FEWEST_RESULTS:
        return render_reduction(nest)
    if [level for level in kept if extents[level].most > 1][-1] in rows.levels:
        rows, columns = columns, rows
    batch = [level for level in kept if level not in rows.levels + columns.levels]
    return Work([_Tiles(nest, batch, rows, columns).render()])


def _working(dtype: str) -> str:
    return "float32" if dtype.endswith("float16") else dtype


def _steps(dtype: str) -> list[Step]:
    working = _working(dtype)
    return [
        {"step": "load", "place": 0},
        {"step": "load", "place": 1},
        {"step": "apply", "op": "cast", "arguments": [0], "dtype": working},
        {"step": "apply", "op": "cast", "arguments": [1], "dtype": working},
        {"step": "apply", "op": "multiply", "arguments": [2, 3], "dtype": working},
        {"step": "constant", "dtype": working, "bytes": [0] * ITEMSIZE[working]},
        {"step": "reduce", "op": "add", "value": 4, "identity": 5, "place": 2},
    ]


class _Tiles:
    """A block computes a square of the result, and each thread a smaller one in registers.

    The factors pass through shared memory a few terms at a time. The next terms are fetched into
    registers while the present ones are multiplied.
    """

    def __init__(self, nest: Nest, batch: list[int], rows: _Side, columns: _Side) -> None:
        self._nest, self._sides, self._source = nest, (rows, columns), Source("product", [nest])
        self._dtype = _working(nest.places[2].dtype)
        self._batch = Space(self._source, nest, batch)
        self._spaces = [Space(self._source, nest, side.levels) for side in self._sides]
        self._terms = Space(self._source, nest, [it for it in nest.levels if nest.carried[it]])
        # The largest square that the registers hold, and that leaves a tile for each processor.
        self._square = 32 // max(ITEMSIZE[self._dtype], 4)
        while self._square > 2 and self._count() < PROCESSORS:
            self._square //= 2
        self._depth = 8 if self._square == 8 else 16

    def _count(self) -> int:
        rows, columns = (-(-space.most // (_SIDE * self._square)) for space in self._spaces)
        return self._batch.most * rows * columns

    def render(self) -> Call:
        source, square, name = self._source, self._square, c_type(self._dtype)
        width, terms = _SIDE * square, self._terms.size
        down, across = (f"(({it.size} + {width - 1}) / {width})" for it in self._spaces)
        shape = (self._depth, width + 4)
        tiles = [source.shared(f"__align__(16) {name}", *shape, role=side) for side in (0, 1)]
        share = width * self._depth // THREADS
        count = f"{self._batch.size} * {down} * {across}"
        source.line(f"const int thread = threadIdx.y * {_SIDE} + threadIdx.x;")
        with source.block(source.loop("tile", "blockIdx.x", count, "gridDim.x")):
            batch = self._batch.coordinates(source.let("batch", f"tile / {across} / {down}"))
            corner = f"tile / {across} % {down} * {width}, tile % {across} * {width}"
            source.line(f"const Index corner[2] = {{{corner}}};")
            source.line(f"{name} totals[{square}][{square}] = {{}};")
            source.line(f"{c_type(self._nest.places[2].dtype)} fetched[2][{share}];")
            with source.block(f"if ({terms} > 0)"):
                self._fetch(batch, "0", share)
            with source.block(source.loop("start", "0", terms, str(self._depth))):
                with source.unrolled("pack", share):
                    for side, tile in enumerate(tiles):
                        value = scalars.cast(
                            f"fetched[{side}][pack]", self._nest.places[2].dtype, self._dtype
                        )
                        source.line("{}[{}][{}] = {};".format(tile, *self._spot(side), value))
                source.line("__syncthreads();")
                with source.block(f"if (start + {self._depth} < {terms})"):
                    self._fetch(batch, f"start + {self._depth}", share)
                self._multiply(tiles)
                source.line("__syncthreads();")
            self._store(batch)
        return source.finish(self._count(), (_SIDE, _SIDE))

    def _spot(self, side: int) -> tuple[str, str]:
        """The term and the position that a thread fetches. Neighbours fetch neighbours."""
        place, own = self._sides[side]
        by_term, by_position = (
            min(
                (abs(place.strides[it]) for it in levels if self._nest.extents[it].most > 1),
                default=0,
            )
            for levels in (self._terms.levels, own)
        )
        inner = self._depth if by_term < by_position else _SIDE * self._square
        spot = f"thread / {inner} + pack * {THREADS // inner}", f"thread % {inner}"
        return (spot[1], spot[0]) if by_term < by_position else spot

    def _fetch(self, batch: dict[int, str], start: str, share: int) -> None:
        source = self._source
        with source.unrolled("pack", share):
            for side, space in enumerate(self._spaces):
                (term, position), place = self._spot(side), self._sides[side].place
                term = source.let("term", f"{start} + {term}")
                position = source.let("position", f"corner[{side}] + {position}")
                at = batch | space.coordinates(position) | self._terms.coordinates(term)
                source.line(f"fetched[{side}][pack] = {{}};")
                with source.block(f"if ({term} < {self._terms.size} && {position} < {space.size})"):
                    address = f"{source.pointer(place)} + {source.offset(place, at)}"
                    source.line(f"load<{place.access_bytes()}>(fetched[{side}][pack], {address});")

    def _position(self, counter: str, axis: str) -> str:
        """A thread's rows and columns come in runs, each of which is one read of shared memory."""
        run = min(self._square, max(16 // ITEMSIZE[self._dtype], 1))
        return f"{counter} / {run} * {run * _SIDE} + threadIdx.{axis} * {run} + {counter} % {run}"

    def _multiply(self, tiles: list[str]) -> None:
        source, dtype = self._source, self._dtype
        with (
            source.unrolled("term", self._depth),
            source.unrolled("row", self._square),
            source.unrolled("column", self._square),
        ):
            x = source.let("x", f"{tiles[0]}[term][{self._position('row', 'y')}]", c_type(dtype))
            y = source.let("y", f"{tiles[1]}[term][{self._position('column', 'x')}]", c_type(dtype))
            total = "totals[row][column]"
            if dtype.startswith("float"):
                source.line(f"{total} = fma({x}, {y}, {total});")
            else:
                product = scalars.apply("multiply", (x, y), (dtype, dtype), dtype)
                term = source.let("product", product, c_type(dtype))
                source.line(
                    f"{total} = {scalars.apply('add', (total, term), (dtype, dtype), dtype)};"
                )

    def _store(self, batch: dict[int, str]) -> None:
        source, place, (rows, columns) = self._source, self._nest.places[2], self._spaces
        with source.unrolled("row", self._square), source.unrolled("column", self._square):
            row = source.let("row", f"corner[0] + {self._position('row', 'y')}")
            column = source.let("column", f"corner[1] + {self._position('column', 'x')}")
            at = batch | rows.coordinates(row) | columns.coordinates(column)
            value = scalars.cast("totals[row][column]", self._dtype, place.dtype)
            address = f"{source.pointer(place)} + {source.offset(place, at)}"
            inside = f"{row} < {rows.size} && {column} < {columns.size}"
            source.line(f"if ({inside}) store<{place.access_bytes()}>({value}, {address});")
