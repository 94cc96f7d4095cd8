"""Traces one call of a function, and makes a Program of the record."""

import inspect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from anabranch import _native, devices, files
from anabranch.engines import reference
from anabranch.errors import Error, error
from anabranch.ops.engines import ENGINES
from anabranch.ops.journal import Journal
from anabranch.options import checks_every_plan
from anabranch.report import Fallback, Loop, Report
from anabranch.report.sections import Detail
from anabranch.trace import checking, dispatch, dumps
from anabranch.trace.binding import bind
from anabranch.trace.frames import is_users
from anabranch.trace.overlaps import Span, merge_overlapping_inputs
from anabranch.trace.record import Record, active
from anabranch.trace.refusals import Elsewhere, Foreign, Raises, Unrecordable
from anabranch.trace.results import Results
from anabranch.trace.retraces import Tests
from anabranch.trace.sandbox import Sandbox
from anabranch.trace.script import ARGS, KWARGS, Script, Slot
from anabranch.trace.sites import Sites


@dataclass(frozen=True)
class Options:
    strict: bool
    threads: int | None
    check: bool
    engine: str | None
    streams: int | str = "auto"
    memory_limit: int | None = None
    tf32: bool = False
    dump: str | None = None
    device: int | None = None
    """The CUDA device to trace on. Without one, the trace finds out whether it needs any."""


@dataclass(frozen=True)
class Notes:
    """What is kept with a Program."""

    report: Report
    tests: Tests
    refusal: Fallback | None
    """Why the program just calls the plain function, if it does."""


def compile_call(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None,
    options: Options,
    int_values: dict[str, set[int]],
    object_to: Callable[[Fallback], None],
    workspaces: dict[int, list[Any]],
    *,
    fixes_bounds: bool = False,
) -> _native.Program:
    """`object_to` is called if the plain function returns where the traced one raised.
    `workspaces` has, for each CUDA device, the memory that the function's plans share.
    """
    name, location = describe(function)
    sites = Sites()
    while True:
        record = _new_record(location, options, sites, fixes_bounds)
        token = active.set(record)
        try:
            sandbox = Sandbox(record, int_values)
            results = Results(record, sandbox)
            result = _trace(function, args, kwargs, sandbox, results, options)
            break
        except Error as failure:
            if not sites.reconsider(failure, f"tracing raised {type(failure).__name__}"):
                raise
        except Elsewhere as found:
            if options.engine == "cpu":
                raise error(
                    TypeError, f"{name} is for the CPU, but uses a CUDA device", location
                ) from None
            device = devices.driver().current_ordinal() if found.device is None else found.device
            options = replace(options, device=device)
        except Unrecordable as refusal:
            if sites.reconsider(refusal, refusal.reason):
                continue
            if record.has_free_bounds and not isinstance(refusal, Raises | Foreign):
                # With known bounds, more is known of a loop's index: that a slice fits, say.
                call = function, args, kwargs, options, int_values, object_to, workspaces
                if (program := compile_call(*call, fixes_bounds=True)).notes.refusal is None:
                    return program
            reason = sites.explain(refusal)
            fallback = Fallback(op=name, reason=reason, location=refusal.location)
            if isinstance(refusal, Raises):
                failing = partial(_call_failing, function, partial(object_to, fallback))
                return plain_program(failing, fallback, record, is_refusal=False)
            return plain_program(function, fallback, record)
        finally:
            active.reset(token)

    spans = merge_overlapping_inputs(record)
    bound: _native.BoundPlan | Slot
    if record.device is None:
        plan = _plan(record, options)
        bound, fallbacks = bind(plan, record, results.after, result, options.threads)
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


def _new_record(location: str, options: Options, sites: Sites, fixes_bounds: bool) -> Record:
    sites.start()
    record = Record(dispatch.apply, location, sites)
    record.uses_kernels = options.engine != "reference"
    record.journal = record.tests.call(Journal) if options.check else None
    record.fixes_bounds = fixes_bounds
    if options.device is not None:
        from anabranch.trace.gpu import dialect

        record.device, record.speaks_cupy = options.device, True
        record.apply = partial(dispatch.apply, dialect=dialect.route)
    return record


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


def describe(function: Callable[..., Any]) -> tuple[str, str]:
    """The name of a callable, and where it is defined."""
    name = getattr(function, "__name__", type(function).__name__)
    code = getattr(function, "__code__", None)
    return name, name if code is None else f"{code.co_filename}:{code.co_firstlineno}"


def _call_failing(
    function: Callable[..., Any], on_return: Callable[[], None], /, *args: Any, **kwargs: Any
) -> Any:
    result = function(*args, **kwargs)
    on_return()
    return result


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
    notes = Notes(report, Tests(frame, record.tests.steps), refusal)
    return _native.Program(frame.constants, frame.size, scripts, spans, plan, result, notes)


def _trace(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None,
    sandbox: Sandbox,
    results: Results,
    options: Options,
) -> Slot:
    record = sandbox.record
    try:
        names = _parameter_names(function)
        positional = sandbox.lift_items(
            args, ARGS, lambda at: names[at] if at < len(names) else f"argument {at}"
        )
        if not kwargs:
            record.tests.expect("is", KWARGS, None)
        keywords = sandbox.lift_items(kwargs, KWARGS, str) if kwargs else {}
        returned = sandbox.lift_constant(function, describe(function)[0])(
            *positional.values(), **keywords
        )
        result = results.export(returned)
        assignments = [(it, results.export(it.value)) for it in sandbox.finish()]
        if record.device is not None:
            from anabranch.trace.gpu import inputs

            inputs.finish(record, results.before, results.after)
    except (Exception, SystemExit) as cause:
        if record.refusal is None:
            _raise_or_refuse(cause, record, options.strict)
    if record.refusal is not None:
        raise record.refusal
    if options.check:
        return checking.add_check(function, record, results, result, assignments)
    for assignment, value in assignments:
        results.after.call(
            assignment.write, assignment.target, record.frame.constant(assignment.key), value
        )
    return result


def _raise_or_refuse(cause: BaseException, record: Record, strict: bool) -> None:
    """Let bad input through. Any other error may be due to a stand-in, so plain Python gets to
    decide whether it is one.
    """
    if isinstance(cause, Error):
        raise cause
    location, is_own = record.location(), False
    traceback = cause.__traceback__
    while traceback is not None:
        frame = traceback.tb_frame
        if is_own := is_users(frame):
            location = f"{frame.f_code.co_filename}:{traceback.tb_lineno}"
        traceback = traceback.tb_next
    # Formatting the other arguments could ask stand-ins for their values.
    message = " ".join(it for it in cause.args if type(it) is str)
    reason = f"tracing raised {type(cause).__name__}: {message}"
    if is_own and not (strict and isinstance(cause, TypeError | AttributeError | NameError)):
        raise Raises(reason, location) from cause
    if strict:
        raise error(type(cause), message, location) from cause
    raise Unrecordable(reason, location) from cause


def _parameter_names(function: Callable[..., Any]) -> Sequence[str]:
    code = getattr(function, "__code__", None)
    return () if code is None else code.co_varnames[inspect.ismethod(function) : code.co_argcount]
