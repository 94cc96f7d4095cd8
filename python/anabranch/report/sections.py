"""A plan's instructions, streams and arena. `rust/core/src/plan/outline.rs` has the raw form."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from anabranch import _pickles
from anabranch.concurrency import cached_property

_MOST_NAMED = 4


class Source(NamedTuple):
    """An op of the user's."""

    op: str
    location: str
    scope: str


@dataclass
class Task:
    """One instruction."""

    kind: str
    engine: str
    sources: list[Source]
    nanoseconds: float
    """The planner's estimate."""
    stream: int = 0
    start: float = 0.0
    """When it could start, by the estimates."""

    @property
    def name(self) -> str:
        counts = Counter(it.op.removeprefix("onnx::") for it in self.sources)
        names = [op if count == 1 else f"{count} {op}" for op, count in counts.items()]
        return ", ".join(names[:_MOST_NAMED]) + ", ..." * (len(names) > _MOST_NAMED)

    @property
    def location(self) -> str:
        return self.sources[0].location

    @property
    def scope(self) -> str:
        """That of most of its ops that have one."""
        counts = Counter(it.scope for it in self.sources if it.scope)
        return max(counts, key=counts.__getitem__, default="")


class Block(NamedTuple):
    offset: int
    size: int
    first: int
    last: int
    """The tasks that start and end its life."""


@dataclass
class Section:
    """A plan, or the body of one of its branches or loops."""

    title: str
    tasks: list[Task]
    streams: list[str]
    edges: list[tuple[int, int]]
    events: list[tuple[int, int]]
    blocks: list[Block]
    unfused: list[tuple[Source, Source, str]]
    lanes: list[list[int]]
    """The tasks of each stream."""
    bodies: dict[int, list["Section"]] = field(default_factory=dict)

    def family(self) -> Iterator["Section"]:
        yield self
        for bodies in self.bodies.values():
            for body in bodies:
                yield from body.family()

    def instructions(self) -> Iterator[tuple[Task, str]]:
        """With their streams, in the order in which the executor numbers them."""
        for stream, numbers in zip(self.streams, self.lanes, strict=True):
            for number in numbers:
                yield (task := self.tasks[number]), stream
                for body in self.bodies.get(number, ()) if task.kind != "nest" else ():
                    for inner, name in body.instructions():
                        yield inner, stream if len(body.streams) == 1 else f"{stream} / {name}"


class Detail:
    """Costs next to nothing until it is looked at."""

    def __init__(
        self, title: str, outline: Any, origins: Sequence[Any], scopes: Sequence[str]
    ) -> None:
        self._title, self._outline, self._origins, self._scopes = title, outline, origins, scopes

    def __reduce__(self) -> tuple[Any, ...]:
        origins = [(it.name, it.location, it.engine) for it in self._origins]
        return _pickles.reduced("outline", self._title, self._text(), origins, [*self._scopes])

    def _text(self) -> str:
        return self._outline if isinstance(self._outline, str) else self._outline.to_json()

    @cached_property
    def root(self) -> Section:
        return self._section(self._title, json.loads(self._text()))

    def _source(self, number: int) -> Source:
        origin = self._origins[number]
        return Source(origin.name, origin.location, self._scopes[number])

    def _section(self, title: str, raw: dict[str, Any]) -> Section:
        from anabranch.ops.engines import ENGINES

        tasks, bodies = [], {}
        for number, fields in enumerate(raw["tasks"]):
            sources = [self._source(it) for it in dict.fromkeys(fields["origins"])]
            engine = self._origins[fields["origins"][0]].engine or ENGINES[fields["engine"]].name
            tasks.append(task := Task(fields["kind"], engine, sources, fields["nanoseconds"] or 0))
            roles = ["test of ", ""] if len(fields["bodies"]) == 2 else [""]
            if fields["bodies"]:
                bodies[number] = [
                    self._section(f"{role}{task.kind} at {task.location}", body)
                    for role, body in zip(roles, fields["bodies"], strict=True)
                ]
        _time(tasks, raw)
        streams = [it or f"stream {number}" for number, it in enumerate(raw["labels"])]
        edges, events = ([*dict.fromkeys(map(tuple, raw[it]))] for it in ("edges", "events"))
        unfused = [(self._source(a), self._source(b), why) for a, b, why in raw["unfused"]]
        blocks = _blocks(tasks, raw)
        return Section(
            title, tasks, streams, edges, events, blocks, unfused, raw["streams"], bodies
        )


class _Origin(NamedTuple):
    """What a report needs of the tracer's."""

    name: str
    location: str
    engine: str | None


def unpickled(title: str, outline: str, origins: list[Any], scopes: list[str]) -> Detail:
    return Detail(title, outline, [_Origin(*it) for it in origins], scopes)


def _time(tasks: list[Task], raw: dict[str, Any]) -> None:
    earlier: dict[int, list[int]] = {}
    for stream, numbers in enumerate(raw["streams"]):
        for position, number in enumerate(numbers):
            tasks[number].stream, earlier[number] = stream, numbers[max(position - 1, 0) : position]
    for sender, receiver in raw["events"]:
        earlier[receiver].append(sender)
    for number in raw["order"]:
        ends = (tasks[it].start + tasks[it].nanoseconds for it in earlier[number])
        tasks[number].start = max(ends, default=0.0)


def _blocks(tasks: list[Task], raw: dict[str, Any]) -> list[Block]:
    users: dict[int, list[int]] = {}
    for task, block in raw["uses"]:
        users.setdefault(block, []).append(task)
    return [
        Block(
            raw["blocks"][block][0],
            raw["blocks"][block][1],
            min(numbers, key=lambda it: tasks[it].start),
            max(numbers, key=lambda it: tasks[it].start + tasks[it].nanoseconds),
        )
        for block, numbers in users.items()
        if raw["blocks"][block][1]
    ]
