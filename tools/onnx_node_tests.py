"""Runs ONNX's node tests through `anabranch.onnx.backend`, and writes docs/onnx/ops.md.

python -m tools.onnx_node_tests           all of them, and rewrite the page
python -m tools.onnx_node_tests PATTERN   those whose names match, and list what is not native
"""

import re
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests

import anabranch as ab
from anabranch.onnx import _ops, backend

PAGE = Path(__file__).parent.parent / "docs" / "onnx" / "ops.md"
MARK = "<!-- The rest is written by `python -m tools.onnx_node_tests`. -->"

_UNATTAINABLE = {
    r"test_dft_inverse(_opset19)?": 2e-7,
    r"test_logsoftmax_small_log_probability_float16_.*_expanded.*": 2**-10,
    r"test_logsoftmax_small_log_probability_float32_.*_expanded.*": 2**-23,
    r"test_logsoftmax_small_log_probability_float64_.*_expanded.*": 2**-52,
    r"test_attention_4d_causal_fp16_expanded": 2**-11,
}
"""Tests that expect another rounding, with the absolute error allowed. The page explains them."""


class Outcome(Enum):
    KERNELS = "Pass with no fallback, computed by kernels or views from data fed at run time"
    FOLDED = "Pass with no fallback, but only shapes go in, so they are worked out when planning"
    FALLBACK = "Pass with a fallback"
    ROUNDING = "Miss the test's tolerance by a rounding (see above)"
    RANDOM = "Draw other random numbers than the test did"
    REFUSED = "Refused with an `ab.Error`"
    WRONG = "Wrong"


PASSING = (Outcome.KERNELS, Outcome.FOLDED, Outcome.FALLBACK)


def cases() -> list[TestCase]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(load_model_tests(kind="node"), key=lambda it: it.name)


def _plain(value: Any) -> Any:
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _compare(actual: Any, expected: Any, rtol: float, atol: float) -> None:
    if expected is None:
        assert actual is None
    elif isinstance(expected, list | tuple):
        assert isinstance(actual, list | tuple) and len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            _compare(*pair, rtol, atol)
    else:
        actual, expected = np.asarray(actual), np.asarray(_plain(expected))
        assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
        if expected.dtype.kind in "OU":
            assert actual.tolist() == expected.tolist()
            return
        assert actual.dtype == expected.dtype, f"the dtype is {actual.dtype}, not {expected.dtype}"
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, expected)
            return
        # As in ONNX's own runner.
        rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol
        wide = complex if expected.dtype.kind == "c" else float
        np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), rtol, atol)


def _reads_data(graph: onnx.GraphProto) -> bool:
    """Whether an output depends on the contents of an input that decides no shape."""
    static: set[str] = set()
    reads = []
    for node in reversed(graph.node):
        lowering = _ops.find(node.op_type, node.domain)
        fixed, unread = (lowering.static, lowering.unread) if lowering else ((), ())
        unread = (0,) if node.op_type == "OptionalHasElement" else unread
        read = {it for at, it in enumerate(node.input) if at not in unread}
        static |= {it for at, it in enumerate(node.input) if at in fixed}
        static |= read if static & {*node.output} - {""} else set()
        reads.append((read, node.output))
    data = {it.name for it in graph.input} - static
    for read, outputs in reversed(reads):
        data |= {*outputs} if read & data else set()
    return any(it.name in data for it in graph.output)


def judge(case: TestCase, device: str = "CPU") -> tuple[Outcome, str]:
    """With the fallbacks or the error. Any exception but an `ab.Error` is let through."""
    ((inputs, expected),) = case.data_sets
    inputs = [_plain(it) for it in inputs]
    try:
        model = backend.prepare(case.model, device)
        actual, fallbacks = model.run(inputs), model.explain(inputs).fallbacks
    except ab.Error as refusal:
        return Outcome.REFUSED, str(refusal)
    if case.name.startswith("test_bernoulli"):
        _compare([np.zeros_like(it) for it in actual], [np.zeros_like(it) for it in expected], 0, 0)
        assert np.isin(actual[0], (0, 1)).all()
        return Outcome.RANDOM, ""
    try:
        _compare(actual, expected, case.rtol, case.atol)
    except AssertionError as mismatch:
        for pattern, allowed in _UNATTAINABLE.items():
            if re.fullmatch(pattern, case.name):
                _compare(actual, expected, case.rtol, allowed)
                return Outcome.ROUNDING, ""
        return Outcome.WRONG, " ".join(str(mismatch).split())
    if fallbacks:
        return Outcome.FALLBACK, "; ".join(
            dict.fromkeys(f"{it.op}: {it.reason}" for it in fallbacks)
        )
    return Outcome.KERNELS if _reads_data(case.model.graph) else Outcome.FOLDED, ""


def subjects(all_cases: Sequence[TestCase]) -> dict[str, str]:
    """The op that each test is about. An expanded test counts for the op that was expanded."""
    graphs = {it.name: it.model.graph for it in all_cases}

    def subject(name: str) -> str:
        nodes = graphs.get(re.sub("_expanded.*", "", name), graphs[name]).node
        with_bodies = [it for it in nodes if any(a.HasField("g") for a in it.attribute)]
        return str((with_bodies or nodes)[-1].op_type)

    return {name: subject(name) for name in graphs}


def _method(op: str, counts: Counter[Outcome]) -> str:
    if _ops.find(op):
        return "primitives"
    if op in ("If", "Loop", "Scan", "Constant", "OptionalGetElement", "OptionalHasElement"):
        return "the plan"
    if counts[Outcome.KERNELS] or counts[Outcome.FOLDED]:
        return "its definition"
    return "fallback" if counts[Outcome.FALLBACK] or counts[Outcome.RANDOM] else "refused"


def _row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def page(all_cases: Sequence[TestCase], outcomes: dict[str, Outcome]) -> str:
    by_op: dict[str, Counter[Outcome]] = defaultdict(
        Counter, {it: Counter() for it in _ops.names()}
    )
    for name, op in subjects(all_cases).items():
        by_op[op][outcomes[name]] += 1
    totals = Counter(outcomes.values())
    version = ".".join(onnx.__version__.split(".")[:2])
    lines = [
        "## Counts",
        "",
        f"Of the {len(outcomes):,} node tests of onnx {version},"
        f" **{totals[Outcome.KERNELS]:,}** pass on kernels with no fallback,"
        f" and **{sum(totals[it] for it in PASSING):,}** pass in all.",
        "",
        "| Tests | Outcome |",
        "|---:|---|",
        *(_row((f"{totals[it]:,}", it.value)) for it in Outcome),
        "",
        "## Ops",
        "",
        "| Op | Runs by | Tests | Pass with no fallback | Pass in all |",
        "|---|---|---:|---:|---:|",
    ]
    for op, counts in sorted(by_op.items()):
        native, passed = (sum(counts[it] for it in kinds) for kinds in (PASSING[:2], PASSING))
        lines.append(_row((op, _method(op, counts), counts.total(), native, passed)))
    introduction = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    return "\n".join([introduction + MARK, "", *lines, ""])


def main(pattern: str | None = None) -> None:
    chosen = [it for it in cases() if re.search(pattern or "", it.name)]
    outcomes = {}
    for case in chosen:
        outcomes[case.name], detail = judge(case)
        if detail and (pattern or outcomes[case.name] is Outcome.WRONG):
            print(f"{case.name}: {outcomes[case.name].name}: {detail}")
    print({it.name: count for it, count in Counter(outcomes.values()).items()})
    if pattern is None:
        PAGE.write_text(page(chosen, outcomes), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
