"""The declarations of ops and engines."""

from anabranch.ops.declaration import DTYPE_CODES, DTYPE_NAMES, Declaration
from anabranch.ops.elementwise import declaration_of
from anabranch.ops.registry import BUILT_IN, declare, find, names, table

__all__ = [
    "BUILT_IN",
    "DTYPE_CODES",
    "DTYPE_NAMES",
    "Declaration",
    "declaration_of",
    "declare",
    "find",
    "names",
    "table",
]
