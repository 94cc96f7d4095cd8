"""The schedule of reductions: a team of threads per result, and a second stage for few long rows.

Each thread adds up every so-manyth element, and a tree joins the team's totals. Both depend on
shapes and strides alone, not on the device, on timing or on how the arrays are aligned.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from anabranch.codegen.cuda import scalars
from anabranch.codegen.cuda.body import Body, combiner, constant
from anabranch.codegen.cuda.launch import Call, Extent, Word, Work
from anabranch.codegen.cuda.nest import Nest, Place
from anabranch.codegen.cuda.scalars import ITEMSIZE, c_type
from anabranch.codegen.cuda.source import (
    MOST_THREADS,
    PROCESSORS,
    RESIDENT_THREADS,
    THREADS,
    WARP,
    Source,
    Space,
    divide_up,
    power_of_two,
)
from anabranch.codegen.kernel import Step

_WIDER = {"float32": "float64", "complex64": "complex128"}
"""As on the CPU, single-precision sums are kept in double precision."""
_PER_THREAD = 4
"""Packs that a thread should have to itself, before the team grows."""
_ONE_STAGE = 8
"""Packs per thread up to which a second launch would cost more than it saves."""
_LONG_ROW = 128
"""From here on, a thread takes neighbouring elements."""


class Team(NamedTuple):
    """The threads that share a result."""

    size: int
    teams: int
    """In a block."""
    is_row: bool = True
    """Whether its members are neighbours. Otherwise neighbours have neighbouring results."""
    parts: int = 1
    """Blocks that share the result, and leave partial ones."""

    @property
    def block(self) -> tuple[int, int]:
        return (self.size, self.teams) if self.is_row else (self.teams, self.size)


def render_reduction(nest: Nest) -> Work:
    kept, carried = nest.ordered(carried=False), nest.ordered(carried=True)
    is_row = reduces_rows(nest)
    lanes = row_lanes(nest, carried) if is_row else 1
    results, length = nest.points(kept), divide_up(nest.points(carried), lanes)
    team = row_team(results, length) if is_row else _column_team(results, length)
    blocks = divide_up(max(results, 1), team.teams)
    if length > team.size * _ONE_STAGE and blocks * team.size * team.teams < RESIDENT_THREADS:
        team = team._replace(size=min(team.size, THREADS))
        wanted = divide_up(2 * RESIDENT_THREADS, blocks * team.size * team.teams)
        team = team._replace(parts=min(wanted, divide_up(length, team.size * _PER_THREAD)))
    if team.parts == 1:
        return Work([_kernel(nest, kept, carried, lanes, team)])
    first, second, scratch_bytes = _in_two_stages(nest, kept, team.parts)
    *rows, parts = second.levels
    calls = [
        _kernel(first, kept, carried, lanes, team),
        _kernel(second, rows, [parts], 1, row_team(results, team.parts)),
    ]
    return Work(calls, scratch_bytes)


def reduces_rows(nest: Nest) -> bool:
    """Whether the elements of one result lie closer together than those of different ones."""
    return all(nest.carried) or nest.carried[nest.ordered()[-1]]


def row_lanes(nest: Nest, levels: Sequence[int]) -> int:
    return nest.lanes(levels[-1]) if nest.points(levels[-1:]) >= _LONG_ROW else 1


def row_team(rows: int, length: int) -> Team:
    """Where rows are few, the device is not full anyway, and teams grow sooner and further."""
    few = rows < PROCESSORS
    wanted = power_of_two(divide_up(length, 1 if few and length <= THREADS else _PER_THREAD))
    size = min(wanted, MOST_THREADS if rows * THREADS < RESIDENT_THREADS // 2 else THREADS)
    teams = min(max(THREADS // size, 1), power_of_two(divide_up(rows, PROCESSORS)))
    return Team(size, max(teams, WARP // size))


def _column_team(columns: int, length: int) -> Team:
    teams = min(power_of_two(columns), THREADS if columns >= RESIDENT_THREADS else WARP)
    size = min(power_of_two(divide_up(length, _PER_THREAD)), THREADS // teams)
    return Team(size, max(min(power_of_two(columns), THREADS // size), WARP // size), is_row=False)


def _kernel(nest: Nest, kept: list[int], carried: list[int], lanes: int, team: Team) -> Call:
    source = Source("reduce", [nest])
    results = Space(source, nest, kept)
    with source.block(loop_over_teams(source, results.size, team)):
        render_rows(source, nest, results, carried, lanes, team)
    return source.finish(divide_up(results.most, team.teams), team.block, team.parts)


def loop_over_teams(source: Source, rows: str, team: Team) -> str:
    """All of a block go round equally often, so that they can wait for each other."""
    teams = f"blockDim.{'y' if team.is_row else 'x'}"
    return source.loop("first_row", f"Index(blockIdx.x) * {teams}", rows, f"gridDim.x * {teams}")


def render_rows(
    source: Source, nest: Nest, rows: Space, inner: Sequence[int], lanes: int, team: Team
) -> None:
    """Within `loop_over_teams`: each team runs its row, and stores the totals if there are any."""
    within, between = "xy" if team.is_row else "yx"
    row = source.let("row", f"first_row + threadIdx.{between}")
    exists = source.let("exists", f"{row} < {rows.size}", "bool")
    outer, space = rows.coordinates(row), Space(source, nest, inner, [lanes])
    totals = {}
    for number in nest.numbers("reduce"):
        dtype, totals[number] = _accumulator(nest, number), source.fresh("total")
        identity = nest.steps[nest.steps[number]["identity"]]
        start = scalars.cast(constant(identity), identity["dtype"], dtype)
        source.line(f"{c_type(dtype)} {totals[number]} = {start};")

    def locate() -> tuple[dict[int, str], str]:
        point = source.let("point", f"start + pack * blockDim.{within}")
        return outer | space.coordinates(point), f"{point} < {space.size}"

    def accumulate(body: Body, number: int) -> None:
        step, dtype, total = nest.steps[number], _accumulator(nest, number), totals[number]
        wide = scalars.cast(body.value(step["value"]), nest.dtype(step["value"]), dtype)
        term = source.let("term", wide, c_type(dtype))
        joined = scalars.apply(step["op"], (total, term), (dtype, dtype), dtype)
        source.line(f"if (live) {total} = {joined};")

    packs = min(nest.packs(lanes), power_of_two(divide_up(space.most, team.size)))
    body = Body(source, nest, packs, lanes, inner[-1] if inner else None)
    stride = f"blockDim.{within} * {packs}"
    start = f"blockIdx.y * {stride} + threadIdx.{within}"
    header = source.loop("start", start, space.size, f"gridDim.y * {stride}")
    with source.block(f"if ({exists}) {header}"):
        body.render(locate, accumulate)
    for number, total in totals.items():
        step, dtype = nest.steps[number], _accumulator(nest, number)
        place = nest.places[step["place"]]
        exchange = _exchange(source, team)
        arguments = f"{total}, ({c_type(dtype)}*){exchange}, {combiner(step['op'], dtype)}"
        source.line(f"{total} = reduce_{'row' if team.is_row else 'column'}({arguments});")
        result = source.let("result", scalars.cast(total, dtype, place.dtype), c_type(place.dtype))
        store = f"store<{place.access_bytes()}>({result}, {body.address(step['place'], outer)})"
        source.line(f"if ({exists} && threadIdx.{within} == 0) {store};")


def _exchange(source: Source, team: Team) -> str:
    """One array serves all the reductions of a kernel, however many there are."""
    return source.shared("uint4", MOST_THREADS // WARP if team.is_row else THREADS, role="exchange")


def _accumulator(nest: Nest, number: int) -> str:
    step = nest.steps[number]
    dtype: str = nest.steps[step["identity"]]["dtype"]
    return _WIDER.get(dtype, dtype) if step["op"] == "add" else dtype


def _in_two_stages(nest: Nest, kept: list[int], parts: int) -> tuple[Nest, Nest, int]:
    """The nest with its totals sent to scratch memory, one that joins them, and the bytes used."""
    places, steps, used = list(nest.places), list(nest.steps), 0
    joined_places: list[Place] = []
    joining: list[Step] = []
    for number in nest.numbers("reduce"):
        step, dtype = nest.steps[number], _accumulator(nest, number)
        strides, size = [0] * len(nest.levels), ITEMSIZE[dtype] * parts
        for level in reversed(kept):
            strides[level], size = size, size * nest.extents[level].most
        base = f"scratch + blockIdx.y * {ITEMSIZE[dtype]}"
        partial = Place(Word(used), dtype, tuple(strides), ITEMSIZE[dtype], base=base)
        used += divide_up(size, 16) * 16
        steps[number] = step | {"place": len(places)}
        places.append(partial)

        result = nest.places[step["place"]]
        first, place = len(joining), len(joined_places)
        joined_places += [
            partial._replace(strides=(*(strides[it] for it in kept), partial.size), base="scratch"),
            result._replace(strides=(*(result.strides[it] for it in kept), 0)),
        ]
        joining += [
            {"step": "load", "place": place},
            nest.steps[step["identity"]],
            step | {"value": first, "identity": first + 1, "place": place + 1},
        ]
    extents = [*(nest.extents[level] for level in kept), Extent(parts)]
    second = Nest(extents, [*[False] * len(kept), True], joined_places, joining, nest.guarded)
    return replace(nest, places=places, steps=steps), second, used
