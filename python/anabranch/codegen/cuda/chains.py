"""Runs consecutive launches as one kernel, where they depend on each other only within rows.

A team of threads takes a row through every launch, with a barrier between them. So softmax and the
norms read their input from memory once. Temporaries that nothing else touches move to shared
memory. Launches small enough for one block count as a single row, whatever they do.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, combinations, takewhile
from typing import NamedTuple

from anabranch.codegen.cuda.launch import Call, Extent, Word
from anabranch.codegen.cuda.nest import WIDEST_ACCESS, Nest, Place
from anabranch.codegen.cuda.reductions import (
    Team,
    loop_over_teams,
    reduces_rows,
    render_rows,
    row_lanes,
    row_team,
)
from anabranch.codegen.cuda.source import PROCESSORS, Source, Space, divide_up, power_of_two

_LONGEST_CHAIN = 8
_MOST_STEPS = 256
"""Of a chain. More could overflow the arguments, and compile time grows faster than the code."""
_FEW_ROWS_POINTS, _FEW_ROWS_WORK = 1 << 13, 1 << 18
"""Limits per row while most of the device is idle, at which a block takes about two launches."""
_SHARED_BYTES = 32 << 10
_SMALLEST_SHARED_BYTES = 4 << 10


class _Rows(NamedTuple):
    """A nest whose outer levels count the rows."""

    nest: Nest
    outer: list[int]
    inner: list[int]


class _Use(NamedTuple):
    member: int
    place: Place
    writes: bool
    step: int | None
    """The bytes from each row to the next, if they are evenly spaced."""
    row: tuple[int, int]
    """The addresses that the first row covers."""
    whole: tuple[int, int]


class Chain(NamedTuple):
    members: list[_Rows]
    team: Team
    shared: dict[int | None, int]
    """For each buffer in shared memory, what to add to an address of its first row."""
    team_bytes: int


def find_chains(nests: Sequence[Nest]) -> Iterator[Chain | Nest]:
    """Covers the nests in order, each time with the longest chain that is safe."""
    spans: dict[int, range] = {}
    for position, nest in enumerate(nests):
        for buffer in (it.private for it in nest.places if it.private is not None):
            spans[buffer] = range(spans.get(buffer, [position])[0], position + 1)
    start = 0
    while start < len(nests):
        first, window = nests[start], nests[start : start + _LONGEST_CHAIN]
        sizes = accumulate(len(it.steps) for it in window)
        window = window[: sum(size <= _MOST_STEPS for size in sizes)]
        rows = first.points(first.ordered(carried=False)) if first.numbers("reduce") else 1
        members = [it for it in takewhile(bool, (_as_rows(it, rows) for it in window)) if it]
        chain = None
        while len(members) > 1 and not (chain := _chain(members, rows, start, spans)):
            members.pop()
        yield chain or first
        start += len(members) if chain else 1


def render_chain(chain: Chain) -> Call:
    source, team = Source("rows", [it.nest for it in chain.members]), chain.team
    source.cooperates = True
    members = chain.members
    if chain.shared:
        size = max(power_of_two(chain.team_bytes * team.teams), _SMALLEST_SHARED_BYTES)
        array = source.shared("uint4", size // WIDEST_ACCESS, role="rows")
        base = f"(char*){array} + threadIdx.y * {source.index(chain.team_bytes)}"
        members = [_in_shared_memory(it, chain, base) for it in members]
    rows = members[0].nest.points(members[0].outer)
    with source.block(loop_over_teams(source, source.index(rows), team)):
        for nest, outer, inner in members:
            with source.block(""):
                space = Space(source, nest, outer)
                render_rows(source, nest, space, inner, row_lanes(nest, inner), team)
            source.line("__syncthreads();")
    return source.finish(divide_up(rows, team.teams), team.block)


def _as_rows(nest: Nest, rows: int) -> _Rows | None:
    if nest.checks or nest.numbers("scan") or not rows or not nest.points():
        return None
    length = nest.points() // rows
    if rows < PROCESSORS and (length > _FEW_ROWS_POINTS or length * nest.cost > _FEW_ROWS_WORK):
        return None
    if nest.numbers("reduce"):
        found = _Rows(nest, nest.ordered(carried=False), nest.ordered(carried=True))
    else:
        found = _cut(nest, rows)
    is_fixed = not any(found.nest.extents[level].value for level in found.outer)
    fits = found.nest.points(found.outer) == rows and found.nest.points() == nest.points()
    return found if is_fixed and fits and (not any(nest.carried) or reduces_rows(nest)) else None


def _cut(nest: Nest, rows: int) -> _Rows:
    """The outermost levels that make up the rows. One may have to be split for that."""
    outer: list[int] = []
    inner = nest.ordered()
    while inner and nest.points([*outer, inner[0]]) <= rows and rows > 1:
        outer.append(inner.pop(0))
    missing = rows // nest.points(outer)
    if missing == 1 or not inner or nest.extents[inner[0]].value:
        return _Rows(nest, outer, inner)
    level, extents = inner[0], [*nest.extents, Extent(missing)]
    length = extents[level].most // missing
    extents[level] = Extent(length)
    places = [it._replace(strides=(*it.strides, it.strides[level] * length)) for it in nest.places]
    split = replace(nest, extents=extents, carried=[False] * len(extents), places=places)
    return _Rows(split, [*outer, len(nest.extents)], inner)


def _chain(members: list[_Rows], rows: int, start: int, spans: dict[int, range]) -> Chain | None:
    length = max(divide_up(nest.points(it), row_lanes(nest, it)) for nest, _, it in members)
    team = row_team(rows, length)
    uses = [use for position, it in enumerate(members) for use in _uses(position, it)]
    shared: dict[int | None, int] = {}
    team_bytes = 0
    for buffer in dict.fromkeys(use.place.private for use in uses):
        if buffer is None or spans[buffer][0] < start or spans[buffer][-1] >= start + len(members):
            continue
        own = [use for use in uses if use.place.private == buffer]
        low, high = min(use.row[0] for use in own), max(use.row[1] for use in own)
        size = divide_up(high - low, WIDEST_ACCESS) * WIDEST_ACCESS
        if _stay_in_rows(own, rows) and (team_bytes + size) * team.teams <= _SHARED_BYTES:
            shared[buffer] = team_bytes - low
            team_bytes += size
    pairs = combinations((use for use in uses if use.place.private not in shared), 2)
    is_safe = rows == 1 or all(_are_apart(*pair) or _stay_in_rows(pair, rows) for pair in pairs)
    return Chain(list(members), team, shared, team_bytes) if is_safe else None


def _uses(position: int, member: _Rows) -> Iterator[_Use]:
    nest, outer, inner = member
    counting = [level for level in outer if nest.extents[level].most > 1]
    for writes, kinds in ((False, ["load"]), (True, ["store", "reduce"])):
        for place in nest.places_of(*kinds):
            step = place.strides[counting[-1]] if counting else 0
            is_even = all(
                place.strides[level] == step * nest.points(counting[at + 1 :])
                for at, level in enumerate(counting)
            )
            first = place.address.constant
            row, whole = (
                (first + low, first + high)
                for low, high in (nest.reach(place, inner), nest.reach(place))
            )
            yield _Use(position, place, writes, step if is_even else None, row, whole)


def _are_apart(a: _Use, b: _Use) -> bool:
    """Within one launch, the planner has made sure of it."""
    if a.member == b.member or not (a.writes or b.writes) or a.place.memory != b.place.memory:
        return True
    is_comparable = a.place.address.terms == b.place.address.terms
    return is_comparable and (a.whole[1] <= b.whole[0] or b.whole[1] <= a.whole[0])


def _stay_in_rows(uses: Sequence[_Use], rows: int) -> bool:
    """Whether each row has a range of addresses to itself, which holds all its uses."""
    if len({(use.step, use.place.address.terms) for use in uses}) > 1 or uses[0].step is None:
        return False
    width = max(use.row[1] for use in uses) - min(use.row[0] for use in uses)
    return rows == 1 or width <= abs(uses[0].step)


def _in_shared_memory(member: _Rows, chain: Chain, base: str) -> _Rows:
    def moved(place: Place) -> Place:
        if place.private not in chain.shared:
            return place
        strides = (0 if level in member.outer else it for level, it in enumerate(place.strides))
        address = Word(place.address.constant + chain.shared[place.private])
        return Place(address, place.dtype, tuple(strides), base=base)

    return member._replace(nest=replace(member.nest, places=[*map(moved, member.nest.places)]))
