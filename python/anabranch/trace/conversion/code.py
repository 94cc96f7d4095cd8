"""Compiles a function's rewritten tree into code that can take the place of its own."""

import ast
import copy
import dis
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType
from typing import NamedTuple

from anabranch.trace.conversion import runtime, source, syntax
from anabranch.trace.conversion.source import NoSourceError, Source
from anabranch.trace.conversion.statements import Rewriter
from anabranch.trace.record import current
from anabranch.trace.sites import Site

_DECIDING = {*dis.hasjrel, *(dis.opmap[it] for it in ("UNARY_NOT", "CONTAINS_OP"))}
_MOST_KEPT = 1024


class _Conversion(NamedTuple):
    code: CodeType
    skipped: list[tuple[int, str]]
    """The lines of the loops that stay as they are, each with the reason."""
    obstacle: str | None = None
    """Why all of the function does."""


_CONVERSIONS: dict[tuple[CodeType, str], _Conversion] = {}
"""By code and file, since equal code may come from two files."""


def converted(function: FunctionType, cells: list[CellType]) -> tuple[CodeType, list[CellType]]:
    """The code to trace for a function, and its closure, given the function's own."""
    original = function.__code__
    key = original, original.co_filename
    if (conversion := _CONVERSIONS.get(key)) is None:
        if len(_CONVERSIONS) >= _MOST_KEPT:
            _CONVERSIONS.clear()
        conversion = _CONVERSIONS[key] = _convert(function)
    for line, reason in conversion.skipped:
        current().sites.note(Site(original.co_filename, line, 0, "for"), reason)
    if conversion.obstacle is not None:
        lines = (line for it in source.nested(original) for *_, line in it.co_lines())
        places = (f"{original.co_filename}:{line}" for line in lines)
        current().sites.unconverted.update(dict.fromkeys(places, conversion.obstacle))
    by_name = dict(zip(original.co_freevars, cells, strict=True))
    by_name[syntax.RUNTIME] = CellType(runtime)
    return conversion.code, [by_name[it] for it in conversion.code.co_freevars]


def _convert(function: FunctionType) -> _Conversion:
    code = function.__code__
    if not any(map(_may_decide, source.nested(code))):
        return _Conversion(code, [])
    try:
        return _rewrite(source.find(code, function.__globals__), code)
    except NoSourceError as obstacle:
        reason = str(obstacle)
    except RecursionError:
        reason = "its function is nested too deeply to be rewritten"
    return _Conversion(code, [(line, reason) for line in sorted({*_loop_lines(code)})], reason)


def _may_decide(code: CodeType) -> bool:
    has_key = "key" in (it[0] for it in code.co_consts if type(it) is tuple and len(it) == 1)
    is_search = has_key and not {"min", "max"}.isdisjoint(code.co_names)
    return is_search or not _DECIDING.isdisjoint(code.co_code[::2])


def _rewrite(found: Source, original: CodeType) -> _Conversion:
    at = found.function
    rewriter = Rewriter(at, found.owner)
    # The function object has the defaults, and the decorators have been applied.
    root = syntax.placed(syntax.define(syntax.BODY, [], []), at)
    root.args, root.body = copy.deepcopy(at.args), at.body  # type: ignore[assignment]
    root.args.defaults, root.args.kw_defaults = [], [None] * len(at.args.kwonlyargs)
    for node in ast.iter_child_nodes(root.args):
        node.annotation = None  # type: ignore[attr-defined]
    if isinstance(root.body, ast.expr):
        root.body = [syntax.placed(ast.Return(root.body), at.body)]  # type: ignore[arg-type]
    variables = [syntax.RUNTIME, *original.co_freevars]
    outer: ast.stmt = syntax.define("@closure", variables, [rewriter.define(root)])
    if found.owner is not None:
        owner = ast.parse(f"class {found.owner}: pass").body[0]
        owner.body, outer = [syntax.placed(outer, at)], owner  # type: ignore[attr-defined]
    module = ast.Module([syntax.placed(outer, at)], [])
    code = next(it for it in source.compiled(module, original) if it.co_name == syntax.BODY)
    return _Conversion(_renamed(code, original), rewriter.skipped)


def _renamed(code: CodeType, owner: CodeType) -> CodeType:
    """A traceback names the function that a body came from."""
    if code.co_name.startswith(syntax.BODY):
        code = code.replace(co_name=owner.co_name, co_qualname=owner.co_qualname)
    constants = (_renamed(it, code) if isinstance(it, CodeType) else it for it in code.co_consts)
    return code.replace(co_consts=tuple(constants))


def _loop_lines(function: CodeType) -> Iterator[int]:
    for code in source.nested(function):
        instructions = list(dis.get_instructions(code))
        lines = {it.offset: it.positions.lineno for it in instructions if it.positions}
        for it in instructions:
            if "BACKWARD" in it.opname and "NO_INTERRUPT" not in it.opname:
                yield min(lines[it.offset] or 2**31, lines[it.argval] or code.co_firstlineno)
