"""What it takes to declare an op."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

DTYPE_CODES = "?bhilqBHILQefdFD"
DTYPE_NAMES: dict[np.dtype[Any], str] = {
    np.dtype(code): np.dtype(code).name for code in DTYPE_CODES
}
"""The dtypes of the IR. Looking a name up here is far quicker than asking the dtype."""

Signature = tuple[tuple[str, ...], str]


@dataclass(frozen=True)
class Declaration:
    """A pure function of scalars that cannot fail."""

    name: str
    reference: Callable[..., Any]
    """The definition, called as `reference(*arguments, out=result)` on arrays."""
    signatures: Callable[[], list[Signature]]
    """Input and output dtypes. Listed on first use, to keep the import quick."""
    cost: int
    """Time per element, in additions."""
    bakes_literal: bool = False
    """Whether a literal last argument makes for better code than a run-time one."""
