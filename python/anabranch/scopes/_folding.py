"""The built-in pass that folds batch norm into the weights of the convolution before it.

Batch norm is ONNX's op, or any chain of sums and products with one constant for each channel.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from anabranch import ops
from anabranch.graph import Graph, Node, Port
from anabranch.ops.declaration import Array, Function
from anabranch.scopes._proposals import OWN_NAME, Body, Proposal, RefusedError, scope_of
from anabranch.scopes._wiring import WIDE_FLOATS

CONVOLUTIONS = ("convolution", "onnx::Conv")

_BATCH_NORM = "onnx::BatchNormalization"
_ARITHMETIC = {
    **dict.fromkeys(("add", "onnx::Add"), "add"),
    **dict.fromkeys(("subtract", "onnx::Sub"), "subtract"),
    **dict.fromkeys(("multiply", "onnx::Mul"), "multiply"),
    **dict.fromkeys(("divide", "onnx::Div"), "divide"),
}
_ONNX_ON_FLOATS: dict[str, Function] = {
    **{name: getattr(np, function) for name, function in _ARITHMETIC.items() if "::" in name},
    "onnx::Identity": np.asarray,
    "onnx::Sqrt": np.sqrt,
    "onnx::Reciprocal": np.reciprocal,
    "onnx::Reshape": lambda x, shape: x.reshape(shape),
    "onnx::Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
}
_MOST_DEPTH = 8
"""Of the nodes that compute a constant, such as `scale / sqrt(variance + epsilon)`."""


class _Affine(NamedTuple):
    """For each channel, `x * scale + shift`, in float64."""

    scale: Any
    shift: Any


def fold_batch_norms(graph: Graph) -> Iterator[Proposal]:
    convolutions = [it for op in CONVOLUTIONS for it in graph.nodes(op, recursive=True)]
    owners = {id(it.graph): it.graph for it in convolutions}
    returned = {port for it in owners.values() for port in it.outputs}
    for convolution in convolutions:
        if len(convolution.inputs) < 2 or (weights := convolution.inputs[1]) is None:
            continue
        nodes, total = [convolution], _Affine(1.0, 0.0)
        with np.errstate(all="ignore"):
            while nodes[-1] not in returned and len(users := nodes[-1].consumers) == 1:
                if (step := _affine(*users[0], weights)) is None:
                    break
                nodes.append(users[0][0])
                total = _Affine(total.scale * step.scale, total.shift * step.scale + step.shift)
        # Sums alone are a bias, which needs no new weights.
        if np.ndim(total.scale):
            try:
                body: Body | str = _folded(convolution, nodes[-1], total)
            except RefusedError as reason:
                body = str(reason)
            yield Proposal(nodes[-1].name, nodes, body)


def _affine(node: Node, position: int, weights: Port) -> _Affine | None:
    """What the node does to the convolution's result, which is its input at that position."""
    shape, op = weights.shape, _ARITHMETIC.get(node.op, node.op)
    if not (op == _BATCH_NORM or op in _ARITHMETIC) or not shape or type(shape[0]) is not int:
        return None
    others: list[Any] = [_constant(it) for at, it in enumerate(node.inputs) if at != position]
    if any(it is None or it.dtype != weights.dtype for it in others):
        return None
    channels, others = shape[0], [it.astype(np.float64) for it in others]
    if op == _BATCH_NORM:
        is_inference = len(node.outputs) == 1 and not node.attributes.get("training_mode")
        if position or not is_inference or [it.shape for it in others] != [(channels,)] * 4:
            return None
        scale, bias, mean, variance = others
        scale = scale / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
        return _Affine(scale, bias - mean * scale)
    if len(others) != 1 or (position and op == "divide"):
        return None
    extents = (1,) * (len(shape) - others[0].ndim) + others[0].shape
    if extents not in ((1,) * len(shape), (1, channels, *(1,) * (len(shape) - 2))):
        return None
    values = np.broadcast_to(others[0].ravel(), channels)
    if op in ("multiply", "divide"):
        return _Affine(values if op == "multiply" else 1 / values, 0.0)
    if op == "subtract" and position:
        return _Affine(np.full(channels, -1.0), values)
    return _Affine(1.0, values if op == "add" else -values)


def _constant(port: Port | None, depth: int = _MOST_DEPTH) -> Array | None:
    """Its contents, if they follow from constants by a few plain ops."""
    if port is None or port.index or not depth or (node := port.node).after:
        return None
    if node.op == "Const":
        return node.value
    given = dict(node.attributes)
    if (declared := ops.BUILT_IN.get(node.op)) is not None:
        if declared.kind not in ("elementwise", "view") or declared.writes:
            return None
        function = declared.reference
        options = declared.defaults | {it: given[it] for it in given if declared.takes(it)}
    elif node.op in _ONNX_ON_FLOATS:
        function, options = (
            _ONNX_ON_FLOATS[node.op],
            {it: given[it] for it in given if it == "axes"},
        )
    else:
        return None
    inputs = []
    for source in node.inputs:
        if (value := _constant(source, depth - 1)) is None:
            return None
        inputs.append(value)
    if not inputs or (declared is None and inputs[0].dtype.kind != "f"):
        return None
    try:
        return np.asarray(function(*inputs, **options))
    except (TypeError, ValueError, ImportError):  # It is raised again if the node runs.
        return None


def _folded(convolution: Node, last: Node, total: _Affine) -> Body:
    ports: Any = convolution.inputs
    image, source = ports[0], ports[1].node
    biases: list[Any] = [*map(_constant, ports[2:])]
    if source.op != "Const" or source.after or any(it is None for it in biases):
        raise RefusedError("the convolution's weights and bias are not constants")
    if len(source.consumers) > 1:
        raise RefusedError("the convolution's weights have other users, so both would be kept")
    weights = source.value
    if weights.dtype not in WIDE_FLOATS or image is None or image.dtype != weights.dtype:
        raise RefusedError("the convolution is not known to be in float32 or float64")
    if any((it.shape, it.dtype) != (weights.shape[:1], weights.dtype) for it in biases):
        raise RefusedError("the convolution's bias does not fit its weights")
    with np.errstate(all="ignore"):
        shift = (sum(biases) * total.scale + total.shift).astype(weights.dtype)
        scale = total.scale.astype(weights.dtype).reshape(-1, *[1] * (weights.ndim - 1))
        scaled = weights * scale
    if not math.isfinite(scaled.sum(dtype=np.float64) + shift.sum(dtype=np.float64)):
        raise RefusedError("the folded weights would not be finite")

    graph = Graph()
    inputs = [graph.input(), graph.constant(scaled, name="weights")]
    attributes = {key: it for key, it in convolution.attributes.items() if key != "scope"}
    attributes |= scope_of(last)
    if convolution.op == "onnx::Conv":
        inputs.append(graph.constant(shift, name="bias"))
        result = graph.add(convolution.op, inputs, name=OWN_NAME, attributes=attributes, outputs=1)
    else:
        product = graph.add(convolution.op, inputs, name="convolution", attributes=attributes)
        bias = graph.constant(shift.reshape(scale.shape[:-1]), name="bias")
        result = graph.add("add", [product, bias], name=OWN_NAME, attributes=scope_of(last))
    graph.outputs = [result]
    return Body(graph, [image], [(last, 0)])
