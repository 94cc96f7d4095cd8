"""The benchmark programs give NumPy's answers, on generated kernels."""

import pytest

from agreement import assert_agrees
from benches.suite import PROGRAMS
from benches.suite.sciences import SCIENCES

LEFT_TO_NUMPY = {
    "track": {"inv", "searchsorted"},
    "turbulence": {"irfft2", "rfft2"},
    "backtest": {"percentile"},
    "finite_elements": {"setdiff1d"},
    "kriging": {"digitize", "solve"},
}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_program_agrees_with_numpy_without_fallbacks(program):
    arguments = program.arguments("small")
    # The stencils use only + - * / and squares, which IEEE 754 specifies exactly.
    jitted = assert_agrees(program.function, *arguments, exact=program.kind == "stencil")
    assert jitted.explain(*arguments).fallbacks == []


@pytest.mark.parametrize("program", SCIENCES.values(), ids=SCIENCES)
def test_program_from_another_field_runs_unchanged(program):
    arguments = program.arguments("small")
    report = assert_agrees(program.function, *arguments, exact=False).explain(*arguments)
    assert {it.op for it in report.fallbacks} == LEFT_TO_NUMPY.get(program.name, set())
