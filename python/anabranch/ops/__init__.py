"""The declarations of ops and engines."""

from anabranch.ops.declaration import DTYPE_CODES, DTYPE_NAMES, Declaration, is_bfloat16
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
    "is_bfloat16",
    "names",
    "table",
]
