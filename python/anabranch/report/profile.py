"""Measured times of a plan's instructions, or of a recorder's ops."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from anabranch import files
from anabranch.errors import error
from anabranch.options import integer
from anabranch.report.sections import Detail
from anabranch.timing import Span, device_spans

_MOST_ROWS = 30


@dataclass(frozen=True, match_args=False)
class Profile:
    """The tuples have one entry for each instruction, or each op of a recorder."""

    __module__ = "anabranch.types"

    names: tuple[str, ...]
    seconds: tuple[float, ...]
    """In one run, on average. That takes in every iteration of a loop."""
    locations: tuple[str, ...]
    scopes: tuple[str, ...]
    streams: tuple[str, ...]
    _spans: tuple[Span, ...] = field(repr=False)
    """Of the last run."""

    def total(self, containing: str = "") -> float:
        """The seconds in the entries whose name or scope contains this."""
        return sum((it for text, it in self._labelled() if containing in text), 0.0)

    def split(self, at: str) -> tuple[float, float]:
        """The seconds before the first entry whose name or scope contains `at`, and from it on."""
        found = (number for number, (text, _) in enumerate(self._labelled()) if at in text)
        first = next(found, len(self.names))
        return sum(self.seconds[:first], 0.0), sum(self.seconds[first:], 0.0)

    @property
    def backward(self) -> float:
        """The seconds in the entries with "backward", in any case, in their name or scope."""
        return sum((it for text, it in self._labelled() if "backward" in text.lower()), 0.0)

    @property
    def forward(self) -> float:
        """The seconds in all others."""
        return sum((it for text, it in self._labelled() if "backward" not in text.lower()), 0.0)

    def by_op(self) -> dict[str, float]:
        """Like the two below, the slowest first."""
        return _totals(zip(self.names, self.seconds, strict=True))

    def by_scope(self) -> dict[str, float]:
        """A scope takes in those inside it."""
        pairs = zip(self.scopes, self.seconds, strict=True)
        return _totals((outer, seconds) for scope, seconds in pairs for outer in _enclosing(scope))

    def by_stream(self) -> dict[str, float]:
        return _totals(zip(self.streams, self.seconds, strict=True))

    def save(self, path: files.AnyPath) -> None:
        """Write the last run as a Chrome trace, which Perfetto opens."""
        lanes = {name: number for number, name in enumerate(dict.fromkeys(self.streams), 1)}
        events: list[dict[str, Any]] = [
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": number, "args": {"name": name}}
            for name, number in lanes.items()
        ]
        for entry, start, end in self._spans:
            # Perfetto counts whole nanoseconds, and drops a span that runs into the next.
            first, last = round(start * 1e9), round(end * 1e9)
            times = {"ts": first / 1e3, "dur": max(last - first - 1, 0) / 1e3}
            place = {"pid": 1, "tid": lanes[self.streams[entry]]}
            notes = {"scope": self.scopes[entry], "location": self.locations[entry]}
            events.append({"ph": "X", "name": self.names[entry], **times, **place, "args": notes})
        files.write_text(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ns"}))

    def __str__(self) -> str:
        where = (f"{a}  {b}".rstrip() for a, b in zip(self.names, self.locations, strict=True))
        tables = {"op": _totals(zip(where, self.seconds, strict=True)), "scope": self.by_scope()}
        tables["stream"] = self.by_stream() if len(set(self.streams)) > 1 else {}
        passes = {"forward": self.forward, "backward": self.backward} if self.backward else {}
        lines = []
        for title, rows in (tables | {"in all": passes | {"total": self.total()}}).items():
            lines += [f"{'ms':>10}  {title}"] * bool(rows)
            shown = list(rows.items())[:_MOST_ROWS]
            lines += (f"{1e3 * seconds:>10.3f}  {printable(name)}" for name, seconds in shown)
            lines += [f"{'':>10}  and {len(rows) - _MOST_ROWS} more"] * (len(rows) > _MOST_ROWS)
        return "\n".join(lines)

    def _labelled(self) -> Iterator[tuple[str, float]]:
        for scope, name, seconds in zip(self.scopes, self.names, self.seconds, strict=True):
            yield f"{scope}\n{name}", seconds


def printable(text: str) -> str:
    """A user's name must not start a line, or send a terminal commands."""
    return (
        text
        if text.isprintable()
        else "".join(it if it.isprintable() else repr(it)[1:-1] for it in text)
    )


def _enclosing(scope: str) -> Iterator[str]:
    parts = [it for it in scope.split("/") if it]
    return ("/".join(parts[: depth + 1]) for depth in range(len(parts)))


def _totals(pairs: Iterable[tuple[str, float]]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for name, seconds in pairs:
        totals[name] = totals.get(name, 0.0) + seconds
    return dict(sorted(totals.items(), key=lambda it: -it[1]))


class Timing(NamedTuple):
    """Of one run of one plan. `rust/runtime/src/executor/timer.rs` describes the lists."""

    detail: Detail | None
    start: float
    totals: Sequence[tuple[int, float]]
    spans: Sequence[Span]


def time_call(function: Any, args: Any, kwargs: Any) -> tuple[Any, Timing]:
    """The result of one call of a jitted function, and its times."""
    token, start = device_spans.set(on_device := list[Span]()), time.perf_counter()
    try:
        result, program, totals, spans = function._timed(args, kwargs)
    finally:
        device_spans.reset(token)
    if on_device and not totals and program.notes.report._details:
        spans, totals = on_device, [(0, 0.0)] * (1 + max(it[0] for it in on_device))
        for number, first, last in spans:
            totals[number] = totals[number][0] + 1, totals[number][1] + last - first
    return result, Timing(next(iter(program.notes.report._details), None), start, totals, spans)


def measure(run: Callable[[], list[Timing]], runs: int, warm_up: int) -> Profile:
    """`run` gives a timing for each plan that it goes through."""
    runs, warm_up = integer("runs", runs, 1), integer("warm_up", warm_up)
    entries: dict[tuple[Detail, int], float] = {}
    for turn in range(warm_up + runs):
        for detail, _, totals, _ in (timings := run()):
            if detail is None:
                raise error(RuntimeError, "it runs as plain Python, so there is no plan to profile")
            for number, (calls, seconds) in enumerate(totals):
                if calls and turn >= warm_up:
                    entries[detail, number] = entries.get((detail, number), 0.0) + seconds
    details = dict.fromkeys(detail for detail, _ in entries)
    instructions = {detail: list(detail.root.instructions()) for detail in details}
    rows = [instructions[detail][number] for detail, number in entries]
    numbers: dict[object, int] = {key: number for number, key in enumerate(entries)}
    spans = [
        (numbers[detail, number], start - timings[0].start + first, start - timings[0].start + last)
        for detail, start, _, spans in timings
        for number, first, last in spans
    ]
    return Profile(
        tuple(task.name for task, _ in rows),
        tuple(seconds / runs for seconds in entries.values()),
        tuple(task.location for task, _ in rows),
        tuple(task.scope for task, _ in rows),
        tuple(stream for _, stream in rows),
        tuple(spans),
    )
