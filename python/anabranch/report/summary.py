"""What `explain` tells of a plan."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, fields

from anabranch import files
from anabranch.errors import error
from anabranch.report.profile import printable
from anabranch.report.sections import Detail, Section


@dataclass(frozen=True, kw_only=True)
class Fallback:
    """An op, or a whole function, that runs in Python."""

    __module__ = "anabranch.types"

    op: str
    reason: str
    location: str

    def __str__(self) -> str:
        return f"{self.op} at {self.location}: {self.reason}"


@dataclass(frozen=True, kw_only=True)
class RefusedFusion:
    """An op that uses another's result, but is in another kernel."""

    __module__ = "anabranch.types"

    producer: str
    consumer: str
    """Each an op and its location."""
    reason: str

    def __str__(self) -> str:
        return f"{self.consumer} after {self.producer}: {self.reason}"


@dataclass(frozen=True, kw_only=True)
class ScopeFusion:
    """Nodes of a graph that a scope pass has replaced, or would have."""

    __module__ = "anabranch.types"

    pass_name: str
    name: str
    """That of what takes their place."""
    nodes: tuple[str, ...]
    refusal: str | None
    """Why they were left as they are, if they were."""

    def __str__(self) -> str:
        outcome = "fused" if self.refusal is None else f"refused: {self.refusal}"
        return f"{self.pass_name} at '{self.name}': {outcome}"


@dataclass(frozen=True, kw_only=True)
class Loop:
    """What became of a loop in the source."""

    __module__ = "anabranch.types"

    location: str
    is_rolled: bool
    """Whether the plan has it as a loop. If not, Python ran it."""
    is_in_kernel: bool = False
    """Whether it is one native kernel, or part of one."""
    is_parallel: bool = False
    """Whether its iterations run on all threads."""
    reason: str

    def __str__(self) -> str:
        outcome = "rolled" if self.is_rolled else "unrolled"
        outcome += ", in one kernel" * self.is_in_kernel + " on all threads" * self.is_parallel
        return f"{self.location}: {outcome}: {self.reason}"


@dataclass(frozen=True, kw_only=True)
class Boundary:
    """A value, or a control edge, that passes from one partition to another."""

    __module__ = "anabranch.types"

    pair: int
    """The number that its End and its PlaceHolder carry."""
    value: str
    is_control: bool
    producer: int
    consumer: int
    """The ranks of the two partitions."""
    engines: tuple[str | None, str | None]
    copy: tuple[str, str] | None
    """From which device to which the value has to be copied."""
    reason: str

    def __str__(self) -> str:
        first, second = (engine or "data" for engine in self.engines)
        ends = f"from {self.producer} ({first}) to {self.consumer} ({second})"
        return f"{self.value} {ends}{', copied' if self.copy else ''}: {self.reason}"


@dataclass(frozen=True, kw_only=True)
class Report:
    __module__ = "anabranch.types"

    name: str
    kernels: int
    """Launches and matrix products. Those that run tile by tile together count as one."""
    partitions: int
    """Runs of instructions on one engine."""
    streams: int
    """The most that any one body has."""
    events: int
    """Waits of one stream for another."""
    arena_bytes: int
    lower_bound_bytes: int
    """The most temporary bytes live at once in the chosen order."""
    fallbacks: list[Fallback]
    listing: str = field(repr=False)
    """The plan's instructions, one per line, under their streams."""
    loops: list[Loop] = field(default_factory=list)
    boundaries: list[Boundary] = field(default_factory=list)
    """Between the partitions of a graph that is shared out among engines."""
    broken_groups: dict[str, str] = field(default_factory=dict)
    """The groups of nodes that could not stay together, each with the reason."""
    scope_fusions: list[ScopeFusion] = field(default_factory=list, repr=False)
    """What the scope passes have made of a graph, and what was refused."""
    _details: tuple[Detail, ...] = field(default=(), repr=False, compare=False)

    def __setstate__(self, state: dict[str, object]) -> None:
        """Members that are newer than the pickle get their defaults."""
        made = {
            it.name: it.default_factory() for it in fields(self) if callable(it.default_factory)
        }
        vars(self).update(made | state)

    @property
    def refused_fusions(self) -> list[RefusedFusion]:
        """Each once, however often the plan has it."""
        refusals = (
            RefusedFusion(
                producer=f"{first.op} at {first.location}",
                consumer=f"{second.op} at {second.location}",
                reason=reason,
            )
            for section in self._sections()
            for first, second, reason in section.unfused
        )
        return list(dict.fromkeys(refusals))

    def to_html(self) -> str:
        """One page that needs nothing else."""
        from anabranch.report import page

        return page.render(self.name, str(self), self._sections())

    def to_dot(self) -> str:
        """The graph of instructions, for Graphviz."""
        from anabranch.report import dot

        return dot.render(self.name, self._sections())

    def save(self, path: files.AnyPath) -> None:
        """Write it in the form that the name's ending says: .html, .dot or .txt."""
        forms: dict[str, Callable[[], str]] = {
            ".html": self.to_html,
            ".dot": self.to_dot,
            ".txt": lambda: f"{self}\n",
        }
        if (form := forms.get(files.as_path(path).suffix.lower())) is None:
            raise error(ValueError, f"the name {path} must end in .html, .dot or .txt")
        files.write_text(path, form())

    def _repr_html_(self) -> str:
        from anabranch.report import page

        return page.framed(self.to_html())

    def _sections(self) -> list[Section]:
        return [section for detail in self._details for section in detail.root.family()]

    def __str__(self) -> str:
        rows = {
            "kernels": self.kernels,
            "partitions": self.partitions,
            "streams": self.streams,
            "events": self.events,
            "arena": f"{self.arena_bytes:,} bytes (lower bound {self.lower_bound_bytes:,})",
            "fallbacks": len(self.fallbacks),
        }
        lines = [f"plan of {self.name}", *(f"  {name:<12}{value}" for name, value in rows.items())]
        # An unrolled loop repeats its fallbacks.
        lines += dict.fromkeys(f"    {fallback}" for fallback in self.fallbacks)
        if self.scope_fusions:
            made = Counter(it.pass_name for it in self.scope_fusions if it.refusal is None)
            counts = ", ".join(f"{count} {name}" for name, count in made.items())
            lines.append(f"  {'composites':<12}{counts or 0}")
            lines += (f"    {it}" for it in self.scope_fusions if it.refusal is not None)
        if refusals := self.refused_fusions:
            lines.append(f"  {'not fused':<12}{len(refusals)}")
            for reason in dict.fromkeys(it.reason for it in refusals):
                lines.append(f"    {reason}:")
                pairs = (it for it in refusals if it.reason == reason)
                lines += (f"      {it.consumer} after {it.producer}" for it in pairs)
        if self.loops:
            lines.append(f"  {'loops':<12}{len(self.loops)}")
            lines += (f"    {loop}" for loop in self.loops)
        if self.boundaries:
            lines.append(f"  {'boundaries':<12}{len(self.boundaries)}")
            lines += (f"    {boundary}" for boundary in self.boundaries)
        lines += (f"  the group {it!r} is broken: {why}" for it, why in self.broken_groups.items())
        return "\n".join(map(printable, lines))
