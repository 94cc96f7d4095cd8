"""One of ONNX's node tests for each op that has a lowering. `all_node_tests.py` has the rest."""

from onnx import TensorProto

from anabranch.onnx import _ops
from tools.onnx_node_tests import Outcome, cases, judge

UNTESTED_BY_ONNX = {"MaxRoiPool"}


def test_each_op_passes_a_node_test_with_no_fallback():
    chosen = {}
    for case in cases():
        graph = case.model.graph
        codes = {it.type.tensor_type.elem_type for it in (*graph.input, *graph.output)}
        if (
            len(graph.node) == 1
            and codes <= {*range(1, 14)} - {TensorProto.STRING}
            and _ops.find(graph.node[0].op_type)
        ):
            chosen.setdefault(graph.node[0].op_type, case)
    assert {*_ops.names()} - {*chosen} == UNTESTED_BY_ONNX
    judged = {case.name: judge(case) for case in chosen.values()}
    native = Outcome.KERNELS, Outcome.FOLDED
    assert {name: it for name, it in judged.items() if it[0] not in native} == {}
