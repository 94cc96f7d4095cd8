"""Declarations of the scalar functions that nodes apply."""

from anabranch.ops.builtin import DECLARATIONS, declaration_of, table
from anabranch.ops.declaration import DTYPE_CODES, DTYPE_NAMES, Declaration

__all__ = ["DECLARATIONS", "DTYPE_CODES", "DTYPE_NAMES", "Declaration", "declaration_of", "table"]
