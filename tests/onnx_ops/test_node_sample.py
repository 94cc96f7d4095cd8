"""One of ONNX's node tests for each op that has a lowering. `all_node_tests.py` has the rest."""

from onnx import TensorProto

from anabranch.onnx import _ops
from tools.onnx_node_tests import Outcome, cases, judge

UNTESTED_BY_ONNX = {"MaxRoiPool"}
TYPES_WITH_KERNELS = {*range(TensorProto.FLOAT, TensorProto.UINT64 + 1)} - {TensorProto.STRING}


def assert_each_op_passes_with_no_fallback(all_cases, device):
    chosen = {}
    for case in all_cases:
        graph = case.model.graph
        codes = {it.type.tensor_type.elem_type for it in (*graph.input, *graph.output)}
        if len(graph.node) == 1 and codes <= TYPES_WITH_KERNELS:
            chosen.setdefault(graph.node[0].op_type, case)
    judged = {op: judge(chosen[op], device) for op in _ops.names() if op not in UNTESTED_BY_ONNX}
    native = Outcome.KERNELS, Outcome.FOLDED
    assert {op: it for op, it in judged.items() if it[0] not in native} == {}


def test_each_op_passes_a_node_test_with_no_fallback():
    assert_each_op_passes_with_no_fallback(cases(), "CPU")
