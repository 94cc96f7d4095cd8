"""What the tests of shapes that vary share."""

import numpy as np

from sources import execute

N = 7


def operands():
    """Small whole numbers, whose sums are exact in any order."""
    rng = np.random.default_rng(0)
    x, y, A = (rng.integers(-9, 10, shape).astype(float) for shape in (N, N + 2, (N, N)))
    return x, y, A, np.array([0, 2, 2, 3, 6, 1, -2, 9])


def note(row, result):
    """Store a result's size, shape and elements."""
    row[: 1 + np.ndim(result)] = np.size(result), *np.shape(result)
    row[4 : 4 + np.size(result)] = np.reshape(result, -1)


def defined(source):
    return execute(source, {"np": np, "note": note, "N": N})["fn"]


def assert_rolled(jitted, arguments, has_fallbacks=False):
    """Unrolling or NumPy would give the right answer too, so a test has to rule them out."""
    report = jitted.explain(*arguments)
    assert all(it.is_rolled for it in report.loops), report.loops
    assert has_fallbacks or not report.fallbacks
