"""What code assigns and reads, and which variables are read before they are assigned again."""

import ast
from collections.abc import Iterable, Iterator, Sequence

Names = frozenset[str]

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_CONSUMERS = {"sum", "min", "max", "any", "all", "tuple", "list", "sorted"}


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes and all below them, but for the bodies of functions and classes."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            pending += _header(node)
        else:
            pending += ast.iter_child_nodes(node)


def _header(node: ast.AST) -> list[ast.AST]:
    """The parts of a definition that run where it stands."""
    body = _body(node)
    return [it for it in ast.iter_child_nodes(node) if it not in body]


def _body(node: ast.AST) -> list[ast.AST]:
    body = node.body  # type: ignore[attr-defined]
    return body if isinstance(body, list) else [body]


def assigned(nodes: Iterable[ast.AST]) -> Names:
    names: set[str | None] = set()
    private: set[ast.AST] = set()
    for node in in_scope(nodes):
        match node:
            case ast.comprehension(target):
                private.update(ast.walk(target))
            case ast.Name(name, ast.Store() | ast.Del()) if node not in private:
                names.add(name)
            case ast.alias(name, alias):
                names.add(alias or name.partition(".")[0])
            case ast.MatchMapping(rest=rest):
                names.add(rest)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                names.add(node.name)
            case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
                names.add(node.name)
    return frozenset(it for it in names if it is not None)


def declared(nodes: Iterable[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> Names:
    return frozenset(name for it in nodes if isinstance(it, kind) for name in it.names)


def arguments(function: ast.AST) -> Names:
    found = in_scope([function.args])  # type: ignore[attr-defined]
    own = [*ast.iter_child_nodes(next(found))]
    return frozenset(it.arg for it in own if isinstance(it, ast.arg))


def read(nodes: Iterable[ast.AST | None]) -> Names:
    """The variables that the nodes, or the functions that they define, may look at."""
    names: set[str] = set()
    pending = [it for it in nodes if it is not None]
    while pending:
        match node := pending.pop():
            case ast.Name(name, ast.Load() | ast.Del()):
                names.add(name)
            case ast.AugAssign(ast.Name(name), _, value):
                names.add(name)
                pending.append(value)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                names |= _free(node)
                pending += _header(node)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                names |= _free(node)
                pending.append(node.generators[0].iter)
            case _:
                pending += ast.iter_child_nodes(node)
    return frozenset(names)


def _free(scope: ast.AST) -> Names:
    if isinstance(scope, COMPREHENSIONS):
        first, *others = scope.generators
        parts = [it for it in ast.iter_child_nodes(scope) if it is not first]
        own = assigned(it.target for it in (first, *others))
        return read([*parts, first.target, *first.ifs]) - own
    body = _body(scope)
    shared = declared(in_scope(body), ast.Nonlocal)
    return (read(body) - assigned(body) - arguments(scope)) | shared


def captured(body: Sequence[ast.stmt]) -> Names:
    """The variables that an inner function or generator may read at any time."""
    names: set[str] = set()
    consumed: set[ast.AST] = set()
    for node in in_scope(body):
        match node:
            case ast.Call(ast.Name(name), [ast.GeneratorExp() as items, *_]) if name in _CONSUMERS:
                consumed.add(items)
        if isinstance(node, (*FUNCTIONS, ast.GeneratorExp)) and node not in consumed:
            names |= _free(node)
    return frozenset(names)


def live_before(block: Sequence[ast.stmt], live: Names) -> Names:
    """The variables whose values matter before a block that has no exits but `return` and `raise`.
    What a handler around it reads is not included.
    """
    for statement in reversed(block):
        live = _live_before(statement, live)
    return live


def live_at_top(loop: ast.For | ast.While, live: Names) -> Names:
    """Those that matter between a loop's iterations."""
    first = live_before(loop.body, frozenset())
    if isinstance(loop, ast.While):
        return live | first | read([loop.test])
    return live | (first - assigned([loop.target])) | read([loop.target])


def _live_before(statement: ast.stmt, live: Names) -> Names:
    match statement:
        case ast.If(test, body, orelse):
            return read([test]) | live_before(body, live) | live_before(orelse, live)
        case ast.For(iter=items):
            return live_at_top(statement, live) | read([items])
        case ast.While():
            return live_at_top(statement, live)
        case ast.With(items, body):
            # The manager may swallow an error from anywhere in the body.
            return live | read(items) | live_before(body, live)
        case ast.Return() | ast.Raise():
            return read([statement])
        case ast.Assign(targets):
            is_sure = not any(isinstance(it, ast.NamedExpr) for it in in_scope(targets))
            return (live - assigned(targets) if is_sure else live) | read([statement])
        case ast.FunctionDef() | ast.Import() | ast.ImportFrom():
            return (live - assigned([statement])) | read([statement])
        case ast.Try(body, handlers, orelse, last):
            blocks = (body, *(it.body for it in handlers), orelse, last)
            kinds = read(it.type for it in handlers)
            return live.union(kinds, *(live_before(it, live) for it in blocks))
    return live | read([statement])
