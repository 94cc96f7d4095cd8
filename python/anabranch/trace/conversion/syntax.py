"""Builds the nodes that rewriting adds. Their names start with `@`, so no user has them."""

import ast
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

Node = TypeVar("Node", bound=ast.AST)

RUNTIME = "@runtime"
BODY = "@body"
"""Starts the name of a function that was a body."""


def placed(node: Node, at: ast.stmt | ast.expr) -> Node:
    """Give new nodes a line. They get no column, by which the sandbox tells the user's calls."""
    pending: list[Any] = [node]
    while pending:
        if not hasattr(item := pending.pop(), "lineno"):
            if "lineno" in item._attributes:
                item.lineno = item.end_lineno = at.lineno
                item.col_offset = item.end_col_offset = -1
            pending += ast.iter_child_nodes(item)
    return node


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assign(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def member(name: str) -> ast.expr:
    return ast.Attribute(load(RUNTIME), name, ast.Load())


def call(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(member(name), list(args), [])


def constant(value: Any) -> ast.expr:
    return ast.Constant(value)


def parameters(names: Iterable[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(it) for it in names], None, [], [], None, [])


def deferred(value: ast.expr, *names: str) -> ast.Lambda:
    return ast.Lambda(parameters(names), value)


def define(name: str, names: Sequence[str], body: list[ast.stmt]) -> ast.FunctionDef:
    # Parsed, since the fields of a definition differ between Python's versions.
    function: Any = ast.parse("def f(): pass").body[0]
    function.name, function.args, function.body = name, parameters(names), body or [ast.Pass()]
    del function.lineno
    return function  # type: ignore[no-any-return]


def site(kind: str, at: ast.stmt | ast.expr, *details: object) -> ast.expr:
    """The fields of a `Site` that follow its file."""
    return constant((at.lineno, at.col_offset, kind, *details))
