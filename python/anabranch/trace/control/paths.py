"""Traces code that may run any number of times, none included."""

import dis
from collections.abc import Callable
from typing import Generic, NamedTuple, NoReturn, TypeVar

import numpy as np

from anabranch.errors import Error, error
from anabranch.trace.arrays import nodes
from anabranch.trace.entries import Origin
from anabranch.trace.frames import is_users, under_handler
from anabranch.trace.record import current
from anabranch.trace.refusals import Raises
from anabranch.trace.views import Region

T = TypeVar("T")

_NOT_DUE_TO_STAND_INS = (ValueError, LookupError, ArithmeticError, AssertionError, RuntimeError)


class Path(NamedTuple, Generic[T]):
    region: Region
    result: T | None
    """None if the code always fails."""


class DeadEnd(BaseException):
    """Every way through the code so far ends in a check that fails."""


class _DisagreementError(Exception):
    """The cause of an error in the program itself, which is one whether or not the code runs."""


def trace(code: Callable[[], T], region: Region) -> Path[T]:
    """Record code in a new region. An error that it raises becomes a check that fails."""
    record = current()
    with record.inside(region):
        try:
            return Path(region, code())
        except DeadEnd:
            pass
        except Exception as cause:
            if (origin := _as_failure(cause)) is None:
                # A handler around the branch would run whichever way it went.
                record.refuse_under_handler("a branch or loop")
                raise
            record.add("check", [nodes.copy(np.False_)], [], origin=origin)
    return Path(region, None)


def _as_failure(cause: Exception) -> Origin | None:
    """The same error for a check to raise, if plain Python is sure to raise it here."""
    if isinstance(cause.__cause__, _DisagreementError):
        return None
    if isinstance(cause, Error):
        return Origin("", "an operation", failure=(type(cause).__bases__[-1], str(cause)))
    traceback = cause.__traceback__
    while traceback is not None and traceback.tb_next is not None:
        traceback = traceback.tb_next
    if traceback is None or not is_users(traceback.tb_frame):
        return None
    is_meant = dis.opname[traceback.tb_frame.f_code.co_code[traceback.tb_lasti]] == "RAISE_VARARGS"
    is_plain = (
        (is_meant or isinstance(cause, _NOT_DUE_TO_STAND_INS))
        and not isinstance(cause, RecursionError | StopIteration)
        and all(type(it) is str for it in cause.args)
    )
    if not is_plain:
        return None
    location = f"{traceback.tb_frame.f_code.co_filename}:{traceback.tb_lineno}"
    return Origin(location, "a raise", failure=(type(cause), str(cause)))


def give_up() -> NoReturn:
    """End the current region, which never gets this far."""
    record = current()
    if record.region.depth == 0:
        record.refuse("both branches raise an error", Raises)
    raise DeadEnd


def disagree(kind: type, subject: str | None, difference: str) -> NoReturn:
    """Paths leave values that no one buffer can hold. Plain Python would not mind, so it is an
    error only if there is a `subject`: paths that the user asked for.
    """
    record = current()
    message = f"{subject or 'the paths of a branch or loop'} disagree in {difference}"
    if subject is None or under_handler() or record.open_contexts:
        record.refuse(message)
    raise error(kind, message, record.location()) from _DisagreementError()
