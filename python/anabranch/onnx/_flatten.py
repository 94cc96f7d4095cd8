"""Brings a model into one simple form, in a copy that holds no weights.

Nodes are sorted, functions are inlined, every value has a name of its own in the whole model, and
Constant nodes are initialisers. Without weights, even a huge model fits through ONNX's inference.
"""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TypeProto, helper

from anabranch.errors import error
from anabranch.onnx import _ops
from anabranch.onnx._attributes import find_schema
from anabranch.onnx._inference import inferred
from anabranch.onnx._size import require_depth, require_size
from anabranch.onnx._structure import Names, all_graphs, describe, sorted_nodes, subgraphs
from anabranch.onnx._tensors import Tensors, is_plain
from anabranch.ops.declaration import Array

_MOST_SHAPE_ELEMENTS = 64
"""Inference is shown the contents of tensors up to this size."""
_OVERRIDABLE_SINCE = 4
"""The version of the format before which every initialiser had to be listed as an input."""
_LITERALS = {"float": np.float32, "int": np.int64, "string": object}


class Details(NamedTuple):
    opset: int | None
    scope: str


class Constant(NamedTuple):
    name: str
    array: Array


@dataclass(frozen=True)
class _Place:
    """Where the nodes that are being copied stand."""

    values: MutableMapping[str, str]
    """The new name of each value in sight."""
    opsets: Mapping[str, int]
    prefix: str = ""
    scope: str = ""
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    results: Mapping[str, str] = field(default_factory=dict)
    """The names that a function's outputs are to get."""
    depth: int = 0


