"""`load`: an ONNX model as a graph, node for node."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto

from anabranch.errors import Error, error
from anabranch.graph import Graph, Node, Port
from anabranch.onnx import _attributes as notes
from anabranch.onnx._attributes import find_schema, held, op_name, read_attribute
from anabranch.onnx._files import read_model
from anabranch.onnx._flatten import Flattened, first_output
from anabranch.onnx._structure import describe
from anabranch.onnx._tensors import Tensors
from anabranch.onnx._types import is_numeric, read_type
from anabranch.ops.registry import is_standard
from anabranch.program.steps import DEFAULT


def load(model: str | os.PathLike[str] | ModelProto) -> Graph:
    """The graph of an ONNX model, given as a path or as a message, which is left unchanged.

    External data is mapped into memory, and its files must not change while the graph, or a program
    made of it, is in use.
    """
    if isinstance(model, ModelProto):
        if not model.HasField("graph"):
            raise error(ValueError, "the model has no graph")
        source, tensors = model, Tensors(None)
    elif isinstance(model, str | os.PathLike):
        path = Path(os.fsdecode(model))
        source, weights = read_model(path)
        tensors = Tensors(path, weights)
    else:
        raise error(TypeError, f"load needs a path or a ModelProto, not {type(model).__name__}")
    try:
        flat = Flattened(source, tensors)
        graph = Graph(source.graph.name or "model")
        _Builder(flat, tensors).fill(graph, flat.graph)
        graph.attributes[notes.OUTPUT_NAMES] = [it.name for it in source.graph.output]
        graph.attributes[notes.OPSETS] = list(flat.opsets.items())
        if not all(is_numeric(it.type) for it in flat.graph.output):
            types = [it.type.SerializeToString() for it in flat.graph.output]
            graph.attributes[notes.OUTPUT_TYPES] = types
    except Error:
        raise
    except (TypeError, ValueError) as cause:
        # Protobuf hands a name over as bytes if it is not valid text, for example.
        raise error(ValueError, f"the model is damaged: {cause}") from cause
    return graph


load.__module__ = "anabranch.onnx"


class _Builder:
    def __init__(self, flat: Flattened, tensors: Tensors) -> None:
        self._flat, self._tensors = flat, tensors
        self._values: dict[str, Port | None] = {"": None}

    def fill(self, graph: Graph, source: GraphProto) -> None:
        values, constants = self._values, self._flat.constants
        for value in source.input:
            default = held(constants[value.name].array) if value.name in constants else None
            if isinstance(default, bytes):
                values[value.name] = self._constant(graph, value.name)
                continue
            node = values[value.name] = graph.input(value.name, *read_type(value.type))
            if not is_numeric(value.type):
                node.attributes[notes.ONNX_TYPE] = value.type.SerializeToString()
            if default is not None:
                node.attributes[DEFAULT] = default
        # A name that the file gives a node comes before one that is made up.
        given = {it.name for it in source.node}
        for tensor in source.initializer:
            if tensor.name not in values:
                values[tensor.name] = self._constant(graph, tensor.name, given)
        for proto in source.node:
            try:
                self._node(graph, proto, given)
            except Error as cause:
                if not str(cause).startswith("node '"):
                    cause.args = (f"{describe(proto)}: {cause}",)
                raise
        graph.outputs = [values[it.name] for it in source.output]

    def _constant(self, graph: Graph, value: str, given: Collection[str] = ()) -> Node:
        name, array = self._flat.constants[value]
        free = None if name in graph or name in given else name
        if isinstance(contents := held(array), bytes):
            attributes = {"value": contents, notes.OPSET: self._flat.opsets.get("")}
            return graph.add(op_name("", "Constant"), name=free, attributes=attributes, outputs=1)
        return graph.constant(contents, name=free)

    def _node(self, graph: Graph, source: NodeProto, given: set[str]) -> None:
        output = first_output(source)
        opset, scope = self._flat.details[output]
        schema = find_schema(source.domain, source.op_type, opset)
        if schema is not None:
            _verify(source, schema, opset)
        attributes = {
            it.name: read_attribute(it, self._tensors)
            for it in source.attribute
            if not it.HasField("g")
        }
        if opset is not None and is_standard(op_name(source.domain, source.op_type)):
            attributes[notes.OPSET] = opset
        if scope:
            attributes[notes.SCOPE] = scope
        if omitted := [at for at, name in enumerate(source.output) if not name]:
            attributes[notes.OMITTED_OUTPUTS] = omitted
        inputs = list(source.input)
        while inputs and not inputs[-1]:
            inputs.pop()
        name = source.name or (None if output in given else output)
        node = graph.add(
            op_name(source.domain, source.op_type),
            [self._values[it] for it in inputs],
            name=None if name in graph else name,
            attributes=attributes,
            outputs=len(source.output),
        )
        for attribute in source.attribute:
            if attribute.HasField("g"):
                self.fill(node.add_subgraph(attribute.name), attribute.g)
        for index, name in enumerate(source.output):
            if name:
                port = self._values[name] = node[index]
                if name in self._flat.types:
                    shape, dtype = read_type(self._flat.types[name])
                    port.declare(shape=shape, dtype=dtype)


def _verify(node: NodeProto, schema: Any, opset: int | None) -> None:
    if opset is None:
        raise error(ValueError, f"the model imports no opset for the domain '{node.domain}'")
    if not node.domain and opset < notes.OLDEST_OPSET:
        current: Any = find_schema("", node.op_type, notes.OLDEST_OPSET)
        if current.since_version != schema.since_version:
            raise error(
                NotImplementedError,
                f"{node.op_type} of opset {opset} is older than opset {notes.OLDEST_OPSET}; "
                "onnx.version_converter can bring the model up to date",
            )
    known = schema.attributes
    for attribute in (it for it in node.attribute if not it.name.startswith("_")):
        name, kind = attribute.name, AttributeProto.AttributeType.Name(attribute.type)
        if name not in known:
            raise error(ValueError, f"{node.op_type} of opset {opset} has no attribute '{name}'")
        if kind != (wanted := known[name].type.name):
            raise error(TypeError, f"its attribute '{name}' must be {wanted}, not {kind}")
