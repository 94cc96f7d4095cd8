"""What the tracer reads off the stack and the bytecode of the functions that it runs."""

import dis
import inspect
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any

SANDBOX_MARK = "__anabranch_sandbox__"
"""A key in the globals of every function that is being traced."""


def user_frames() -> Iterator[FrameType]:
    """The frames of the functions being traced, from the innermost out."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_users(frame):
            yield frame
        frame = frame.f_back


def call_site() -> tuple[tuple[CodeType, int], ...]:
    """Where the traced code is by now, and how it got there."""
    return tuple((frame.f_code, frame.f_lasti) for frame in user_frames())


def is_users(frame: FrameType) -> bool:
    return SANDBOX_MARK in frame.f_globals


def expects_extents(frame: FrameType) -> bool:
    """Whether the frame is the tracer's own. Any other sees a varying extent as a traced int."""
    module = frame.f_globals.get("__name__", "")
    return bool(module.startswith("anabranch.trace.")) and ".sandbox" not in module


def under_handler() -> bool:
    """Whether an exception raised now would reach an `except` or a `finally` of the user's."""
    return any(frame.f_lasti in span for frame in user_frames() for span in _guarded(frame.f_code))


def is_callee(frame: FrameType) -> bool:
    """Whether the value that the frame is loading starts a call expression."""
    return frame.f_lasti in _callee_offsets(frame.f_code)


def starts_a_full_loop(frame: FrameType) -> bool:
    """Whether a `for` with no way out goes through the result of the call that the frame makes."""
    return any(frame.f_lasti in span for span in _calls_before_full_loops(frame.f_code))


@lru_cache(maxsize=256)
def _calls_before_full_loops(code: CodeType) -> list[range]:
    steps = [it for it in dis.get_instructions(code) if it.opname != "EXTENDED_ARG"]
    spans = []
    for call, start, top in zip(steps, steps[1:], steps[2:], strict=False):
        if (call.opname, start.opname, top.opname) == ("CALL", "GET_ITER", "FOR_ITER"):
            body = (it for it in steps if top.offset < it.offset < top.argval)
            ends = (
                it.opname.startswith(("RETURN", "YIELD"))
                or (it.opcode in dis.hasjrel and not start.offset < it.argval < top.argval)
                for it in body
            )
            spans += [] if any(ends) else [range(call.offset, start.offset)]
    return spans


@lru_cache(maxsize=256)
def obstacle(code: CodeType) -> str | None:
    """What the code does that the interpreter would carry out without asking the sandbox."""
    if code.co_flags & inspect.CO_COROUTINE:
        return "is a coroutine"
    for previous, instruction in pairwise(_instructions(code)):
        if instruction.opname == "MATCH_CLASS":
            return "has a match statement on classes"
        if instruction.opname == "DELETE_GLOBAL":
            return "deletes a global"
        if instruction.opname == "IS_OP" and previous.argval in ("nan", "inf"):
            return f"compares with {previous.argval} by identity"
    return None


@lru_cache(maxsize=256)
def compares_identities(code: CodeType) -> bool:
    """Whether the code has an `is` on anything but a literal, such as None."""
    return any(
        instruction.opname == "IS_OP" and previous.opname != "LOAD_CONST"
        for previous, instruction in pairwise(_instructions(code))
    )


@lru_cache(maxsize=256)
def compares_bools_by_identity(code: CodeType) -> bool:
    return any(
        instruction.opname == "IS_OP" and type(previous.argval) is bool
        for previous, instruction in pairwise(_instructions(code))
    )


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


@lru_cache(maxsize=256)
def _callee_offsets(code: CodeType) -> frozenset[int]:
    starts = [(line, column) for line, _, column, _ in code.co_positions()]
    opcodes = zip(code.co_code[::2], starts, strict=True)
    calls = {start for opcode, start in opcodes if dis.opname[opcode] in ("CALL", "CALL_KW")}
    return frozenset(
        2 * at for at, start in enumerate(starts) if start in calls and None not in start
    )


@lru_cache(maxsize=256)
def _guarded(code: CodeType) -> list[range]:
    """The offsets whose exceptions reach an `except` or a `finally`."""
    if not code.co_exceptiontable:
        return []
    bytecode = dis.Bytecode(code)
    handlers = {
        first.offset
        for first, second in pairwise(bytecode)
        if first.opname == "PUSH_EXC_INFO" and second.opname != "WITH_EXCEPT_START"
    }
    entries = bytecode.exception_entries  # type: ignore[attr-defined]
    spans = [range(entry.start, entry.end) for entry in entries if entry.target in handlers]
    # A `with` or a comprehension inside the `try` has entries of its own, which re-raise into it.
    while nested := [
        it
        for it in entries
        if it.target not in handlers and _leads_to(it.target, entries, handlers)
    ]:
        handlers.update(entry.target for entry in nested)
        spans += [range(entry.start, entry.end) for entry in nested]
    return spans


def _leads_to(offset: int, entries: Sequence[Any], handlers: set[int]) -> bool:
    return any(entry.start <= offset < entry.end and entry.target in handlers for entry in entries)
