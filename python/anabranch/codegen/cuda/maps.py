"""Schedules for nests whose points are independent: a flat one, and a tiled one for transposes."""

from anabranch.codegen.cuda.body import Body, Carry
from anabranch.codegen.cuda.launch import Call
from anabranch.codegen.cuda.nest import Nest
from anabranch.codegen.cuda.scalars import c_type
from anabranch.codegen.cuda.source import (
    RESIDENT_THREADS,
    THREADS,
    WARP,
    Source,
    Space,
    divide_up,
)

_FEW_POINTS = RESIDENT_THREADS // 4
"""Up to here latency decides, and a thread for each point is quickest."""
_TILE = WARP
_TILE_ROWS = THREADS // _TILE
_STAGED_BYTES = 32
"""Per point, which keeps the tiles within the 48 KiB of static shared memory."""


def render_map(nest: Nest) -> Call:
    return _tiled(nest) or flat(Source("map", [nest]), nest)


def flat(source: Source, nest: Nest, carry: Carry | None = None, *, checked: bool = True) -> Call:
    levels = nest.ordered()
    packs = lanes = 1
    if nest.points() > _FEW_POINTS:
        lanes = 1 if carry else aligned_lanes(nest, levels[-1])
        packs = min(nest.packs(lanes), 2 if lanes > 1 else 4)
    space = Space(source, nest, levels, [lanes])
    threads = min(THREADS, divide_up(max(space.most, 1), WARP) * WARP)

    def locate() -> tuple[dict[int, str], str]:
        point = source.let("point", "start + pack * blockDim.x")
        return space.coordinates(point), f"{point} < {space.size}"

    start = f"Index(blockIdx.x) * blockDim.x * {packs} + threadIdx.x"
    with source.block(source.loop("start", start, space.size, f"gridDim.x * blockDim.x * {packs}")):
        body = Body(source, nest, packs, lanes, levels[-1] if levels else None)
        body.render(locate, carry, checked=checked)
    return source.finish(divide_up(space.most, threads * packs), (threads, 1))


def aligned_lanes(nest: Nest, level: int) -> int:
    """As many as let every store be one access: pieces of a sector would each travel alone."""
    lanes, extent = nest.lanes(level), nest.extents[level].most
    stored = nest.places_of("store")

    def fits() -> bool:
        whole = all(it.access_bytes(lanes, level) == lanes * it.size for it in stored)
        return whole and (extent % lanes == 0 or extent >= 8 * lanes)

    while lanes > 1 and not fits():
        lanes //= 2
    return lanes if all(it.strides[level] == it.size for it in stored) else 1


def _tiled(nest: Nest) -> Call | None:
    """Reads along one level and writes along another, by way of shared memory."""
    stored = nest.places_of("store")
    long = [it for it in nest.levels if nest.extents[it].most >= _TILE // 2]
    if not stored or len(long) < 2 or nest.points() < 4 * _TILE**2:
        return None
    across = min(long, key=lambda level: abs(stored[0].strides[level]))
    crossed: dict[int, list[int]] = {}
    for number, place in zip(nest.numbers("load"), nest.places_of("load"), strict=True):
        dense = [it for it in long if abs(place.strides[it]) == place.size and it != across]
        if dense and abs(place.strides[across]) > 4 * place.size:
            crossed.setdefault(dense[0], []).append(number)
    if not crossed or abs(stored[0].strides[across]) > 2 * stored[0].size:
        return None
    down, loads = max(crossed.items(), key=lambda item: len(item[1]))
    loads = loads[: _STAGED_BYTES // max(it.size for it in nest.places_of("load"))]
    return _transpose(nest, down, across, loads)


def _transpose(nest: Nest, down: int, across: int, loads: list[int]) -> Call:
    source, packs = Source("transpose", [nest]), _TILE // _TILE_ROWS
    others = [level for level in nest.ordered() if level not in (down, across)]
    space = Space(source, nest, [*others, down, across], [_TILE, _TILE])
    # The extra column puts the elements of each column in different banks.
    tiles = {it: source.shared(c_type(nest.dtype(it)), _TILE, _TILE + 1, role=it) for it in loads}
    body, row = Body(source, nest, packs), f"threadIdx.y + pack * {_TILE_ROWS}"

    def locate(by_thread: int, by_row: int) -> tuple[dict[int, str], str]:
        at = corner | {
            by_thread: source.let("at", f"{corner[by_thread]} + threadIdx.x"),
            by_row: source.let("at", f"{corner[by_row]} + {row}"),
        }
        tests = (f"{at[it]} < {source.extent(nest.extents[it])}" for it in (down, across))
        return at, " && ".join(tests)

    with source.block(source.loop("tile", "blockIdx.x", space.size, "gridDim.x")):
        corner = space.coordinates("tile")
        for number in loads:
            source.line(f"{c_type(nest.dtype(number))} staged{number}[{packs}] = {{}};")
        with source.unrolled("pack", packs):
            at, inside = locate(down, across)
            for number in loads:
                place = nest.steps[number]["place"]
                width, address = nest.places[place].access_bytes(), body.address(place, at)
                source.line(f"if ({inside}) load<{width}>(staged{number}[pack], {address});")
        with source.unrolled("pack", packs):
            for number, tile in tiles.items():
                source.line(f"{tile}[{row}][threadIdx.x] = staged{number}[pack];")
        source.line("__syncthreads();")
        staged = {number: f"{tile}[threadIdx.x][{row}]" for number, tile in tiles.items()}
        body.render(lambda: locate(across, down), staged=staged)
        source.line("__syncthreads();")
    return source.finish(space.most, (_TILE, _TILE_ROWS))
