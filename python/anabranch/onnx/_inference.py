"""ONNX's inference of types. They are hints: an error in it is found again if the node runs."""

from contextlib import suppress

import onnx
from onnx import ModelProto, helper

from anabranch.onnx._structure import all_graphs

_DOMAIN = "anabranch.inference"
_RANKED_SINCE = 14
"""Before this opset, inference gives no rank to a Reshape by a computed shape, nor to its users."""
_RESHAPE = helper.make_function(
    _DOMAIN,
    "Reshape",
    ["data", "shape"],
    ["reshaped"],
    [helper.make_node("Reshape", ["data", "shape"], ["reshaped"])],
    [helper.make_opsetid("", _RANKED_SINCE)],
)


def inferred(model: ModelProto, opsets: dict[str, int]) -> ModelProto:
    """The model with the types of its values. The one that is given is used up."""
    if opsets.get("", _RANKED_SINCE) < _RANKED_SINCE:
        _move_reshapes(model, "", _DOMAIN)
    domains = dict.fromkeys(
        (it.domain for graph in all_graphs(model.graph) for it in graph.node), 1
    )
    del model.opset_import[:], model.functions[:]
    model.opset_import.extend(helper.make_opsetid(*it) for it in (domains | opsets).items())
    model.functions.append(_RESHAPE)
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    if _DOMAIN in domains:
        _move_reshapes(model, _DOMAIN, "")
    return model


def _move_reshapes(model: ModelProto, old: str, new: str) -> None:
    for graph in all_graphs(model.graph):
        for node in graph.node:
            if node.op_type == "Reshape" and node.domain == old:
                node.domain = new
