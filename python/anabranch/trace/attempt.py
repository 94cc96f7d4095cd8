"""One run of a function on stand-ins, which either fills a record or is refused."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from anabranch.errors import Error, error
from anabranch.naming import describe
from anabranch.ops.journal import Journal
from anabranch.options import Options
from anabranch.trace import checking, declared, dispatch  # noqa: F401
from anabranch.trace.frames import is_users
from anabranch.trace.record import Record, active
from anabranch.trace.refusals import OutOfMemory, Raises, Unrecordable
from anabranch.trace.results import Results
from anabranch.trace.sandbox import Sandbox
from anabranch.trace.script import ARGS, KWARGS, Slot
from anabranch.trace.sites import Sites


def new_record(location: str, options: Options, sites: Sites, fixes_bounds: bool) -> Record:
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


def run(
    record: Record,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None,
    options: Options,
    int_values: dict[str, set[int]],
) -> tuple[Results, Slot]:
    """Fills the record. The slot is where a run finds what the function returns."""
    token = active.set(record)
    try:
        sandbox = Sandbox(record, int_values)
        results = Results(record, sandbox)
        return results, _trace(function, args, kwargs, sandbox, results, options)
    finally:
        active.reset(token)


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
    if isinstance(cause, MemoryError) and not is_own:
        raise OutOfMemory(reason, location) from cause
    if is_own and not (strict and isinstance(cause, TypeError | AttributeError | NameError)):
        raise Raises(reason, location) from cause
    if strict:
        raise error(type(cause), message, location) from cause
    raise Unrecordable(reason, location) from cause


def _parameter_names(function: Callable[..., Any]) -> Sequence[str]:
    code = getattr(function, "__code__", None)
    return () if code is None else code.co_varnames[inspect.ismethod(function) : code.co_argcount]
