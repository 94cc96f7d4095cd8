"""Small programs given as text, compared with NumPy on several sets of arguments."""

import warnings

import numpy as np
import pytest

import anabranch as ab
from agreement import Snapshot, compare_aliasing, compare_trees


def program_of(source, names):
    """A function of statements that are separated by semicolons. The last gives the result."""
    *statements, result = source.split("; ")
    lines = [f"def program({names}):", *statements, f"return {result}"]
    namespace = {"np": np}
    exec("\n    ".join(lines), namespace)
    return namespace["program"]


def assert_same_outcomes(source, names, calls, **jit_options):
    """Assert that one jitted function returns or raises what NumPy does, call after call."""
    program = program_of(source, names)
    jitted = ab.jit(program, strict=True, **jit_options)
    for number, arguments in enumerate(calls):
        plain, ours = Snapshot(arguments), Snapshot(arguments)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            try:
                expected = program(*plain.arguments)
            except (TypeError, ValueError, IndexError, ArithmeticError) as cause:
                with pytest.raises(TypeError if isinstance(cause, TypeError) else type(cause)):
                    jitted(*ours.arguments)
                continue
            actual = jitted(*ours.arguments)
        label = f"{source} in call {number}"
        arrays = compare_trees((actual, ours.arguments), (expected, plain.arguments), False, label)
        compare_aliasing(arrays, ours, plain)
