"""The ops that have been declared, by name and as the table that Rust reads."""

from collections.abc import Iterable
from typing import Any

from anabranch import _native
from anabranch.concurrency import ProcessLock
from anabranch.errors import error
from anabranch.ops import arrays, elementwise, primitives
from anabranch.ops.declaration import Declaration, Signature
from anabranch.ops.engines import ENGINES
from anabranch.ops.parameters import as_attribute

BUILT_IN = {
    declaration.name: declaration
    for module in (primitives, elementwise, arrays)
    for declaration in module.DECLARATIONS
}
STRUCTURAL = """Data Const Variable NoOp If While Switch Merge Enter Exit NextIteration LoopCond
    Dead Send Recv""".split()  # noqa: SIM905
"""Nodes to which a graph itself gives a meaning."""

_declared = dict(BUILT_IN)
_table: _native.ops.OpTable | None = None
_lock = ProcessLock()


def find(name: str) -> Declaration | None:
    return _declared.get(name)


def is_standard(name: str) -> bool:
    """Whether ONNX defines the ops of its domain. A declaration of the name comes first."""
    return name.startswith(("onnx::", "ai.onnx.")) and "::" in name


def names() -> list[str]:
    """Those that a graph can use."""
    return [name for name, op in list(_declared.items()) if op.rule is not None]


def table() -> _native.ops.OpTable:
    """The declarations as they are now. It is built on first use, to keep the import quick."""
    global _table
    with _lock():
        if _table is None:
            _table = _extended(_native.ops.OpTable(ENGINES), BUILT_IN.values())
        return _table


def declare(declaration: Declaration) -> _native.ops.OpTable:
    """Add a user's op, in place of an earlier one of its name. The new table is returned."""
    global _table
    if declaration.name in BUILT_IN or declaration.name in STRUCTURAL:
        raise error(ValueError, f"{declaration.name!r} is a built-in op, which cannot be replaced")
    if declaration.name.startswith("anabranch."):
        raise error(ValueError, "the names of ops that begin with 'anabranch.' are reserved")
    with _lock():
        _table = _extended(table(), [declaration])
        _declared[declaration.name] = declaration
        return _table


def _extended(base: _native.ops.OpTable, more: Iterable[Declaration]) -> _native.ops.OpTable:
    return base.extended([(op, _defaults(op), _kernels(op)) for op in more])


def _defaults(op: Declaration) -> dict[str, Any]:
    return {name: as_attribute(value) for name, value in op.defaults.items()}


def _kernels(op: Declaration) -> Any:
    def engines(signature: Signature | None) -> list[int]:
        return [at for at, engine in enumerate(ENGINES) if engine.takes(op.name, signature)]

    return engines(None), [(*signature, engines(signature)) for signature in op.signatures()]
