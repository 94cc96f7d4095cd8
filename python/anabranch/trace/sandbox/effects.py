"""Notices when a branch or a loop's body changes a Python object that was there before it.

Such code is traced once or a few times, but runs any number of times. So its only effects may be
writes to arrays.
"""

import gc
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import CellType, CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from anabranch.trace.control.paths import DeadEnd
from anabranch.trace.frames import SANDBOX_MARK
from anabranch.trace.record import Record
from anabranch.trace.refusals import Rebound
from anabranch.trace.sandbox import places
from anabranch.trace.sandbox.objects import Proxy, outside_of
from anabranch.trace.sandbox.places import Place
from anabranch.trace.values import Traced

if TYPE_CHECKING:
    from anabranch.trace.sandbox.lifting import Sandbox

_INERT = (type, ModuleType, CodeType, int, float, complex, str, bytes, type(None))
_NAMES = {CellType: "a variable", Proxy: "an object"}


@contextmanager
def forbidden(sandbox: "Sandbox", reachable: object, may_rebind: bool = False) -> Iterator[None]:
    """With `may_rebind`, new values in old places are taken back, and `Rebound` tells of them."""
    record, assigned = sandbox.record, sandbox.assignments()
    # Any code may reach what was lifted.
    before = _snapshot(record, [reachable, *(it.value for it in assigned)])
    holders = (
        [*(it for it, _ in before), *(it for it, _ in sandbox.holders())] if may_rebind else []
    )
    tables = {id(it): (it, table) for it in holders if (table := places.table(it)) is not None}

    def verify() -> None:
        rebound = _take_back(sandbox, tables) if may_rebind else []
        now = sandbox.assignments()
        if [it[2:4] for it in now] != [it[2:4] for it in assigned] or not _same(
            [it.value for it in now], [it.value for it in assigned]
        ):
            record.refuse("a branch or loop assigns to a variable or attribute from outside it")
        for item, parts in before:
            if not _same(_parts(item), parts):
                name = _NAMES.get(type(item), f"a {type(item).__name__}")
                record.refuse(f"a branch or loop changes {name} from outside it")
        if rebound:
            raise Rebound(rebound)

    try:
        yield
    except (Exception, DeadEnd):
        verify()
        raise
    verify()


def _take_back(sandbox: "Sandbox", tables: dict[int, tuple[Any, dict[Any, Any]]]) -> list[Place]:
    outside = {id(holder): (holder, original) for holder, original in sandbox.holders()}
    return [
        place
        for key, (holder, table) in (outside | tables).items()
        for place in places.take_back(holder, table, key in outside)
    ]


def _snapshot(record: Record, roots: Iterable[object]) -> list[tuple[object, Sequence[object]]]:
    seen: dict[int, tuple[object, Sequence[object]]] = {}
    pending = list(roots)
    while pending:
        item = pending.pop()
        if id(item) in seen or issubclass(type(item), _INERT):
            continue
        if type(item) is not Proxy and hasattr(type(item), "__next__"):
            record.refuse("a branch or loop uses an iterator from outside it")
        seen[id(item)] = item, (parts := _parts(item))
        pending += parts
    return list(seen.values())


def _parts(item: Any) -> Sequence[object]:
    """What an object holds, as far as a traced function can change it or get at it."""
    kind = type(item)
    if kind is Proxy:
        return _items(outside_of(item).assigned)
    if issubclass(kind, Traced):
        return []
    if kind is FunctionType:
        if SANDBOX_MARK not in item.__globals__:
            return []
        return [*(item.__closure__ or ()), item.__defaults__, item.__kwdefaults__, item.__dict__]
    if issubclass(kind, dict):
        return _items(item)
    # The sandbox's own helpers have no state that the function sees.
    return [] if kind.__module__.startswith("anabranch.") else gc.get_referents(item)


def _items(mapping: dict[Any, Any]) -> list[object]:
    # An OrderedDict has an order of its own.
    items = mapping.items() if hasattr(mapping, "move_to_end") else dict.items(mapping)
    return [part for item in items for part in item]


def _same(first: Sequence[object], second: Sequence[object]) -> bool:
    return len(first) == len(second) and all(a is b for a, b in zip(first, second, strict=True))
