"""Branches over flat lists of leaves."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from anabranch.trace import scalars
from anabranch.trace.control import paths
from anabranch.trace.control.joins import ABSENT, Join, is_same
from anabranch.trace.record import current
from anabranch.trace.values import TracedArray
from anabranch.trace.views import Region, View

Leaves = list[Any]
Arm = Callable[[], Leaves]


def branch(predicate: bool | View, if_true: Arm, if_false: Arm, join: Join) -> Leaves:
    """The leaves of the arm that the predicate picks."""
    if isinstance(predicate, bool):
        return if_true() if predicate else if_false()
    record = current()
    arms = [paths.trace(arm, Region(record.region)) for arm in (if_true, if_false)]
    return merge(predicate, arms, join, "cond")


def merge(predicate: View, arms: Sequence[paths.Path[Leaves]], join: Join, name: str) -> Leaves:
    """The same for two arms that have been traced."""
    record, common = current(), []
    results = [arm.result for arm in arms if arm.result is not None]
    with record.operation(name):
        for position, leaves in enumerate(zip(*results, strict=True)):
            present = [it for it in leaves if it is not ABSENT] or [ABSENT]
            common.append(present[0])
            if not (is_same(*present) if len(present) == 2 else _outlives_region(present[0])):
                join.vary(position)
        for result in results:
            join.admit(result)
        join.allocate()
        join.note_signs(results)
        for position, value in join.values.items():
            if type(value) is TracedArray and value.window.storage.links:
                is_older = all(_is_older(result[position]) for result in results)
                value.window.storage.is_always_linked = is_older
        for region, leaves_of_arm in arms:
            if leaves_of_arm is not None:
                with record.inside(region):
                    join.store(leaves_of_arm)
        record.add_if(predicate, arms[0].region, arms[1].region)
    return join.merged(common) if results else paths.give_up()


def switch(flags: Sequence[bool | View], arms: Sequence[Arm], join: Callable[[], Join]) -> Leaves:
    """The leaves of the first arm whose flag is set. The last arm has no flag."""
    if not flags:
        return arms[0]()
    return branch(flags[0], arms[0], partial(switch, flags[1:], arms[1:], join), join())


def _is_older(leaf: Any) -> bool:
    return leaf is not ABSENT and _outlives_region(leaf)


def _outlives_region(leaf: Any) -> bool:
    if type(leaf) is TracedArray:
        return current().is_visible(leaf.window)
    return leaf is None or leaf is ABSENT or type(leaf) is str or scalars.are_early([leaf])
