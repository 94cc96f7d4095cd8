"""What else an array that leaves a region may be, and the flags that say so at run time."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from anabranch.trace import aliases
from anabranch.trace.arrays import nodes
from anabranch.trace.arrays.nodes import BOOL
from anabranch.trace.values import TracedArray
from anabranch.trace.views import Operand, Storage, View
from anabranch.trace.views import whole as whole


class Sharing(NamedTuple):
    """What else an array may be."""

    exact: dict[View, list[Operand]]
    """Itself and its homes, each with flags of which any one says so."""
    vague: dict[Storage, View]


def is_writeable_as(array: TracedArray, home: View) -> bool:
    links = (it for it in array.window.storage.links if it.at_home(array.window) == home)
    return array.writeable and all(it.writeable for it in links)


def sharing_of(view: View) -> Sharing:
    found = Sharing({view: [np.True_]}, {})
    for link in aliases.homes(view.storage):
        if link.flag is None or (home := link.at_home(view)) is None:
            found.vague[link.home.storage] = whole(link.home.storage)
        else:
            found.exact.setdefault(home, []).append(link.flag)
    return found


def neighbours(sharing: dict[int, Sharing]) -> list[tuple[int, int]]:
    """The pairs of a later and an earlier position that have a buffer in common."""
    users: dict[Storage, list[int]] = {}
    pairs: set[tuple[int, int]] = set()
    for position, (exact, vague) in sharing.items():
        for storage in {*(view.storage for view in exact), *vague}:
            pairs.update((position, earlier) for earlier in users.setdefault(storage, []))
            users[storage].append(position)
    return sorted(pairs)


def flag_for(sharing: dict[int, Sharing], position: int, home: View | int) -> Operand:
    """Whether the array at a position is the home, on this path."""
    mine = sharing[position].exact if position in sharing else {}
    if not isinstance(home, int):
        return _any(mine.get(home, []))
    theirs = sharing[home].exact if home in sharing else {}
    return _any([_both(_any(mine[it]), _any(theirs[it])) for it in mine if it in theirs])


def _any(flags: Sequence[Operand]) -> Operand:
    if not flags or not all(isinstance(it, View) for it in flags):
        return np.bool(bool(flags))
    return reduce(lambda a, b: nodes.elementwise("logical_or", [a, b], BOOL), flags)


def _both(a: Operand, b: Operand) -> Operand:
    """Each is a view or true."""
    if isinstance(a, View) and isinstance(b, View):
        return nodes.elementwise("logical_and", [a, b], BOOL)
    return a if isinstance(a, View) else b


def overlap_unseen(first: Sharing, second: Sharing, is_outer: Callable[[View], bool]) -> bool:
    """Whether two arrays may be different parts of a buffer that ends with the region."""
    for a in (*first.exact, *first.vague.values()):
        for b in (*second.exact, *second.vague.values()):
            if a.storage is b.storage and not is_outer(whole(a.storage)):
                is_vague = a.storage in first.vague or b.storage in second.vague
                if is_vague or (a != b and a.overlaps(b)):
                    return True
    return False
