"""The benchmark programs give NumPy's answers, entirely on generated kernels."""

import pytest

from agreement import assert_agrees
from benches.suite import PROGRAMS


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_program_agrees_with_numpy_without_fallbacks(program):
    arguments = program.arguments("small")
    # The stencils use only + - * / and squares, which IEEE 754 specifies exactly.
    jitted = assert_agrees(program.function, *arguments, exact=program.kind == "stencil")
    assert jitted.explain(*arguments).fallbacks == []
