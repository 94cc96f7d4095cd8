"""All of ONNX's node tests. They take minutes, so pytest runs this file only if named."""

from collections import Counter

import pytest
from test_node_sample import assert_each_op_passes_with_no_fallback

from anabranch.program import recording
from tools.onnx_node_tests import PAGE, PASSING, Outcome, cases, judge, page


@pytest.fixture(scope="module")
def all_cases():
    return cases()


@pytest.fixture(scope="module")
def judged(all_cases):
    return {case.name: judge(case) for case in all_cases}


def test_none_is_wrong(judged):
    assert {name: why for name, (outcome, why) in judged.items() if outcome is Outcome.WRONG} == {}


def test_enough_pass(judged):
    counts = Counter(outcome for outcome, _ in judged.values())
    assert counts[Outcome.KERNELS] >= 1300
    assert sum(counts[it] for it in PASSING) >= 1900


def test_each_op_passes_on_cuda(all_cases, gpu, monkeypatch):
    if gpu.simulated:
        # CuPy's own kernels do not run there, and it is CuPy that copies a result cut to size.
        cut = recording._cut
        monkeypatch.setattr(recording, "_cut", lambda it, *rest: cut(gpu.to_host(it), *rest))
    assert_each_op_passes_with_no_fallback(all_cases, "CUDA")


def test_the_page_is_up_to_date(all_cases, judged):
    fresh = page(all_cases, {name: outcome for name, (outcome, _) in judged.items()})
    assert PAGE.read_text(encoding="utf-8") == fresh, "run python -m tools.onnx_node_tests"
