"""The schedule of scans: a warp or a thread for each row, and rows cut up where that is exact.

Sums and products of floats run in order, so that they match NumPy's bit for bit. Other ops are
associative. They use a tree within the warp, and few long rows go in three stages: the total of
each part, a scan of those totals, and each part again, starting from the total before it.
"""

from dataclasses import replace
from typing import NamedTuple

from anabranch.codegen.cuda import scalars
from anabranch.codegen.cuda.body import Body, combiner, constant
from anabranch.codegen.cuda.launch import Call, Extent, Word, Work
from anabranch.codegen.cuda.nest import Nest, Place
from anabranch.codegen.cuda.scalars import c_type
from anabranch.codegen.cuda.source import (
    PROCESSORS,
    RESIDENT_THREADS,
    THREADS,
    WARP,
    Source,
    Space,
    divide_up,
)

_SHORTEST_PART = 32
"""In elements per thread."""
_FEWEST_PARTS = 4


class _Cut(NamedTuple):
    width: int
    """The threads that walk a row together."""
    parts: int = 1
    length: int = 0
    """Of a part."""


def render_scan(nest: Nest) -> Work:
    rows, length = nest.points(nest.ordered(False)), nest.points(nest.ordered(True))
    is_contiguous = nest.ordered()[-1:] == nest.ordered(True)[-1:]
    width = WARP if length >= WARP // 2 and (is_contiguous or rows < WARP) else 1
    first, *others = nest.numbers("scan")
    wanted = RESIDENT_THREADS // (2 * max(rows, 1) * width)
    parts = min(wanted, length // (width * _SHORTEST_PART))
    if others or _must_be_in_order(nest, first) or parts < _FEWEST_PARTS:
        return Work([_kernel(nest, _Cut(width))])

    part = divide_up(length, parts * width) * width
    cut, step, dtype = (
        _Cut(width, divide_up(length, part), part),
        nest.steps[first],
        nest.dtype(first),
    )
    size = scalars.ITEMSIZE[dtype]
    totals = Nest(
        [Extent(rows), Extent(cut.parts)],
        [False, True],
        [Place(Word(0), dtype, (cut.parts * size, size), base="scratch")],
        [
            {"step": "load", "place": 0},
            nest.steps[step["identity"]],
            step | {"value": 0, "identity": 1},
            {"step": "store", "place": 0, "value": 2},
        ],
        nest.guarded,
    )
    calls = [
        _kernel(replace(nest, steps=nest.steps[: first + 1]), cut, totals_only=True),
        _kernel(totals, _Cut(WARP)),
        _kernel(nest, cut),
    ]
    return Work(calls, rows * cut.parts * size)


def _must_be_in_order(nest: Nest, number: int) -> bool:
    rounds = nest.dtype(number).startswith(("float", "bfloat", "complex"))
    return rounds and nest.steps[number]["op"] not in ("maximum", "minimum", "fmax", "fmin")


def _kernel(nest: Nest, cut: _Cut, *, totals_only: bool = False) -> Call:
    source, width = Source("scan", [nest]), cut.width
    source.cooperates = width > 1
    rows, space = Space(source, nest, nest.ordered(False)), Space(source, nest, nest.ordered(True))
    packs = 1 if space.most <= width else nest.packs(1)
    identities = {
        it: constant(nest.steps[nest.steps[it]["identity"]]) for it in nest.numbers("scan")
    }

    def locate() -> tuple[dict[int, str], str]:
        point = source.let("point", f"start + pack * {width} + threadIdx.x % {width}")
        return outer | space.coordinates(point), f"{point} < {stop}"

    def advance(body: Body, number: int) -> str:
        step, dtype, total = nest.steps[number], nest.dtype(number), f"total{number}"
        chosen = f"live ? {body.value(step['value'])} : {identities[number]}"
        term = source.let("term", chosen, c_type(dtype))
        if width == 1:
            return f"{total} = {scalars.apply(step['op'], (total, term), (dtype, dtype), dtype)}"
        method = "scan_in_order" if _must_be_in_order(nest, number) else "scan_by_tree"
        return f"{method}({total}, {term}, {combiner(step['op'], dtype)})"

    first_row = f"(Index(blockIdx.x) * blockDim.x + threadIdx.x) / {width}"
    with source.block(
        source.loop("row", first_row, rows.size, f"gridDim.x * blockDim.x / {width}")
    ):
        outer, start, stop = rows.coordinates("row"), "0", space.size
        for number, identity in identities.items():
            source.line(f"{c_type(nest.dtype(number))} total{number} = {identity};")
        if cut.parts > 1:
            (number,), length = identities, source.index(cut.length)
            start = source.let("begin", f"blockIdx.y * {length}")
            stop = source.let("stop", f"least<Index>({start} + {length}, {space.size})")
            own = f"(({c_type(nest.dtype(number))}*)scratch)[row * gridDim.y + blockIdx.y"
            if not totals_only:
                source.line(f"if (blockIdx.y > 0) total{number} = {own} - 1];")
        with source.block(source.loop("start", start, stop, str(packs * width))):
            Body(source, nest, packs).render(locate, advance)
        if totals_only:
            source.line(f"if (threadIdx.x % {width} == 0) {own}] = total{number};")
    # Few rows are spread over all the processors, each of which has its own units for shuffles.
    warps = divide_up(max(rows.most, 1) * width, WARP)
    threads = WARP * min(THREADS // WARP, warps, divide_up(warps * cut.parts, PROCESSORS))
    return source.finish(divide_up(warps * WARP, threads), (threads, 1), cut.parts)
