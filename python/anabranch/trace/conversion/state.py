"""Python's variables as the flat lists of leaves that branches and loops carry."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CellType
from typing import Any, NamedTuple

import numpy as np

from anabranch.errors import error
from anabranch.trace.arrays import nodes
from anabranch.trace.control.branches import Leaves
from anabranch.trace.control.joins import ABSENT
from anabranch.trace.record import current
from anabranch.trace.refusals import Raises, Rebound
from anabranch.trace.sites import Site

Structure = tuple[type, tuple["Structure", ...]] | None
"""That of nested tuples. Anything else is a leaf."""


class Unsure:
    """What a variable holds that is not bound on every path. Rewritten code never lets it out."""

    __slots__ = ("is_bound", "name", "value")

    def __init__(self, name: str, is_bound: Any, value: Any) -> None:
        self.name, self.is_bound, self.value = name, is_bound, value


def read(value: Any) -> Any:
    """The value of a variable that may be unsure."""
    if type(value) is not Unsure:
        return value
    message = f"cannot access local variable {value.name!r} where it is not associated with a value"
    return required(value, UnboundLocalError, message)


def required(unsure: Unsure, kind: type[Exception], message: str) -> Any:
    """Its value, and an error on the paths where it has none."""
    record = current()
    if unsure.value is ABSENT:
        if not record.region.depth:
            # The loop that was to bind it may fail first, and Python knows with what.
            record.refuse(message, Raises)
        raise error(kind, message, record.location())
    with record.operation(f"reading {unsure.name}"):
        nodes.require(unsure.is_bound.window, kind, message)
    return unsure.value


def unchecked(value: Any) -> Any:
    return value.value if type(value) is Unsure else value


class FrozenList(tuple[Any, ...]):
    pass


class FrozenDict(tuple[Any, ...]):
    """The keys, and then the values."""


def thawed(result: Any) -> Any:
    """What a function returns. Every path has bound it, though the flags do not show that."""
    kind = type(result := unchecked(result))
    if kind not in (tuple, FrozenList, FrozenDict):
        return result
    items = [*map(thawed, result)]
    if kind is FrozenDict:
        return dict(zip(items[: len(items) // 2], items[len(items) // 2 :], strict=True))
    if kind is FrozenList:
        return items
    return result if all(map(operator.is_, items, result)) else tuple(items)


class State(NamedTuple):
    """The variables that a branch or loop assigns."""

    names: Sequence[str]
    cells: Sequence[CellType]
    """Those that are read later, or in a later iteration."""
    code: object = None
    """Leads to all the Python objects that the branch or loop can reach."""
    scratch: Sequence[CellType] = ()
    foreign: Sequence[str] = ()
    """The names that belong to a function further out."""

    @classmethod
    def of(cls, site: Site, body: Any, test: object = None) -> "State":
        cells = dict(zip(body.__code__.co_freevars, body.__closure__ or (), strict=True))
        carried, scratch = ([cells[it] for it in group] for group in (site.carried, site.scratch))
        return cls(site.carried, carried, (body, test), scratch, site.foreign)

    def including(self, places: Sequence[Any]) -> "State":
        """With attributes, items and globals, which behave like cells."""
        names = [f"{it.name}@{at}" for at, it in enumerate(places, len(self.names))]
        foreign = [*self.foreign, *names]
        return self._replace(
            names=[*self.names, *names], cells=[*self.cells, *places], foreign=foreign
        )

    def get(self) -> list[Any]:
        return [_contents(it) for it in self.cells]

    def set(self, values: Sequence[Any]) -> None:
        for name, cell, value in zip(self.names, self.cells, values, strict=True):
            if value is ABSENT:
                value = Unsure(name, np.False_, ABSENT)
            if type(value) is Unsure and name in self.foreign:
                current().refuse(f"{label(name)} is not bound on every path")
            cell.cell_contents = value

    def finish(self, values: Sequence[Any]) -> None:
        """Leave these values behind, and nothing that is only right on some path."""
        self.set(values)
        for cell in self.scratch:
            del cell.cell_contents

    def after(self, values: Sequence[Any], run: Callable[[], object]) -> list[Any]:
        """What code that is only being traced makes of these values. It may change nothing else."""
        self.set(values)
        with current().without_effects((self.code, run), may_rebind=True):
            held, scratch = self.get(), [_contents(it) for it in self.scratch]
            try:
                run()
                return self.get()
            finally:
                self.finish(held)
                for cell, value in zip(self.scratch, scratch, strict=True):
                    if value is not ABSENT:
                        cell.cell_contents = value


def carrying(site: Site, state: State, record: Callable[[State], None]) -> None:
    """Call `record` until the state that it is given has all the places that the code assigns."""
    known = current().sites.places.setdefault(site, [])
    own: list[Any] = []
    while True:
        wider = state.including([*known, *own])
        before = wider.get()
        try:
            return record(wider)
        except Rebound as rebound:
            wider.set(before)
            for place in rebound.places:
                (known if place.is_outside else own).append(place)


def label(name: str) -> str:
    return "the result" if name.startswith("@") else name.partition("@")[0]


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


class Packing:
    """Each variable becomes a flag that says whether it is bound, and then its leaves."""

    def __init__(self, names: Sequence[str], structures: Sequence[Structure]) -> None:
        self._variables: list[tuple[str, Structure]] = []
        self.names: list[str] = []
        self.starts: dict[str, int] = {}
        """The position of each variable's first leaf, which follows its flag."""
        for name, structure in zip(names, structures, strict=True):
            self._variables.append((name, structure))
            self.starts[name] = len(self.names) + 1
            self.names += [label(name)] * (1 + len([*_leaves(ABSENT, structure)]))

    def pack(self, values: Sequence[Any]) -> Leaves:
        leaves: Leaves = []
        for (_, structure), held in zip(self._variables, values, strict=True):
            value = unchecked(held)
            if value is not ABSENT and _structure(value) != structure:
                current().refuse(
                    f"{self.names[len(leaves)]} does not have one structure on all paths"
                )
            leaves.append(held.is_bound if type(held) is Unsure else np.bool(value is not ABSENT))
            leaves += _leaves(value, structure)
        return leaves

    def unpack(self, leaves: Leaves) -> list[Any]:
        remaining, values = iter(leaves), []
        for name, structure in self._variables:
            is_bound, value = next(remaining), _build(structure, remaining)
            if type(is_bound) is np.bool:
                values.append(value if is_bound else ABSENT)
            else:
                values.append(Unsure(name, is_bound, value))
        return values


def structure_of(values: Iterable[Any], default: Structure = None) -> Structure:
    """That of the first value that is bound."""
    return next((_structure(it) for it in map(unchecked, values) if it is not ABSENT), default)


def _structure(value: Any) -> Structure:
    return (type(value), tuple(map(_structure, value))) if issubclass(type(value), tuple) else None


def _leaves(value: Any, structure: Structure) -> Iterator[Any]:
    if structure is None:
        yield value
        return
    for position, inner in enumerate(structure[1]):
        yield from _leaves(ABSENT if value is ABSENT else value[position], inner)


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    return tuple.__new__(structure[0], [_build(it, leaves) for it in structure[1]])
