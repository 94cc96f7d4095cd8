"""Hands a Plan to the CUDA engine, as the last step of the script that comes before it."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from anabranch import _native
from anabranch.engines.cuda import driver
from anabranch.engines.cuda.description import Buffer, Check, Description, Host, Streams, walk
from anabranch.engines.cuda.running import DevicePlan
from anabranch.engines.cuda.workspace import Workspace
from anabranch.errors import FallbackWarning
from anabranch.report import Fallback
from anabranch.trace import binding
from anabranch.trace.entries import Call
from anabranch.trace.extents import varies
from anabranch.trace.overlaps import Span
from anabranch.trace.record import Record
from anabranch.trace.results import Results
from anabranch.trace.script import Script, Slot, Step

_NO_CONDITIONALS = (
    "the driver has no conditional nodes, which need CUDA 12.4, so the host drives them, "
    "and waits for the device at each test"
)


def lend_results(record: Record, after: Script, result: Slot) -> None:
    """Before planning: what a call returns is copied to the device anyway, so unless the caller
    gets it, it may as well go to the arena.
    """
    kept = binding.kept_slots(after, result)
    for buffer, external in record.externals.items():
        if external.kind == "result" and external.slot not in kept:
            record.graph.make_temporary(buffer)


def bind_to_device(
    plan: _native.Plan,
    record: Record,
    results: Results,
    result: Slot,
    spans: list[Span],
    workspaces: dict[int, list[Workspace]],
    *,
    tf32: bool,
    location: str,
) -> tuple[Slot, list[Fallback]]:
    """Gives the slot in which a run leaves the symbols. Nothing is captured until the first."""
    assert record.device is not None
    device, frame = driver.connect(record.device), record.frame
    symbols, streams = plan.instructions()
    calls, fallbacks = binding.host_calls(plan, record)
    last_uses, call_ends = plan.last_uses()
    buffers = list(_buffers(record, [buffer for buffer, _ in last_uses], spans))
    read_after = binding.kept_slots(results.after, result)
    made = [*(it.key for it in buffers if it.kind == "result"), *(it.target for it in calls)]
    kept = [slot for slot in dict.fromkeys(made) if slot in read_after]
    dead = binding.releases([], calls, call_ends, read_after)
    reported = list(_splits(streams, calls, fallbacks))
    if not device.has_conditionals and any(depth for _, depth in walk(streams)):
        reason = _NO_CONDITIONALS
        reported.append(Fallback(op="branches and loops", reason=reason, location=location))
    description = Description(
        streams=streams,
        kernels=plan.kernels(),
        symbols=symbols,
        arena_bytes=plan.arena_bytes,
        buffers=buffers,
        hosts=[
            Host(*call, releases, partial(_report_uncaptured, reported, fallback))
            for call, releases, fallback in zip(calls, dead, fallbacks, strict=True)
        ],
        constants={it.key: frame.constants[~it.key] for it in buffers if it.kind == "constant"},
        kept=kept,
        can_fail=_can_fail(streams, record),
        failure=partial(binding.failure, record.origins),
        needs_symbols=any(map(_reads_symbols, results.after.steps)),
        tf32=tf32,
    )
    run = DevicePlan(description, device, workspaces.setdefault(record.device, []))
    before = results.before
    returned = before.call(run, *run.operands)
    for position, slot in enumerate(kept, 1):
        before.steps.append(Step("item", slot, (returned, frame.constant(position)), None))
    return before.make("item", returned, frame.constant(0)), reported


def _buffers(record: Record, externals: list[int], spans: list[Span]) -> Iterator[Buffer]:
    on_host = {storage.slot for storage, array in record.inputs if isinstance(array, np.ndarray)}
    written = {slot for span in spans if span.written for slot, _ in span.members}
    for kind, slot, offset in (record.externals[buffer] for buffer in externals):
        is_written = kind in ("output", "result") or slot in written
        if kind == "scalar" or kind == "result":
            yield Buffer(kind, slot, offset, is_written)
        elif slot < 0:
            yield Buffer("constant", slot, offset, is_written)
        else:
            yield Buffer("host array" if slot in on_host else "array", slot, offset, is_written)


def _can_fail(streams: Streams, record: Record) -> bool:
    """A loop may never end, but that is no reason to wait for it."""

    def is_real(check: Check) -> bool:
        # Without axes to blame, it only loads a value that is sure to be in range.
        return bool(record.origins[check[0]].axes)

    return any(
        (it[0] == "launch" and it[-1]) or (it[0] == "index" and is_real(it[-1]))
        for it, _ in walk(streams)
    )


def _reads_symbols(step: Step) -> bool:
    detail: Any = step.detail
    if step.action == "view":
        return bool(detail[-1]) or varies(detail[0].shape)
    return step.action == "evaluate" and bool(detail[-1])


def _splits(streams: Streams, calls: list[Call], fallbacks: list[Fallback]) -> Iterator[Fallback]:
    depths = {it[1]: depth for it, depth in walk(streams) if it[0] == "host"}
    for number, (call, fallback) in enumerate(zip(calls, fallbacks, strict=True)):
        if call.place != "captured":
            how = "runs on copies on the host" if call.place == "host" else "runs in CuPy"
            reason = f"{fallback.reason}, so it {how} and splits the CUDA graph"
            if depths[number]:
                reason += ", and the host drives the branches and loops around it"
            yield replace(fallback, reason=reason)


def _report_uncaptured(reported: list[Fallback], fallback: Fallback, why: str) -> None:
    """This comes to light only at the first run."""
    fallback = replace(fallback, reason=f"it splits the CUDA graph, because {why}")
    if fallback not in reported:
        reported.append(fallback)
        warnings.warn(str(fallback), FallbackWarning, stacklevel=1)
