"""Replaces `break`, `continue` and `return` by flags, so that every block runs to its end.

What would be skipped moves into the other arm of the `if` that leaves, or else under a test of the
flag. Loops lose their `else`.
"""

import ast
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from anabranch.trace.conversion import names, syntax
from anabranch.trace.conversion.source import NoSourceError
from anabranch.trace.conversion.syntax import assign, load, placed

Block = list[ast.stmt]
Loop = ast.For | ast.While

RESULT = "@result"
_EXITS = (ast.Break, ast.Continue, ast.Return)


class _Level(NamedTuple):
    """The flags of a loop, or of the function."""

    skips: str
    """Set if the rest of the body is not to run."""
    stops: str | None = None
    """Set if there is to be no further iteration."""


def lower(function: ast.FunctionDef) -> dict[ast.stmt, str]:
    """Rewrite the body. Gives the loops that can end early, each with the flag that says so."""
    nested = (it for it in names.in_scope(function.body) if isinstance(it, ast.If | Loop))
    lowering = _Lowering(any(isinstance(it, ast.Return) for it in names.in_scope(nested)))
    if not lowering.has_returns:
        function.body = lowering.block(function.body, [])
        return lowering.stops
    last, level = function.body[-1], _Level("@returned")
    body = lowering.block([*function.body, placed(ast.Return(), last)], [level])
    result = placed(ast.Return(syntax.call("thawed", load(RESULT))), last)
    function.body = [_set(level.skips, False, function), *body, result]
    return lowering.stops


