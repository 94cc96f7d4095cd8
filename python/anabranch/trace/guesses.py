"""Lets a plan rest on a guess about the caller's data, such as that no index passes `minlength`.

A check in the plan tests each guess. If one is wrong, the run is undone and the call starts again,
and from then on the function is traced without guesses. So a guess never shows in a result.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from anabranch._native import WrongGuessError
from anabranch.errors import Error
from anabranch.trace.script import Script, Slot
from anabranch.trace.views import Array, Storage, View

if TYPE_CHECKING:
    from anabranch.trace.record import Record

_ALWAYS_SAVED = 2**16
_SAVED_PER_ELEMENT = 128
"""The bytes of the caller's arrays that are worth copying at each call for the sake of undoing it:
in any case, and for each element that a guess is about."""


class Guesses:
    """Those of one record."""

    def __init__(self, are_allowed: bool = False) -> None:
        self.are_allowed, self.are_made = are_allowed, False
        self.repeatable_calls = 0
        """How many of the record's opaque calls are NumPy's, which may as well run twice."""
        self._elements = 0
        self._is_in_loop = self._follows_write = self._follows_effect = False

    def assume(self, record: "Record", condition: View) -> None:
        """Go on as if the condition held everywhere. The next node must be one that can fail and
        joins no kernel, or a later write or failure could overtake the check.
        """
        assert self.are_allowed and record.origin is not None
        failure = WrongGuessError, f"{record.origin.name} gave a longer array than expected"
        record.add("check", [condition], [], origin=record.origin._replace(failure=failure))
        self.are_made = True
        self._elements += condition.storage.size
        self._is_in_loop |= record.region.loop.depth > 0
        self._note_what_precedes(record)

    def can_be_undone(self, record: "Record") -> bool:
        """Asked of a finished record."""
        if self._is_in_loop:
            self._note_what_precedes(record)
        saved = sum(storage.size for storage in self._to_save(record))
        is_cheap = saved <= _ALWAYS_SAVED + _SAVED_PER_ELEMENT * self._elements
        return is_cheap and not self._follows_effect

    def undoing(self, record: "Record", before: Script, fail: Slot) -> Slot:
        """Wraps the function that makes a failed check's error, so that it also undoes the run."""
        slots = [it.slot for it in self._to_save(record) if it.slot is not None]
        return before.call(_save, fail, *slots) if slots else fail

    def _note_what_precedes(self, record: "Record") -> None:
        self._follows_write |= any(storage.writes for storage, _ in record.inputs)
        self._follows_effect |= len(record.calls) > self.repeatable_calls

    def _to_save(self, record: "Record") -> list[Storage]:
        return [it for it, _ in record.inputs if it.writes and self._follows_write]


def _save(fail: Callable[..., Error], *arrays: Array) -> Callable[..., Error]:
    return partial(_undo, fail, [(array, np.copy(array)) for array in arrays])


def _undo(fail: Callable[..., Error], saved: list[tuple[Array, Array]], *details: object) -> Error:
    failure = fail(*details)
    if isinstance(failure, WrongGuessError):
        for array, original in saved:
            array[...] = original
    return failure
