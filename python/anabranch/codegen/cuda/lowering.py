"""Turns a Plan's launches into CUDA kernels, each by the schedule that suits its steps."""

from collections.abc import Sequence

from anabranch.codegen.cuda.chains import Chain, find_chains, render_chain
from anabranch.codegen.cuda.launch import Extent, Launch, Operand, Work
from anabranch.codegen.cuda.maps import render_map
from anabranch.codegen.cuda.nest import Nest, Place
from anabranch.codegen.cuda.reductions import render_reduction
from anabranch.codegen.cuda.scans import render_scan
from anabranch.codegen.cuda.scatters import render_scatter
from anabranch.codegen.kernel import Step


def lower(launches: Sequence[Launch], *, guarded: bool) -> Work:
    """The launches must follow each other on one stream, with nothing between them.

    If `guarded`, kernels do nothing once the status records a failure.
    """
    found = find_chains([Nest.of(launch, guarded) for launch in launches])
    works = [Work([render_chain(it)]) if isinstance(it, Chain) else _render(it) for it in found]
    calls = [call for work in works for call in work.calls]
    return Work(calls, max((work.scratch_bytes for work in works), default=0))


def copy(source: Operand, target: Operand, extents: Sequence[Extent], *, guarded: bool) -> Work:
    places = [Place.of(operand, extents) for operand in (source, target)]
    steps: list[Step] = [{"step": "load", "place": 0}, {"step": "store", "place": 1, "value": 0}]
    return _render(Nest(extents, [False] * len(extents), places, steps, guarded))


def _render(nest: Nest) -> Work:
    if nest.numbers("reduce"):
        return render_reduction(nest)
    if nest.numbers("scan"):
        return render_scan(nest)
    if nest.numbers("scatter"):
        return render_scatter(nest)
    return Work([render_map(nest)])