class _Lowering:
    def __init__(self, has_returns: bool) -> None:
        self.has_returns = has_returns
        """Whether any `return` is inside a loop or a branch. If none is, they all stay."""
        self.stops: dict[ast.stmt, str] = {}
        self._numbers = count()

    def block(self, block: Sequence[ast.stmt], levels: list[_Level]) -> Block:
        lowered: Block = []
        for position, statement in enumerate(block):
            rest = list(block[position + 1 :])
            if not any(self._exits([statement])):
                lowered += self._statement(statement, levels)
                continue
            if isinstance(statement, ast.If):
                arms = (statement.body, statement.orelse)
                if len(staying := [it for it in arms if not _always_leaves(it)]) == 1:
                    staying[0] += rest
                    rest = []
            if _always_leaves([statement]):
                rest = []
            lowered += self._statement(statement, levels)
            return lowered + self._unless(levels[-1].skips, rest, levels)
        return lowered

    def _unless(
        self, flag: str, block: Block, levels: list[_Level], implied: Sequence[str] = ()
    ) -> Block:
        """Where the flag is set, so are the `implied` ones. To say so lets tracing know them."""
        if not block:
            return []
        known = [_set(it, True, block[0]) for it in (flag, *implied)]
        return [placed(ast.If(load(flag), known, self.block(block, levels)), block[0])]

    def _exits(self, block: Sequence[ast.AST], in_loop: bool = False) -> Iterator[ast.AST]:
        """The statements by which the block can be left."""
        for node in block:
            if isinstance(node, _EXITS):
                if self.has_returns if isinstance(node, ast.Return) else not in_loop:
                    yield node
            elif isinstance(node, Loop):
                yield from self._exits(node.body, True)
                yield from self._exits(node.orelse, in_loop)
            elif not isinstance(node, (*names.FUNCTIONS, ast.ClassDef, ast.expr)):
                yield from self._exits(list(ast.iter_child_nodes(node)), in_loop)

    def _statement(self, statement: ast.stmt, levels: list[_Level]) -> Block:
        match statement:
            case ast.Continue():
                return [_set(levels[-1].skips, True, statement)]
            case ast.Break():
                return [_set(it, True, statement) for it in levels[-1] if it]
            case ast.Return(value) if self.has_returns:
                result = placed(assign(RESULT, _frozen(value or syntax.constant(None))), statement)
                return [result, *(_set(it, True, statement) for it in _flags(levels))]
            case ast.For() | ast.While():
                return self._loop(statement, levels)
            case ast.If():
                statement.body = self.block(statement.body, levels)
                statement.orelse = self.block(statement.orelse, levels)
            case ast.With():
                return self._with(statement, levels)
            case ast.Try():
                self._try(statement, levels)
            case ast.Match(cases=cases):
                for case in cases:
                    case.body = self.block(case.body, levels)
            case ast.TryStar():
                raise NoSourceError("it has an except* clause")
        return [statement]

    def _loop(self, loop: Loop, levels: list[_Level]) -> Block:
        number, orelse, loop.orelse = next(self._numbers), loop.orelse, []
        if isinstance(loop, ast.While) and names.assigned([loop.test]):
            return self._assigning_loop(loop, orelse, levels)
        exits = {type(it) for it in self._exits(loop.body)}
        level = _Level(f"@skips{number}", f"@stops{number}" if exits - {ast.Continue} else None)
        loop.body = self.block(loop.body, [*levels, level])
        if exits:
            loop.body.insert(0, _set(level.skips, False, loop))
        if level.stops is None:
            return [loop, *self.block(orelse, levels)]
        self.stops[loop] = level.stops
        implied = [] if ast.Break in exits else _flags(levels)
        if isinstance(loop, ast.While) and _is_true(loop.test):
            after = [_set(it, True, loop) for it in implied]
        else:
            after = self._unless(level.stops, orelse, levels, implied)
        return [_set(level.stops, False, loop), loop, *after]

    def _assigning_loop(self, loop: ast.While, orelse: Block, levels: list[_Level]) -> Block:
        """A region's test cannot assign, so one with `:=` moves into the body."""
        ended = f"@ended{next(self._numbers)}"
        leave: Block = [_set(ended, True, loop), ast.Break()]
        loop.body = [placed(ast.If(loop.test, loop.body, leave), loop)]
        loop.test = placed(syntax.constant(True), loop)
        after = [placed(ast.If(load(ended), orelse, []), loop)] if orelse else []
        return self.block([_set(ended, False, loop), loop, *after], levels)

    def _with(self, statement: ast.With, levels: list[_Level]) -> Block:
        if not any(self._exits(statement.body)):
            statement.body = self.block(statement.body, levels)
            return [statement]
        if len(statement.items) > 1:
            statement.body = [placed(ast.With(statement.items[1:], statement.body), statement)]
            del statement.items[1:]
        # An error on the way out cancels the exit, and this manager may swallow that error.
        kept = {it: f"{it}/{next(self._numbers)}" for it in _flags(levels)}
        statement.body = self.block(statement.body, levels)
        statement.body += (placed(assign(kept[it], load(it)), statement) for it in kept)
        after = (placed(assign(it, load(kept[it])), statement) for it in kept)
        return [*(_set(it, False, statement) for it in kept.values()), statement, *after]

    def _try(self, statement: ast.Try, levels: list[_Level]) -> None:
        if any(isinstance(it, _EXITS) for it in names.in_scope(statement.finalbody)):
            raise NoSourceError("it has a break, continue or return in a finally clause")
        if may_leave := any(self._exits(statement.body)):
            statement.orelse = self._unless(levels[-1].skips, statement.orelse, levels)
        else:
            statement.orelse = self.block(statement.orelse, levels)
        statement.body = self.block(statement.body, levels)
        statement.finalbody = self.block(statement.finalbody, levels)
        for handler in statement.handlers:
            # An error on the way out cancels the exit.
            cancel = [_set(it, False, statement) for it in _flags(levels) if may_leave]
            handler.body = [*cancel, *self.block(handler.body, levels)]


def _is_true(test: ast.expr) -> bool:
    return isinstance(test, ast.Constant) and bool(test.value)


def _frozen(value: ast.expr) -> ast.expr:
    """A list or dict that is made only to be returned travels as a tuple, which paths can join."""
    match value:
        case ast.Tuple(items):
            return ast.Tuple([*map(_frozen, items)], ast.Load())
        case ast.List(items):
            return syntax.call("FrozenList", ast.Tuple([*map(_frozen, items)], ast.Load()))
        case ast.Dict(keys, values) if all(isinstance(it, ast.Constant) for it in keys):
            parts = [*filter(None, keys), *map(_frozen, values)]
            return syntax.call("FrozenDict", ast.Tuple(parts, ast.Load()))
    return value


def _flags(levels: list[_Level]) -> list[str]:
    return [flag for level in levels for flag in level if flag]


def _set(flag: str, value: bool, at: ast.stmt) -> ast.stmt:
    return placed(assign(flag, syntax.member("SET" if value else "CLEAR")), at)


def _always_leaves(block: Sequence[ast.stmt]) -> bool:
    return any(
        isinstance(it, (*_EXITS, ast.Raise))
        or (isinstance(it, ast.If) and _always_leaves(it.body) and _always_leaves(it.orelse))
        for it in block
    )