class Flattened:
    def __init__(self, source: ModelProto, tensors: Tensors) -> None:
        self.constants: dict[str, Constant] = {}
        self.details: dict[str, Details] = {}
        """By the name of a node's first output."""
        self.types: dict[str, TypeProto] = {}
        self.opsets = _opsets(source.opset_import)
        self._tensors, self._ir_version = tensors, source.ir_version
        self._functions = {(it.domain, it.name, it.overload): it for it in source.functions}
        self._names = Names()
        require_size(source)
        self._model = ModelProto(ir_version=onnx.IR_VERSION)
        self._graph(source.graph, self._model.graph, _Place({"": ""}, dict(self.opsets)))
        self._infer()
        while self._expand(self._model.graph):
            self._infer()
        self.graph = self._model.graph

    def _define(self, name: str, place: _Place) -> str:
        if name:
            place.values[name] = place.results.get(name) or self._names.fresh(place.prefix + name)
        return place.values[name]

    def _graph(self, source: GraphProto, target: GraphProto, place: _Place) -> None:
        target.name = source.name
        inputs = {it.name for it in source.input}
        if len(inputs - {""}) < len(source.input):
            raise error(ValueError, f"the inputs of the graph '{source.name}' need distinct names")
        for value in source.input:
            target.input.add(name=self._define(value.name, place)).type.CopyFrom(value.type)
        sparse = ((it.values.name, it) for it in source.sparse_initializer)
        for name, tensor in (*((it.name, it) for it in source.initializer), *sparse):
            constant = Constant(place.prefix + name, self._tensors.read(tensor, name))
            if name in inputs and self._ir_version >= _OVERRIDABLE_SINCE:
                self.constants[place.values[name]] = constant
            else:
                new = place.values[name] if name in inputs else self._define(name, place)
                self._constant(new, constant, target)
        self._nodes(source.node, target, place)
        for value in source.output:
            if not place.values.get(value.name):
                message = f"nothing makes the output '{value.name}' of the graph '{source.name}'"
                raise error(ValueError, message)
            target.output.add(name=place.values[value.name]).type.CopyFrom(value.type)
        for value in source.value_info:
            if (new := place.values.get(value.name, "")) and new not in self.constants:
                target.value_info.add(name=new).type.CopyFrom(value.type)

    def _constant(self, name: str, constant: Constant, target: GraphProto) -> None:
        array, self.constants[name] = constant.array, constant
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = target.initializer.add(name=name, dims=array.shape, data_type=code)
        if array.size <= _MOST_SHAPE_ELEMENTS and is_plain(code):
            tensor.raw_data = array.astype(array.dtype.newbyteorder("<")).tobytes()
        else:
            tensor.data_location = onnx.TensorProto.EXTERNAL

    def _nodes(self, nodes: Sequence[NodeProto], target: GraphProto, place: _Place) -> None:
        require_depth(place.depth)
        for source in sorted_nodes(nodes):
            if missing := [it for it in source.input if it not in place.values]:
                raise error(ValueError, f"nothing makes its input '{missing[0]}'", describe(source))
            node = self._node(source, place)
            function = self._functions.get((source.domain, node.op_type, source.overload))
            scope = "/".join(filter(None, (place.scope, _namespace(source))))
            if function is not None:
                self._inline(node, function, target, replace(place, scope=scope))
            elif (node.domain, node.op_type) == ("", "Constant"):
                self._literal(node, target)
            elif any(node.output):
                self.details[first_output(node)] = Details(place.opsets.get(node.domain), scope)
                target.node.append(node)

    def _node(self, source: NodeProto, place: _Place) -> NodeProto:
        node = NodeProto(
            name=source.name and place.prefix + source.name,
            domain="" if source.domain == "ai.onnx" else source.domain,
            op_type=source.op_type,
            input=[place.values[it] for it in source.input],
        )
        for attribute in source.attribute:
            if attribute.ref_attr_name:
                if (argument := place.arguments.get(attribute.ref_attr_name)) is not None:
                    node.attribute.append(argument)
                    node.attribute[-1].name = attribute.name
            elif attribute.HasField("g"):
                copy = node.attribute.add(name=attribute.name, type=AttributeProto.GRAPH)
                values = ChainMap({}, place.values)
                inside = replace(place, values=values, results={}, depth=place.depth + 1)
                self._graph(attribute.g, copy.g, inside)
            else:
                node.attribute.append(attribute)
        node.output.extend([self._define(it, place) for it in source.output])
        return node

    def _literal(self, node: NodeProto, target: GraphProto) -> None:
        if len(node.attribute) != 1 or len(node.output) != 1:
            raise error(ValueError, "a Constant has one attribute and one output", describe(node))
        (attribute,), (output,) = node.attribute, node.output
        value: Any = helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            array = self._tensors.read(value, output)
        elif (dtype := _LITERALS.get(attribute.name.removeprefix("value_").rstrip("s"))) is None:
            raise error(ValueError, f"a Constant has no '{attribute.name}'", describe(node))
        else:
            array = np.array(value, dtype)
            if dtype is object:
                array.flat[:] = [it.decode(errors="replace") for it in array.flat]
        self._constant(output, Constant(node.name or output, array), target)

    def _inline(
        self, call: NodeProto, function: FunctionProto, target: GraphProto, outer: _Place
    ) -> None:
        if len(call.input) > len(function.input) or len(call.output) > len(function.output):
            message = f"it has more inputs or outputs than the function '{function.name}'"
            raise error(ValueError, message, describe(call))
        opsets = _opsets(function.opset_import)
        self.opsets = opsets | self.opsets
        values = dict.fromkeys(("", *function.input), "")
        values.update(zip(function.input, call.input, strict=False))
        results = list(zip(function.output, call.output, strict=False))
        place = _Place(
            values,
            {**outer.opsets, **opsets},
            f"{call.name or outer.prefix + call.op_type}/",
            outer.scope,
            {it.name: it for it in (*function.attribute_proto, *call.attribute)},
            dict(results),
            outer.depth + 1,
        )
        self._nodes(function.node, target, place)
        for inner, name in results:
            if name and not values.get(inner):
                raise error(ValueError, f"nothing makes its output '{inner}'", describe(call))
            if name and values[inner] != name:
                target.node.add(op_type="Identity", input=[values[inner]], output=[name])
                self.details[name] = Details(place.opsets.get(""), place.scope)

    def _infer(self) -> None:
        self._model = model = inferred(self._model, self.opsets)
        for graph in all_graphs(model.graph):
            for tensor in graph.initializer:
                self.types[tensor.name] = helper.make_tensor_type_proto(
                    tensor.data_type, tensor.dims
                )
            for value in (*graph.value_info, *graph.output, *graph.input):
                if value.type.WhichOneof("value"):
                    self.types[value.name] = value.type

    def _expand(self, graph: GraphProto) -> bool:
        """Replace the ops that have no lowering by their definitions. True if there were any."""
        changed = any([self._expand(it) for node in graph.node for it in subgraphs(node)])  # noqa: C419
        functions = [self._definition(node) for node in graph.node]
        if any(functions):
            nodes = list(GraphProto(node=graph.node).node)
            del graph.node[:]
            for node, function in zip(nodes, functions, strict=True):
                if function is None:
                    graph.node.append(node)
                else:
                    scope = self.details[first_output(node)].scope
                    self._inline(node, function, graph, _Place({}, self.opsets, scope=scope))
        return changed or any(functions)

    def _definition(self, node: NodeProto) -> FunctionProto | None:
        opset = self.details[first_output(node)].opset
        if opset is None or _ops.find(node.op_type, node.domain):
            return None
        schema = find_schema(node.domain, node.op_type, opset)
        types = {it: self.types.get(it, TypeProto()) for it in (*node.input, *node.output)}
        if schema is None or not all(
            is_plain(types[it].tensor_type.elem_type) for it in types if it
        ):
            return None
        fixed = schema.function_opset_versions
        typed = schema.context_dependent_function_opset_versions
        if (version := max((it for it in (*fixed, *typed) if it <= opset), default=None)) is None:
            return None
        try:
            if version in typed:
                inputs = [types[it].SerializeToString() for it in node.input]
                body = schema.get_context_dependent_function_with_opset_version(
                    version, node.SerializeToString(), inputs
                )
            else:
                body = schema.get_function_with_opset_version(version)
        except (ValueError, RuntimeError):
            return None
        function = FunctionProto.FromString(body)
        defaults = (it.default_value for it in schema.attributes.values())
        function.attribute_proto.extend(it for it in defaults if it.name)
        return function if function.node else None


def first_output(node: NodeProto) -> str:
    return str(next(filter(None, node.output)))


def _opsets(imports: Sequence[onnx.OperatorSetIdProto]) -> dict[str, int]:
    opsets = {"" if it.domain == "ai.onnx" else it.domain: it.version for it in imports}
    if opsets.get("", 0) > (latest := onnx.defs.onnx_opset_version()):
        message = (
            f"the model has opset {opsets['']}, but the package onnx knows only up to {latest}"
        )
        raise error(NotImplementedError, f"{message}: pip install -U onnx")
    return opsets


def _namespace(node: NodeProto) -> str:
    """PyTorch writes "name: class" for each module around a node, and then for the node itself."""
    text = next((it.value for it in node.metadata_props if it.key == "namespace"), "")
    parts = text.split("/")[:-1] if ": " in text else text.split("/")
    names, path = [], ""
    for name in (part.partition(": ")[0] for part in parts):
        names.append(name.removeprefix(f"{path}.") if path else name)
        path = name
    return "/".join(filter(None, names))
