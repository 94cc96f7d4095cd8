"""Tests that objects which were distinct while tracing still are."""

from collections.abc import Sequence
from itertools import combinations

from anabranch.trace.script import Script, Slot

_MOST_COMPARED_IN_PAIRS = 8


def require_distinct(tests: Script, slots: Sequence[Slot]) -> None:
    if len(slots) > _MOST_COMPARED_IN_PAIRS:
        name = f"whether {tests.frame.names[slots[0]]} and its like are distinct objects"
        tests.expect("is", tests.pure_call(_are_distinct, *slots, name=name), True)
        return
    for first, second in combinations(slots, 2):
        if max(first, second) >= 0:
            tests.test("is_not", first, second)


def _are_distinct(*objects: object) -> bool:
    return len(set(map(id, objects))) == len(objects)
