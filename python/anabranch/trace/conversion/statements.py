"""Rewrites a function so that each body of a loop or branch is a function of its own.

    for i in range(n):          def @body1(@item):
        total += x[i]               nonlocal i, total
                                    i = @item
                                    total += x[i]
                                @runtime.run_for(site, @runtime.sequence(range, n), @body1)

The site lists the variables that the body assigns, and which of them are read later.
"""

import ast
import copy
from collections.abc import Sequence
from itertools import count

from anabranch.trace.conversion import exits, names, syntax
from anabranch.trace.conversion.exits import Block
from anabranch.trace.conversion.expressions import Expressions
from anabranch.trace.conversion.names import Names
from anabranch.trace.conversion.source import Function, NoSourceError
from anabranch.trace.conversion.syntax import call, constant, load, placed

_COMPOUND = (ast.If, ast.For, ast.While)


class Rewriter:
    """For a function and those that it defines."""

    def __init__(self, root: Function, owner: str | None) -> None:
        self.skipped: list[tuple[int, str]] = []
        """The lines of the loops that stay as they are, each with the reason."""
        self.numbers, self._owner = count(), (owner or "").lstrip("_")
        compounds = [it for it in ast.walk(root) if isinstance(it, _COMPOUND)]
        shared = names.declared(ast.walk(root), ast.Nonlocal)
        self.unsure = names.assigned(compounds) | shared
        self.expressions = Expressions(self.unsure, self.define)

    def define(self, function: ast.FunctionDef) -> ast.FunctionDef:
        try:
            _require_convertible(function)
            lowered = copy.deepcopy(function)
            _name_super(lowered)
            lowered.body = _Scope(self, lowered).body()
        except NoSourceError as obstacle:
            loops = (it for it in names.in_scope(function.body) if isinstance(it, exits.Loop))
            self.skipped += ((it.lineno, str(obstacle)) for it in loops)
            lowered = copy.deepcopy(function)
            _name_super(lowered)
            lowered.body = [self.expressions.visit(it) for it in lowered.body]
        return lowered

    def mangled(self, variables: Names) -> tuple[str, ...]:
        def mangle(name: str) -> str:
            is_private = self._owner and name.startswith("__") and not name.endswith("__")
            return f"_{self._owner}{name}" if is_private else name

        return tuple(map(mangle, sorted(variables)))


def _require_convertible(function: ast.FunctionDef) -> None:
    for node in names.in_scope(function.body):
        if isinstance(node, ast.Yield | ast.YieldFrom):
            raise NoSourceError("it is in a generator")
        # A cell that is empty raises the other one.
        if isinstance(node, ast.Name) and node.id == "UnboundLocalError":
            raise NoSourceError("its function names UnboundLocalError")


def _name_super(function: ast.FunctionDef) -> None:
    """`super()` finds its arguments in the frame, which a body no longer shares."""
    for first in (*function.args.posonlyargs, *function.args.args)[:1]:
        for node in names.in_scope(function.body):
            match node:
                case ast.Call(ast.Name("super"), [], []):
                    node.args = [placed(load(it), node) for it in ("__class__", first.arg)]


