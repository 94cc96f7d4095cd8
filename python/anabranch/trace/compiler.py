"""Traces one call of a function, as often as it takes, and makes a Program of the last record."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from anabranch import _native, devices
from anabranch.errors import Error, error
from anabranch.naming import describe
from anabranch.options import Options
from anabranch.report import Fallback
from anabranch.trace import attempt
from anabranch.trace.programs import plain_program, planned_program
from anabranch.trace.refusals import Elsewhere, Foreign, OutOfMemory, Raises, Unrecordable
from anabranch.trace.sites import Sites

_ROOM_TO_TRACE = 16 << 20
"""Enough for a small function, and for the modules that its first trace imports."""


def compile_call(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None,
    options: Options,
    int_values: dict[str, set[int]],
    object_to: Callable[[Fallback], None],
    workspaces: dict[int, list[Any]],
    may_guess: bool,
) -> _native.Program:
    """`object_to` is called if the plain function returns where the traced one raised.
    `workspaces` has, for each CUDA device, the memory that the function's plans share.
    """
    name, location = describe(function)
    _native.require_room(_ROOM_TO_TRACE, f"compile {name}")
    sites = Sites()
    refused: _native.Program | None = None
    """The outcome with free loop bounds, while fixed ones are tried."""
    while True:
        record = attempt.new_record(location, options, sites, fixes_bounds=refused is not None)
        record.guesses.are_allowed = may_guess and _allows_guesses(options)
        try:
            results, result = attempt.run(record, function, args, kwargs, options, int_values)
        except Error as failure:
            if sites.reconsider(failure, f"tracing raised {type(failure).__name__}"):
                continue
            if not record.guesses.are_made:
                raise
            may_guess, sites = False, Sites()
        except OutOfMemory as shortage:
            raise error(MemoryError, shortage.reason, shortage.location) from None
        except Elsewhere as found:
            if options.engine == "cpu":
                message = f"{name} is for the CPU, but uses a CUDA device"
                raise error(TypeError, message, location) from None
            device = devices.driver().current_ordinal() if found.device is None else found.device
            options = replace(options, device=device)
        except Unrecordable as refusal:
            if sites.reconsider(refusal, refusal.reason):
                continue
            if record.guesses.are_made and not isinstance(refusal, Foreign):
                may_guess, sites = False, Sites()
                continue
            fallback = Fallback(op=name, reason=sites.explain(refusal), location=refusal.location)
            if isinstance(refusal, Raises):
                failing = partial(_call_failing, function, partial(object_to, fallback))
                return plain_program(failing, fallback, record, is_refusal=False)
            if refused is not None:
                return refused
            refused = plain_program(function, fallback, record)
            if not record.has_free_bounds or isinstance(refusal, Foreign):
                return refused
            # With known bounds, more is known of a loop's index: that a slice fits, say.
            sites = Sites()
        else:
            if not record.guesses.are_made or record.guesses.can_be_undone(record):
                return planned_program(name, location, record, results, result, options, workspaces)
            may_guess, sites = False, Sites()


def _allows_guesses(options: Options) -> bool:
    """Only the CPU's executor can start a call again, and a guess may set memory aside."""
    return options.device is None and options.engine != "reference" and not options.memory_limit


def _call_failing(
    function: Callable[..., Any], on_return: Callable[[], None], /, *args: Any, **kwargs: Any
) -> Any:
    result = function(*args, **kwargs)
    on_return()
    return result
