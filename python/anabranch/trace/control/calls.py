"""`cond`, `while_loop` and `fori_loop`: calls of the user's functions on nested values."""

from collections.abc import Callable
from functools import partial
from typing import Any

from anabranch.trace.control import inputs, loops, mixed, trees
from anabranch.trace.control.branches import Leaves, branch
from anabranch.trace.control.joins import Join
from anabranch.trace.control.trees import Tree, Unordered, take_apart
from anabranch.trace.record import current
from anabranch.trace.views import View

_BRANCHES = "the branches of cond"
_LOST_CHANGE = "a branch or loop changes a list or dict that it is given, and returns another"


def cond(
    predicate: Any,
    if_true: Callable[..., Any],
    if_false: Callable[..., Any],
    operands: tuple[Any, ...],
) -> Any:
    begin()
    holds = inputs.truth(predicate)
    if isinstance(holds, bool):
        return (if_true if holds else if_false)(*operands)
    return _choose(holds, if_true, if_false, operands, Join(_BRANCHES, []))


def while_loop(keep_going: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    begin()
    return _State(state).run(lambda _, it: body(it), body, keep_going, 0, 0)


def fori_loop(start: Any, stop: Any, body: Callable[[Any, Any], Any], state: Any) -> Any:
    begin()
    return _State(state).run(body, body, None, inputs.bound(start), inputs.bound(stop))


def select(predicate: Any, if_true: Any, if_false: Any) -> Any:
    """`if_true if predicate else if_false`, for two scalars of any types."""
    begin()
    holds = inputs.truth(predicate)
    if isinstance(holds, bool):
        return if_true if holds else if_false
    return _choose_type(holds, lambda: if_true, lambda: if_false)


def begin() -> None:
    record = current()
    record.count_operation()
    if not isinstance(record.apply, mixed.Router):
        record.apply = mixed.Router(record.apply, _choose_type)


def _choose_type(holds: View, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    return _choose(holds, if_true, if_false, (), Join(None, []))


def _call(function: Callable[[], Any], given: Tree, user: object) -> tuple[Tree, list[Tree]]:
    """The result of code that is only being traced, and the given containers that it changed.

    Those changes are undone. Any other change to a Python object is refused.
    """
    with current().without_effects((user, given.value)):
        try:
            result = take_apart(function(), "the result")
            return result, [node for node in given.mutable() if node.has_changed()]
        finally:
            given.restore()


def _choose(
    holds: View,
    if_true: Callable[..., Any],
    if_false: Callable[..., Any],
    operands: tuple[Any, ...],
    join: Join,
) -> Any:
    given = take_apart(operands, "the operands")
    results: list[Tree] = []
    changed: list[Tree] = []

    def arm(function: Callable[..., Any]) -> Leaves:
        result, touched = _call(partial(function, *operands), given, function)
        trees.require_distinct(result.mutable())
        results.append(result)
        changed.extend(touched)
        join.names = [leaf.name for leaf in results[0].leaves()]
        pairs = results[0].pair(result, join.subject)
        return [theirs.value for _, theirs in pairs if theirs.children is None]

    leaves = branch(holds, partial(arm, if_true), partial(arm, if_false), join)
    first, last = results[0], results[-1]
    pairs = [it for it in first.pair(last, join.subject) if it[0].is_mutable]
    for mine, theirs in pairs:
        mine.keeps_container = mine.value is theirs.value
        if not mine.is_ordered_like(theirs):
            if mine.keeps_container and mine.kind is not Unordered:
                current().refuse("the order of a dict depends on a branch")
            mine.kind = Unordered
    if {id(it.value) for it in changed} - {id(it.value) for it, _ in pairs if it.keeps_container}:
        current().refuse(_LOST_CHANGE)
    value = first.build(iter(leaves))
    for (mine, theirs), built in zip(pairs, take_apart(value, "").mutable(), strict=True):
        if not mine.keeps_container:
            trees.watch_as_one([built.value, mine.value, theirs.value])
    return value


class _Restart(BaseException):
    """The first iteration showed that the state's containers have to be made another way."""


class _State:
    """The containers of a loop's state. Those that the body returns as it got them stay the
    caller's own objects. The others are made anew for each call.
    """

    def __init__(self, value: Any) -> None:
        self._tree, self._original = (take_apart(value, "the state") for _ in range(2))
        self._is_settled = False
        self._returned: list[list[Any]] = [[] for _ in self._tree.mutable()]

    def run(
        self,
        step: Callable[[Any, Any], Any],
        body: object,
        keep_going: Callable[[Any], Any] | None,
        start: Any,
        stop: Any,
    ) -> Any:
        nodes = self._tree.leaves()
        trees.require_distinct(self._tree.mutable())
        test = None if keep_going is None else partial(self._test, keep_going)
        names = [node.name for node in nodes]
        loop = loops.Loop(partial(self._step, step, body), names, test, start, stop)
        if loop.trips == 0:
            return self._tree.value
        try:
            leaves = loops.repeat(loop, [node.value for node in nodes])
        except _Restart:
            leaves = loops.repeat(loop, [node.value for node in nodes])
        value = self._tree.build(iter(leaves))
        built = take_apart(value, "").mutable()
        for node, now, returned in zip(self._tree.mutable(), built, self._returned, strict=True):
            if not node.keeps_container:
                trees.watch_as_one([now.value, *returned, *([] if loop.trips else [node.value])])
        return value

    def _given(self, leaves: Leaves) -> Tree:
        return take_apart(self._tree.build(iter(leaves)), "the state")

    def _test(self, keep_going: Callable[[Any], Any], leaves: Leaves) -> bool | View:
        given = self._given(leaves)
        try:
            with current().without_effects((keep_going, given.value)):
                return inputs.truth(keep_going(given.value))
        finally:
            self._original.restore()

    def _step(
        self, step: Callable[[Any, Any], Any], body: object, index: Any, leaves: Leaves
    ) -> Leaves:
        given = self._given(leaves)
        try:
            result, changed = _call(partial(step, index, given.value), given, body)
        finally:
            self._original.restore()
        trees.require_distinct(result.mutable())
        pairs = list(given.pair(result, loops.SUBJECT))
        containers = [pair for pair in pairs if pair[0].is_mutable]
        must_restart = False
        for node, (mine, theirs), returned in zip(
            self._tree.mutable(), containers, self._returned, strict=True
        ):
            is_kept = theirs.value is mine.value
            if not is_kept and any(it is mine for it in changed):
                current().refuse(_LOST_CHANGE)
            is_reordered = node.kind is not Unordered and not mine.is_ordered_like(theirs)
            if is_kept != node.keeps_container or is_reordered:
                if self._is_settled or (is_kept and is_reordered):
                    current().refuse("the containers of a loop's state vary between iterations")
                node.keeps_container, must_restart = is_kept, True
                node.kind = Unordered if is_reordered else node.kind
            returned.append(theirs.value)
        self._is_settled = True
        if must_restart:
            raise _Restart
        return [theirs.value for _, theirs in pairs if theirs.children is None]
