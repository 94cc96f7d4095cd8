"""Rewrites the expressions that would ask a value for its truth, or go through a sequence."""

import ast
import copy
from collections.abc import Callable, Iterable
from typing import Any

from anabranch.trace.conversion import names
from anabranch.trace.conversion.syntax import call, constant, deferred, load, placed, site

_SEQUENCES = ("range", "reversed", "enumerate", "zip", "count", "product", "ndindex", "ndenumerate")
_FOLDS = {
    ast.GeneratorExp: ("sum", "min", "max", "any", "all"),
    ast.ListComp: ("sum", "min", "max"),
}
_DOTTED = (ast.Name, ast.Attribute, ast.Load)
_BOUND_TO_THEIR_FRAME = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)


class Expressions(ast.NodeTransformer):
    def __init__(self, unsure: names.Names, define: Callable[[Any], ast.stmt]) -> None:
        """`unsure` are the variables that may be bound on only some paths. `define` rewrites an
        inner function.
        """
        self._unsure, self._define = unsure, define

    def value(self, node: ast.expr) -> ast.expr:
        return self.visit(node)  # type: ignore[no-any-return]

    def condition(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        match node:
            case ast.BoolOp(_, values) if _can_wait(values[1:]):
                return self._join(node, [self._truth(it) for it in values])
            case ast.UnaryOp(ast.Not(), operand):
                return placed(call("negation", self.condition(operand)), node)
        return self.value(node)

    def iterable(self, node: ast.expr) -> ast.expr:
        """What a loop goes through. `range(i)` cannot be made of an `i` that is not known."""
        match node:
            case ast.Call(
                ast.Name(name) | ast.Attribute(ast.Name(), name) as function, args, keywords
            ) if name in _SEQUENCES:
                # Where it stands, the sandbox must not take it for being called.
                parts = [self.value(function), *map(self.iterable, args)]
                described = call("sequence", *parts)
                described.keywords = [self.visit(it) for it in keywords]
                return placed(described, node)
        return self.value(node)

    def _truth(self, node: ast.expr) -> ast.expr:
        return placed(call("truth", self.condition(node)), node)

    def _join(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        function = "both" if isinstance(node.op, ast.And) else "either"
        *others, result = values
        for value in reversed(others):
            result = call(function, site("condition", node), value, deferred(result))
        return placed(result, node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if not _can_wait(node.values[1:]):
            return self.generic_visit(node)
        return self._join(node, [self.value(it) for it in node.values])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return self.condition(node) if isinstance(node.op, ast.Not) else self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not _can_wait([node.body, node.orelse]):
            return self.generic_visit(node)
        arms = (deferred(self.value(it)) for it in (node.body, node.orelse))
        return placed(call("pick", site("condition", node), self.condition(node.test), *arms), node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        match node:
            case ast.Compare(
                _, [ast.In() | ast.NotIn() as op], [ast.Tuple() | ast.List() as items]
            ):
                found = call("is_among", self.value(node.left), self.value(items))
                return placed(found if isinstance(op, ast.In) else call("negation", found), node)
            case ast.Compare(_, [ast.Is() | ast.IsNot() as op], [ast.Constant(bool() as wanted)]):
                same = call("is_exactly", self.value(node.left), constant(wanted))
                return placed(same if isinstance(op, ast.Is) else call("negation", same), node)
        if len(node.ops) == 1 or not _can_wait(node.comparators[1:]):
            return self.generic_visit(node)
        # `a < b < c` is `(lambda l, r: l < r and r < c)(a, b)`, and so on.
        operands = [self.value(it) for it in (node.left, *node.comparators)]
        result: ast.expr = ast.Compare(load("@right"), node.ops[-1:], operands[-1:])
        for position in reversed(range(len(node.ops) - 1)):
            first = ast.Compare(load("@left"), [node.ops[position]], [load("@right")])
            step = call("both", site("condition", node), first, deferred(result))
            pair = [load("@right") if position else operands[0], operands[position + 1]]
            result = ast.Call(deferred(step, "@left", "@right"), pair, [])
        return placed(result, node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name(name), [ast.GeneratorExp() | ast.ListComp() as items], []):
                clause, *others = items.generators
                is_simple = not others and not clause.is_async and _can_wait([items])
                if is_simple and name in _FOLDS[type(items)]:
                    return self._fold(node, items)
            case ast.Call(
                ast.Name("min" | "max"),
                [ast.Call(ast.Name("range")) as span],
                [ast.keyword("key", key)],
            ):
                parts = self.value(node.func), self.iterable(span), self.value(key)
                return placed(call("best_by", site("for", node), *parts), node)
        return self.generic_visit(node)

    def _fold(self, node: ast.Call, items: ast.GeneratorExp | ast.ListComp) -> ast.AST:
        """`sum(f(k) for k in ks if p(k))` and its like, as a loop. The runtime gets a function that
        yields `lambda: p(k), lambda: f(k)` for the items that it is given.
        """
        (clause,), tests = items.generators, constant(True)
        if clause.ifs:
            tests = self.condition(placed(ast.BoolOp(ast.And(), clause.ifs), node))
        pair = ast.Tuple([deferred(tests), deferred(self.value(items.elt))], ast.Load())
        terms = ast.GeneratorExp(pair, [ast.comprehension(clause.target, load("@items"), [], 0)])
        parts = self.value(node.func), self.iterable(clause.iter), deferred(terms, "@items")
        is_list = constant(isinstance(items, ast.ListComp))
        return placed(call("fold", site("for", node), *parts, is_list), node)

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        match node:
            case ast.Raise(ast.Call(ast.Name() | ast.Attribute() as kind, [message], []), None):
                if (failure := self.failure(kind, message)) is not None:
                    return placed(ast.Raise(failure, None), node)
        return self.generic_visit(node)

    def failure(self, kind: ast.expr, message: ast.expr) -> ast.expr | None:
        """`kind(message)`, if the message is formatted from values that may not be known yet."""
        is_dotted = all(isinstance(it, _DOTTED) for it in ast.walk(kind))
        if not is_dotted or (parts := _template(message)) is None:
            return None
        called = ast.Call(self.value(copy.deepcopy(kind)), [load("@message")], [])
        make = deferred(ast.copy_location(called, kind), "@message")
        placed(called.args[0], kind)
        for node in ast.walk(kind):
            node.__dict__.pop("lineno", None)  # So that the sandbox takes it for no callee.
        values = map(self.value, parts[1])
        return call("failure", self.value(placed(kind, message)), make, constant(parts[0]), *values)

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        at = node.iter
        self.generic_visit(node)
        if not node.is_async:
            node.iter = placed(call("comprehended", site("for", at), node.iter), at)
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        is_unsure = isinstance(node.ctx, ast.Load) and node.id in self._unsure
        return placed(call("read", node), node) if is_unsure else node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.decorator_list = [self.value(it) for it in node.decorator_list]
        node.args = self.visit(node.args)
        return self._define(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return node  # An annotation may be kept as text.

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        node.guard = node.guard and self.value(node.guard)
        node.body = [self.visit(it) for it in node.body]
        return node


def _template(message: ast.expr) -> tuple[str, list[ast.expr]] | None:
    """A string for `str.format`, and its arguments."""
    match message:
        case ast.Call(ast.Attribute(ast.Constant(str() as text), "format"), values, []):
            return text, values
        case ast.JoinedStr(parts):
            fields = [*map(_field, parts)]
            values = [it.value for it in parts if isinstance(it, ast.FormattedValue)]
            return None if None in fields else ("".join(map(str, fields)), values)
    return None


def _field(part: ast.expr) -> str | None:
    match part:
        case ast.Constant(str() as text):
            return text.replace("{", "{{").replace("}", "}}")
        case ast.FormattedValue(_, conversion, specification):
            pieces = [getattr(it, "value", None) for it in getattr(specification, "values", ())]
            if all(type(it) is str and not {*it} & {*"{}"} for it in pieces):
                suffix = "" if conversion < 0 else f"!{chr(conversion)}"
                return f"{{{suffix}:{''.join(map(str, pieces))}}}"
    return None


def _can_wait(nodes: Iterable[ast.expr]) -> bool:
    """Whether the expressions mean the same inside a lambda."""
    return not any(isinstance(it, _BOUND_TO_THEIR_FRAME) for it in names.in_scope(nodes))