class _Scope:
    def __init__(self, rewriter: Rewriter, function: ast.FunctionDef) -> None:
        self._rewriter, self._expressions, self._function = rewriter, rewriter.expressions, function
        body = function.body
        self._globals = names.declared(names.in_scope(body), ast.Global)
        self._nonlocals = names.declared(names.in_scope(body), ast.Nonlocal)
        self._locals = names.assigned(body) - self._globals - self._nonlocals
        self._captured = names.captured(body) | self._nonlocals
        visible = self._locals | self._nonlocals | names.arguments(function)
        inner = (it for it in names.in_scope(body) if isinstance(it, ast.FunctionDef))
        shared = (names.declared(ast.walk(it), ast.Nonlocal) for it in inner)
        self._rebound_by_calls = visible & frozenset().union(*shared)
        self._stops = exits.lower(function)

    def body(self) -> Block:
        function = self._function
        flags = frozenset(it for it in names.assigned(function.body) if it.startswith("@"))
        # An annotation makes a variable local, though only inner functions now assign to it.
        own = sorted((self._locals | flags) - names.arguments(function))
        locals_ = [ast.AnnAssign(ast.Name(it, ast.Store()), constant(0), None, 1) for it in own]
        header = [*self._declarations(self._nonlocals), *locals_]
        body = self._block(function.body, frozenset(), self._captured)
        return [*(placed(it, function) for it in header), *body]

    def _declarations(self, nonlocals: Names) -> Block:
        kinds = ((ast.Global, self._globals), (ast.Nonlocal, nonlocals))
        return [kind(sorted(variables)) for kind, variables in kinds if variables]

    def _block(self, block: Sequence[ast.stmt], live: Names, pinned: Names) -> Block:
        """`live` are the variables that matter after it, and `pinned` those that do throughout."""
        parts = []
        for statement in reversed(block):
            before = names.live_before([statement], live)
            parts.append([placed(it, statement) for it in self._statement(statement, live, pinned)])
            live = before
        return [it for part in reversed(parts) for it in part]

    def _statement(self, statement: ast.stmt, live: Names, pinned: Names) -> Block:
        match statement:
            case ast.If():
                return self._if(statement, live, pinned)
            case ast.For() | ast.While():
                return self._loop(statement, live, pinned)
            case ast.Assert(test, message):
                return self._assert(statement, test, message)
            case ast.With() | ast.Try() | ast.Match():
                return [self._compound(statement, live, pinned)]
            case ast.Global() | ast.Nonlocal() | ast.AnnAssign(ast.Name(), value=None):
                return [ast.Pass()]
            case ast.AnnAssign(ast.Name() as target, value=ast.expr() as value):
                return [ast.Assign([target], self._expressions.value(value))]
            case ast.AugAssign(ast.Name() as target):
                return [*self._checked([target]), self._expressions.visit(statement)]
            case ast.Delete(targets):
                return [*self._checked(targets), self._expressions.visit(statement)]
        return [self._expressions.visit(statement)]

    def _checked(self, targets: Sequence[ast.expr]) -> Block:
        """Make sure of variables that a statement is about to read without loading them."""
        unsure = sorted((names.assigned(targets) & self._rewriter.unsure) - self._globals)
        return [syntax.assign(it, call("read", load(it))) for it in unsure]

    def _assert(self, statement: ast.Assert, test: ast.expr, message: ast.expr | None) -> Block:
        if names.assigned([statement]):
            return [self._expressions.visit(statement)]
        name = self._name()
        kind = placed(syntax.member("ASSERTION"), statement)
        if message is not None and (error := self._expressions.failure(kind, message)) is not None:
            failure: ast.stmt = ast.Raise(error, None)
        else:
            failure = ast.Assert(constant(False), message and self._expressions.value(message))
        fail = syntax.define(name, [], [*self._declarations(frozenset()), failure])
        parts = self._expressions.condition(test), constant(None), load(name)
        check = ast.Expr(call("run_if", syntax.site("if", statement), *parts))
        return [ast.If(load("__debug__"), [fail, check], [])]

    def _compound(
        self, statement: ast.With | ast.Try | ast.Match, live: Names, pinned: Names
    ) -> ast.stmt:
        """Its blocks may follow one another in many ways, so what any reads always matters."""
        holders = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
        fields = [(it, field) for it in holders for field in ("body", "orelse", "finalbody")]
        blocks = {(it, field): getattr(it, field) for it, field in fields if hasattr(it, field)}
        later = [block for key, block in blocks.items() if key != (statement, "body")]
        kinds = names.read(it.type for it in holders if isinstance(it, ast.ExceptHandler))
        pinned = pinned.union(live, kinds, *(names.live_before(it, live) for it in later))
        for holder, field in blocks:
            setattr(holder, field, [])
        self._expressions.visit(statement)
        for (holder, field), block in blocks.items():
            setattr(holder, field, self._block(block, live, pinned))
        return statement

    def _if(self, statement: ast.If, live: Names, pinned: Names) -> Block:
        arms = [statement.body, statement.orelse]
        assigned = self._assigned([*statement.body, *statement.orelse])
        site = self._site("if", statement, assigned, live | pinned)
        functions = [self._outline([], self._block(it, live, pinned), assigned) for it in arms]
        test = self._expressions.condition(statement.test)
        run = call("run_if", site, test, *(load(it.name) for it in functions))
        return [*functions, ast.Expr(run)]

    def _loop(self, loop: exits.Loop, live: Names, pinned: Names) -> Block:
        stop = self._stops.get(loop)
        live = names.live_at_top(loop, live) | frozenset([stop] if stop else [])
        pinned_here = pinned | names.read([getattr(loop, "test", None)])
        body = list(loop.body)
        if isinstance(loop, ast.For):
            body.insert(0, placed(ast.Assign([loop.target], load("@item")), loop))
            kind, steering, parameters = "for", self._expressions.iterable(loop.iter), ["@item"]
        else:
            test = self._expressions.condition(loop.test)
            kind, steering, parameters = "while", syntax.deferred(test), []
        assigned = self._assigned(body)
        targets = (it.target for it in names.in_scope(body) if isinstance(it, ast.AugAssign))
        stepped = self._rewriter.mangled(names.assigned(targets))
        needed = names.live_before(body, live) | pinned_here
        overwritten = self._rewriter.mangled((assigned & live) - needed)
        site = self._site(kind, loop, assigned, live | pinned, stepped, stop, overwritten)
        function = self._outline(parameters, self._block(body, live, pinned), assigned)
        return [function, ast.Expr(call(f"run_{kind}", site, steering, load(function.name)))]

    def _assigned(self, block: Block) -> Names:
        assigned = names.assigned(block) - self._globals
        if self._rebound_by_calls and any(isinstance(it, ast.Call) for it in names.in_scope(block)):
            return assigned | self._rebound_by_calls
        return assigned

    def _site(
        self, kind: str, at: ast.stmt, assigned: Names, live: Names, *details: object
    ) -> ast.expr:
        groups = (assigned & live, assigned - live, assigned & self._nonlocals)
        return syntax.site(kind, at, *map(self._rewriter.mangled, groups), *details)

    def _outline(self, parameters: list[str], body: Block, assigned: Names) -> ast.FunctionDef:
        return syntax.define(self._name(), parameters, [*self._declarations(assigned), *body])

    def _name(self) -> str:
        return f"{syntax.BODY}{next(self._rewriter.numbers)}"
