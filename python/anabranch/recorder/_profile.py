"""Times the ops of a plan, one at a time."""

from collections.abc import Sequence
from time import perf_counter

from anabranch import devices
from anabranch.recorder._capture import run_call
from anabranch.recorder._plan import RecorderPlan
from anabranch.recorder._replay import Replay, blame
from anabranch.report.profile import Profile
from anabranch.timing import Span


def add_spans(replay: Replay, spans: list[Span]) -> None:
    """Runs the plan once on this thread, so that no op's time takes in a wait for another."""
    if (device := replay.plan._device) is not None:
        with devices.entered(device):
            return _add_device_spans(replay, device, spans)
    for op, function, arguments in replay.in_order():
        start = perf_counter()
        try:
            function(*arguments)
        except BaseException as failure:
            blame(failure, replay.plan._graph, op)
            raise
        spans.append((op, start, perf_counter()))
    return None


def _add_device_spans(replay: Replay, device: int, spans: list[Span]) -> None:
    from anabranch.engines.cuda.timing import Clock

    clock, stream = Clock(), devices.driver().connect(device).current_stream()
    for call in replay.in_order():
        clock.start(call[0], stream)
        run_call(replay.plan._graph, call)
        clock.stop(stream)
    spans += clock.take()


def summarise(
    plan: RecorderPlan, names: Sequence[str], seconds: list[float], last: list[Span]
) -> Profile:
    """A name with slashes, such as "block1/conv", puts its op in a scope."""
    streams = {op: f"stream {number}" for number, ops in enumerate(plan.streams) for op in ops}
    return Profile(
        tuple(names),
        tuple(seconds),
        tuple(f"op {op}" for op in range(len(names))),
        tuple(name.rpartition("/")[0] for name in names),
        tuple(streams[op] for op in range(len(names))),
        tuple((op, start - last[0][1], end - last[0][1]) for op, start, end in last),
    )
