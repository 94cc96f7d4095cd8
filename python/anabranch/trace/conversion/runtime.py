"""What rewritten code can call."""

import numpy as np

from anabranch.trace.conversion.choices import (
    both,
    either,
    is_among,
    is_exactly,
    negation,
    pick,
    run_if,
    truth,
)
from anabranch.trace.conversion.folds import best_by, fold
from anabranch.trace.conversion.iteration import comprehended, run_for, run_while
from anabranch.trace.conversion.raising import failure
from anabranch.trace.conversion.sequences import sequence
from anabranch.trace.conversion.state import FrozenDict, FrozenList, read, thawed

SET, CLEAR = np.True_, np.False_
"""The values of flags. They are NumPy's, since no `is True` of the user's can meet those."""
ASSERTION = AssertionError

__all__ = [
    "ASSERTION",
    "CLEAR",
    "SET",
    "FrozenDict",
    "FrozenList",
    "best_by",
    "both",
    "comprehended",
    "either",
    "failure",
    "fold",
    "is_among",
    "is_exactly",
    "negation",
    "pick",
    "read",
    "run_for",
    "run_if",
    "run_while",
    "sequence",
    "thawed",
    "truth",
]
