"""Groups of nodes that spell out one op, whose own lowering is more accurate than theirs."""

import numpy as np

from anabranch import ops
from anabranch.graph import Node, Port
from anabranch.onnx._ops.activations import log_softmax
from anabranch.onnx._ops.lowering import Lowering


def recognised(node: Node) -> Lowering | None:
    """The lowering for a node that ends such a group. It takes the node's own inputs.

    Step by step, a log-softmax rounds the sum 1 + tiny, and so loses a log-probability near zero.
    """
    if _made_by("Sub", node, 2) is None:
        return None
    shifted, logarithm = node.inputs
    total = _made_by("ReduceSum", _operand("Log", logarithm))
    if total is None or _operand("Exp", total.inputs[0]) != shifted:
        return None
    # Without the shift the powers might overflow, which the lowering would not repeat.
    shift = _made_by("Sub", shifted, 2)
    largest = None if shift is None else _made_by("ReduceMax", shift.inputs[1])
    if shift is None or largest is None or largest.inputs[0] != shift.inputs[0]:
        return None
    if not (axes := _kept_axes(total)) or axes != _kept_axes(largest):
        return None
    return Lowering(lambda context, x, _: log_softmax(x, axes), frozenset(), frozenset([1]), False)


def _made_by(op_type: str, port: Port | None, operands: int = 1) -> Node | None:
    if port is None or (node := port.node).op != f"onnx::{op_type}" or ops.find(node.op):
        return None
    return node if len(node.inputs) >= operands else None


def _operand(op_type: str, port: Port | None) -> Port | None:
    return None if (node := _made_by(op_type, port)) is None else node.inputs[0]


def _kept_axes(reduction: Node) -> tuple[int, ...]:
    """Empty unless they are constant, and stay in the result."""
    axes = reduction.attributes.get("axes", ())
    for port in reduction.inputs[1:]:
        axes = port.node.value if port is not None and port.node.op == "Const" else ()
    return tuple(np.ravel(axes).tolist()) if reduction.attributes.get("keepdims", 1) else ()
