"""Gives a Plan its machine code, its Python calls and the slots of its buffers."""

from collections.abc import Callable
from functools import partial

import numpy as np

from anabranch import _native
from anabranch.codegen.llvm import loops, nests
from anabranch.codegen.native import load_kernels
from anabranch.engines import reference
from anabranch.errors import Error, located
from anabranch.report import Fallback
from anabranch.trace.entries import Call, External, Origin
from anabranch.trace.record import Record
from anabranch.trace.results import Results
from anabranch.trace.script import Frame, Script, Slot
from anabranch.trace.views import Array


def bind(
    plan: _native.Plan, record: Record, results: Results, result: Slot, threads: int | None
) -> tuple[_native.BoundPlan, list[Fallback]]:
    frame, (calls, fallbacks) = record.frame, host_calls(plan, record)
    buffers, call_ends = plan.last_uses()
    last_uses = [(record.externals[buffer], end) for buffer, end in buffers]
    dead = releases(last_uses, calls, call_ends, kept_slots(results.after, result))
    hosts = [
        ([frame.constant(call.function), *call.objects], call.target, call.results, released)
        for call, released in zip(calls, dead, strict=True)
    ]
    externals = [(external, _frozen(frame, external)) for external, _ in last_uses]
    fail = frame.constant(partial(failure, record.origins))
    fail = record.guesses.undoing(record, results.before, fail)
    code = load_kernels(plan.kernels(), loops.render) + load_kernels(plan.nests(), nests.render)
    return _native.BoundPlan(plan, code, threads, externals, hosts, fail), fallbacks


def host_calls(plan: _native.Plan, record: Record) -> tuple[list[Call], list[Fallback]]:
    """The call that carries out each host instruction, and what the report says of it."""
    calls, fallbacks, unused = [], [], record.frame.new_slot()
    for kind, op, attribute, literals, number, reason in plan.host_nodes():
        origin = record.origins[number]
        fallbacks.append(Fallback(op=origin.name, reason=reason, location=origin.location))
        if kind == "call":
            call = record.calls[number]
        else:
            arrays = [None if fields is None else reference.literal(*fields) for fields in literals]
            call = Call(partial(_run_node, kind, op, attribute, arrays), [], unused)
        calls.append(call._replace(function=partial(_blamed_on, origin, call.function)))
    return calls, fallbacks


def kept_slots(after: Script, result: Slot) -> set[Slot]:
    """Those that are read after the Plan has run."""
    return {result, *(slot for step in after.steps for slot in step.operands)}


def _frozen(frame: Frame, external: External) -> Array | None:
    """The array, if it is a constant of the record that nothing can write."""
    if external.kind != "input" or external.slot >= 0:
        return None
    array = frame.constants[~external.slot]
    return array if isinstance(array, np.ndarray) and not array.flags.writeable else None


def releases(
    last_uses: list[tuple[External, int]], calls: list[Call], call_ends: list[int], kept: set[Slot]
) -> list[list[Slot]]:
    """For each call, the results of earlier ones that nothing needs any more when it starts."""
    ends = {call.target: end for call, end in zip(calls, call_ends, strict=True)}
    for call, end in zip(calls, call_ends, strict=True):
        ends.update((slot, end) for slot in call.objects if slot in ends)
    for external, calls_until_last_use in last_uses:
        if external.kind == "result":
            ends[external.slot] = calls_until_last_use
    dead: list[list[Slot]] = [[] for _ in calls]
    for slot, end in ends.items():
        if end < len(calls) and slot not in kept:
            dead[end].append(slot)
    return dead


def _run_node(
    kind: str, op: str | None, attribute: int, literals: list[Array | None], *arrays: Array
) -> None:
    remaining = iter(arrays)
    inputs = [] if kind == "count" else [next(remaining) if it is None else it for it in literals]
    reference.run(kind, op, attribute, inputs, list(remaining))


@np.errstate(all="ignore")
def _blamed_on(origin: Origin, function: Callable[..., object], *operands: object) -> object:
    try:
        return function(*operands)
    except reference.FailedCheckError as failure:
        raise origin.error(failure.bound, failure.culprit) from None
    except Error:
        raise
    except Exception as cause:
        raise located(cause, origin.location, f"{origin.name}: ") from cause


def failure(
    origins: list[Origin], number: int, bound: tuple[int, int] | None, culprit: int
) -> Error:
    return origins[number].error(bound, culprit)
