"""Generated programs do the same under jit as in plain NumPy. A failure prints as a script."""

from hypothesis import given, settings

from agreement import assert_agrees
from program_generator import exact_programs, inexact_programs


def share_of_examples(share):
    return settings(max_examples=round(settings().max_examples * share))


def assert_program_agrees(generated, **options):
    program, arguments = generated.load()
    assert_agrees(program, *arguments, **options)


@share_of_examples(2.5)
@given(exact_programs())
def test_exact_programs(generated):
    assert_program_agrees(generated)


@share_of_examples(0.4)
@given(exact_programs(large=True))
def test_exact_programs_large_enough_for_threads(generated):
    assert_program_agrees(generated, threads=3)


@given(exact_programs())
def test_exact_programs_on_the_reference_engine(generated):
    assert_program_agrees(generated, reference=True)


@share_of_examples(0.5)
@given(inexact_programs())
def test_inexact_programs(generated):
    assert_program_agrees(generated, exact=False)
