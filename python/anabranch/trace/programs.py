"""Makes a Program of a record: one that runs its Plan, or one that calls the plain function."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from anabranch import _native, files
from anabranch.engines import reference
from anabranch.errors import error
from anabranch.ops.engines import ENGINES
from anabranch.options import Options, checks_every_plan
from anabranch.report import Fallback, Loop, Report
from anabranch.report.sections import Detail
from anabranch.trace import checking, dispatch, dumps
from anabranch.trace.binding import bind
from anabranch.trace.overlaps import Span, merge_overlapping_inputs
from anabranch.trace.record import Record
from anabranch.trace.results import Results
from anabranch.trace.retraces import Tests
from anabranch.trace.script import ARGS, KWARGS, Script, Slot


@dataclass(frozen=True)
class Notes:
    """What is kept with a Program."""

    report: Report
    tests: Tests
    refusal: Fallback | None
    """Why the program just calls the plain function, if it does."""
    has_guesses: bool


def planned_program(
    name: str,
    location: str,
    record: Record,
    results: Results,
    result: Slot,
    options: Options,
    workspaces: dict[int, list[Any]],
) -> _native.Program:
    spans = merge_overlapping_inputs(record)
    bound: _native.BoundPlan | Slot
    if record.device is None:
        plan = _plan(record, options)
        bound, fallbacks = bind(plan, record, results, result, options.threads)
    else:
        from anabranch.trace.device_binding import bind_to_device, lend_results

        lend_results(record, results.after, result)
        plan = _plan(record, options)
        bound, fallbacks = bind_to_device(
            plan, record, results, result, spans, workspaces, tf32=options.tf32, location=location
        )
    report = Report(
        name=name,
        kernels=plan.launches,
        partitions=plan.partitions,
        streams=plan.streams,
        events=plan.events,
        listing=plan.listing(),
        arena_bytes=plan.arena_bytes,
        lower_bound_bytes=plan.lower_bound_bytes,
        fallbacks=fallbacks,
        loops=_loops(record, plan),
        _details=(Detail(name, plan.outline(), record.origins, record.scopes),),
    )
    return _program(record, results.before, bound, results.after, result, spans, report, None)


def plain_program(
    function: Callable[..., Any],
    refusal: Fallback,
    record: Record | None = None,
    is_refusal: bool = True,
) -> _native.Program:
    """Calls the function itself, for those calls that would get as far as `record` did."""
    record = record or Record(dispatch.apply, refusal.location)
    after = Script(record.frame)
    result = after.call(checking.call_plainly, record.frame.constant(function), ARGS, KWARGS)
    counts: dict[str, Any] = dict.fromkeys(
        ("kernels", "partitions", "streams", "events", "arena_bytes", "lower_bound_bytes"), 0
    )
    reason = "the whole function runs as plain Python"
    places = dict.fromkeys(site.location for site, _ in record.sites.outcomes)
    loops = [Loop(location=it, is_rolled=False, reason=reason) for it in places]
    report = Report(name=refusal.op, fallbacks=[refusal], loops=loops, listing="", **counts)
    return _program(
        record,
        Script(record.frame),
        None,
        after,
        result,
        [],
        report,
        refusal if is_refusal else None,
    )


def _program(
    record: Record,
    before: Script,
    plan: _native.BoundPlan | Slot | None,
    after: Script,
    result: Slot,
    spans: list[Span],
    report: Report,
    refusal: Fallback | None,
) -> _native.Program:
    frame, scripts = record.frame, [record.tests.steps, before.steps, after.steps]
    notes = Notes(report, Tests(frame, record.tests.steps), refusal, record.guesses.are_made)
    return _native.Program(frame.constants, frame.size, scripts, spans, plan, result, notes)


def _plan(record: Record, options: Options) -> _native.Plan:
    streams = options.streams if isinstance(options.streams, int) else None
    check = options.check or checks_every_plan()
    folder = None if options.dump is None else dumps.begin(options.dump, record.origins)
    limits = streams, options.threads, options.memory_limit, check, folder
    native = "cpu" if record.device is None else "cuda"
    engine = "reference" if options.engine == "reference" else native
    try:
        with files.naming("write to", folder or ""):
            number = [it.name for it in ENGINES].index(engine)
            plan = record.graph.plan(number, limits, reference.evaluate)
    except _native.PlanError as problem:
        origin, is_too_large, cause, related = problem.args
        for number, remark in related:
            other = record.origins[number]
            cause += f"\n  {other.name} at {other.location}: {remark}"
        kind = MemoryError if is_too_large else RuntimeError
        raise error(kind, cause, record.origins[origin].location) from None
    if folder is not None:
        dumps.end(folder, plan)
    return plan


def _loops(record: Record, plan: _native.Plan) -> list[Loop]:
    """A loop that is reached several times has an entry for each thing that became of it."""
    planned: dict[str, list[Loop]] = {}
    for origin, is_in_kernel, is_parallel, reason in plan.loops():
        location = record.origins[origin].location
        facts = {"is_in_kernel": is_in_kernel, "is_parallel": is_parallel}
        loop = Loop(location=location, is_rolled=True, reason=reason, **facts)
        planned.setdefault(location, []).append(loop)
    loops: list[Loop] = []
    for site, why in record.sites.outcomes:
        reason = why or "it is a region of the graph"
        alone = [Loop(location=site.location, is_rolled=why is None, reason=reason)]
        loops += alone if why else planned.get(site.location, alone)
    return list(dict.fromkeys(itertools.chain(loops, *planned.values())))
