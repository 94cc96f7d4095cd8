"""Finds the syntax tree that a code object was compiled from.

Files get edited after they are imported, and tools rewrite code as they load it. So source counts
only if compiling it gives that very code again.
"""

import __future__

import ast
import linecache
from collections import deque
from collections.abc import Iterator
from functools import lru_cache, reduce
from operator import or_
from types import CodeType
from typing import Any, NamedTuple

from anabranch.concurrency import ProcessLock, silenced

Function = ast.FunctionDef | ast.Lambda

_compiler_lock = ProcessLock()
"""CPython 3.11 counts the depth of a syntax tree in one variable for all threads."""

_FUTURES: int = reduce(
    or_,
    (getattr(__future__, it).compiler_flag for it in __future__.all_feature_names[1:]),
)
"""All but the first, whose bit now marks nested functions."""

_received: deque[str] = deque(maxlen=256)
"""Excerpts that came with pickles, for functions whose files are not in this process."""


class Source(NamedTuple):
    function: Function
    """It is shared, and must not be changed."""
    owner: str | None
    """The innermost class around it, after which its private names are mangled."""


class NoSourceError(Exception):
    """Its message says why a function stays as it is."""


def find(code: CodeType, namespace: dict[str, Any]) -> Source:
    reason = "Python has no source for it"
    for is_retry in (False, True):
        if is_retry:
            linecache.checkcache(code.co_filename)
        if text := "".join(linecache.getlines(code.co_filename, namespace)):
            reason = "its source is not that of the code that runs"
            if (source := _find_in(text, code)) is not None:
                return source
    for text in list(_received):
        if (source := _find_in(text, code)) is not None:
            return source
    raise NoSourceError(reason)


@lru_cache(maxsize=256)
def excerpt(code: CodeType) -> str | None:
    """What `find` needs of its file: the statement around it at its own lines, and the imports."""
    for text in ("".join(linecache.getlines(code.co_filename)), *_received):
        if _find_in(text, code) is not None:
            tree = _parse(text)
            statement = next(it for it in tree.body if _holds(it, code))
            start = _first_line(statement) - 1
            lines = text.split("\n")[start : statement.end_lineno]
            imports = sorted({ast.unparse(it) for it in _imports(tree)})
            return "\n".join([*[""] * start, *lines, *imports])
    return None


def receive(excerpts: list[str]) -> None:
    _received.extend([it for it in excerpts if it not in _received])


def compiled(tree: ast.Module, like: CodeType) -> Iterator[CodeType]:
    """All the code objects of a module."""
    # Whatever the compiler has to say, it has said before. A notebook's cell may await.
    flags = like.co_flags & _FUTURES | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    with _compiler_lock(), silenced():
        return nested(compile(tree, like.co_filename, "exec", flags, dont_inherit=True))


def nested(code: CodeType) -> Iterator[CodeType]:
    pending = [code]
    while pending:
        yield (code := pending.pop())
        pending += (it for it in code.co_consts if isinstance(it, CodeType))


@lru_cache(maxsize=16)
def _parse(text: str) -> ast.Module:
    with _compiler_lock(), silenced():
        return ast.parse(text)


def _imports(tree: ast.Module) -> list[ast.stmt]:
    found: list[ast.stmt] = []
    pending: list[ast.AST] = [*tree.body]
    while pending:
        if isinstance(node := pending.pop(), ast.Import | ast.ImportFrom):
            found += [node] if getattr(node, "module", None) != "__future__" else []
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
            pending += ast.iter_child_nodes(node)
    return found


def _find_in(text: str, code: CodeType) -> Source | None:
    try:
        tree = _parse(text)
        for statement in tree.body:
            if not _holds(statement, code):
                continue
            source = _locate(statement, code)
            # Calls compile differently if the module imports the name, and a notebook compiles
            # each statement by itself.
            modules = (ast.Module([*it, statement], []) for it in (_imports(tree), []))
            if source is not None and any(code in compiled(it, code) for it in modules):
                return source
    except (SyntaxError, ValueError):
        pass
    return None


def _holds(statement: ast.stmt, code: CodeType) -> bool:
    return _first_line(statement) <= code.co_firstlineno <= (statement.end_lineno or 0)


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(it.lineno for it in (node, *getattr(node, "decorator_list", ())))


def _locate(statement: ast.stmt, code: CodeType) -> Source | None:
    """The definition that starts where the code does. Of lambdas, the innermost that spans it."""
    found = None
    pending: list[tuple[ast.AST, str | None]] = [(statement, None)]
    while pending:
        node, owner = pending.pop()
        if isinstance(node, Function) and _first_line(node) == code.co_firstlineno:
            if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
                return Source(node, owner)
            if isinstance(node, ast.Lambda) and code.co_name == "<lambda>" and _spans(node, code):
                found = Source(node, owner)
        for child in ast.iter_child_nodes(node):
            is_member = isinstance(node, ast.ClassDef) and child in node.body
            pending.append((child, getattr(node, "name", None) if is_member else owner))
    return found


def _spans(function: ast.Lambda, code: CodeType) -> bool:
    body = function.body
    first, last = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    places: list[Any] = [it for it in code.co_positions() if it[3]]
    return bool(places) and all(
        first <= (line, column) and (end_line, end_column) <= last
        for line, end_line, column, end_column in places
    )
