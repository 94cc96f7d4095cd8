"""`save`: a graph, or one partition, as an ONNX file."""

import os
import tempfile
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, TensorProto, TypeProto, helper

from anabranch import ops
from anabranch._native import __version__
from anabranch.errors import Error, error
from anabranch.graph import Graph, Node, Port
from anabranch.onnx import _attributes as notes
from anabranch.onnx._attributes import find_schema, split_name
from anabranch.onnx._exports import export
from anabranch.onnx._structure import Names, all_graphs
from anabranch.onnx._types import write_type
from anabranch.onnx._writer import Value, Writer
from anabranch.ops.declaration import Array
from anabranch.partition import Partition
from anabranch.partition.parts import value_name
from anabranch.program.steps import DEFAULT, Type, needed_nodes, target_effects

Values = MutableMapping[Port | None, str]

_USUAL_OPSET = 18
"""The first that has all that the built-in ops need."""
_OLDEST_IR_VERSION = 4
"""Before it, every initialiser is an input."""
_IR_VERSION_WITH_METADATA = 10
_MOST_INLINE_BYTES = 2**30
_SMALLEST_EXTERNAL_BYTES = 1024
_ALIGNMENT = 64


def save(
    graph: Graph | Partition, path: str | os.PathLike[str], *, external_data: bool | None = None
) -> None:
    """Write the nodes that `compile` would run. Nothing is written if ONNX cannot express one.

    Args:
        graph: A variable is written as a constant with its present value.
        external_data: Whether the weights go into a second file, whose name ends in ".data".
            By default they do if they take more than 1 GB.
    """
    if isinstance(graph, Partition):
        graph = graph.standalone()
    if not isinstance(graph, Graph):
        raise error(TypeError, f"save needs a Graph or a partition, not {type(graph).__name__}")
    if not isinstance(path, str | os.PathLike):
        raise error(TypeError, f"save needs a path, not {type(path).__name__}")
    graph = graph.raised()
    target_effects(graph)
    arrays: dict[str, Array] = {}
    model = _Saver(graph).model(arrays)
    size = sum(it.nbytes for it in arrays.values())
    if external_data is False and size > onnx.checker.MAXIMUM_PROTOBUF:
        raise error(ValueError, f"one ONNX file cannot hold {size:,} bytes: use external_data")
    is_external = size > _MOST_INLINE_BYTES if external_data is None else external_data
    try:
        _write(model, arrays, Path(path), is_external)
    except OSError as cause:
        raise error(type(cause), f"cannot write '{path}': {cause.strerror}") from None
    except onnx.checker.ValidationError as cause:
        raise error(ValueError, f"the graph is not valid ONNX: {cause}") from None


save.__module__ = "anabranch.onnx"


def _write(model: ModelProto, arrays: Mapping[str, Array], path: Path, is_external: bool) -> None:
    """Files are replaced, not overwritten: the weights may be mapped from the very same ones."""
    location = f"{path.name}.data"
    with tempfile.TemporaryDirectory(dir=path.parent) as temporary:
        folder = Path(temporary)
        with (folder / location).open("wb") as file:
            for tensor in (it for graph in all_graphs(model.graph) for it in graph.initializer):
                array = arrays[tensor.name]
                array = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
                if is_external and array.nbytes >= _SMALLEST_EXTERNAL_BYTES:
                    file.write(bytes(-file.tell() % _ALIGNMENT))
                    tensor.data_location = TensorProto.EXTERNAL
                    entries = {"location": location, "offset": file.tell(), "length": array.nbytes}
                    for key, value in entries.items():
                        tensor.external_data.add(key=key, value=str(value))
                    file.write(array.data)
                else:
                    tensor.raw_data = array.tobytes()
            names = [location] * bool(file.tell())
        (folder / path.name).write_bytes(model.SerializeToString())
        onnx.checker.check_model(folder / path.name)
        for name in (*names, path.name):
            os.replace(folder / name, path.parent / name)


class _Saver:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._needed = graph, needed_nodes(graph)
        self._nodes = [it for it in graph.nodes(recursive=True) if it in self._needed]
        self._opsets = _opsets(graph, self._nodes)
        self._reserved: dict[Port | None, str] = {}
        """The names that the graph's outputs are to get."""

    def model(self, arrays: dict[str, Array]) -> ModelProto:
        graph, imports = self._graph, [helper.make_opsetid(*it) for it in self._opsets.items()]
        has_scopes = any(notes.SCOPE in it.attributes for it in self._nodes)
        oldest = _IR_VERSION_WITH_METADATA if has_scopes else _OLDEST_IR_VERSION
        model = ModelProto(
            ir_version=max(helper.find_min_ir_version_for(imports, ignore_unknown=True), oldest),
            opset_import=imports,
            producer_name="anabranch",
            producer_version=__version__,
            graph=GraphProto(name=graph.name or "graph"),
        )
        writer = Writer(model.graph, self._opsets[""], Names(), arrays)
        values: Values = {None: ""}
        self._inputs(writer, graph.inputs, values)
        outputs: Any = graph.outputs
        wishes, types = (
            given if len(given := graph.attributes.get(it, ())) == len(outputs) else None
            for it in (notes.OUTPUT_NAMES, notes.OUTPUT_TYPES)
        )
        names = []
        for port, wish in zip(outputs, wishes or map(value_name, outputs), strict=True):
            names.append(wish if values.get(port) == wish else writer.values.fresh(wish))
            self._reserved.setdefault(port, names[-1])
        for position, result in enumerate(self._block(writer, graph, values)):
            if result != names[position]:
                model.graph.node.add(op_type="Identity", input=[result], output=[names[position]])
            _declare(model.graph.output, names[position], outputs[position])
            if types and outputs[position].dtype is None:
                model.graph.output[-1].type.ParseFromString(types[position])
        for value in (*model.graph.input, *model.graph.output):
            kind = value.type.WhichOneof("value")
            if not kind or (kind == "tensor_type" and not value.type.tensor_type.HasField("shape")):
                raise error(
                    ValueError, f"ONNX needs the dtype and rank of '{value.name}': declare them"
                )
        return model

    def _inputs(self, writer: Writer, nodes: Sequence[Node], values: Values) -> None:
        for node in nodes:
            name = values[node] = writer.values.fresh(node.name)
            _declare(writer.graph.input, name, node)
            if (given := node.attributes.get(notes.ONNX_TYPE)) is not None:
                writer.graph.input[-1].type.CopyFrom(TypeProto.FromString(given))
            if DEFAULT in node.attributes:
                writer.initialiser(name, node.attributes[DEFAULT])

    def _block(self, writer: Writer, graph: Graph, values: Values) -> list[str]:
        """Appends the graph's nodes, and returns the names of its outputs."""
        for node in graph.sorted():
            if node in self._needed and node.op not in ("Data", "NoOp"):
                writer.stem = node.name
                try:
                    self._node(writer, node, values)
                except Error as cause:
                    if not str(cause).startswith("node '"):
                        cause.args = (f"node '{node.name}' cannot be saved: {cause}",)
                    raise
        return [values[it] for it in graph.outputs]

    def _name(self, writer: Writer, port: Port) -> str:
        return self._reserved.get(port) or writer.values.fresh(value_name(port))

    def _node(self, writer: Writer, node: Node, values: Values) -> None:
        op, attributes = node.op, dict(node.attributes)
        inputs, graphs = [values[it] for it in node.inputs], {}
        declaration = ops.find(op)
        if op in ("Const", "Variable"):
            values[node] = writer.initialiser(self._name(writer, node), np.asarray(node.value))
            return
        if declaration is not None and (declaration.writes or not declaration.pure):
            raise error(NotImplementedError, f"{op} has effects, and ONNX's ops have none")
        if declaration is not None and op in ops.BUILT_IN:
            ports: Any = node.inputs
            operands = [Value(values[it], it.dtype, it.shape) for it in ports]
            options = {it: attributes[it] for it in attributes if declaration.takes(it)}
            values[node] = export(writer, op, node.dtype, operands, declaration.defaults | options)
            return
        if op == "If":
            for role, name in (("if_true", "then_branch"), ("if_false", "else_branch")):
                branch, inner = node.subgraphs[role], writer.inside(name)
                results = self._called(inner, branch, inputs[1:], values)
                graphs[name] = _finished(inner, results, branch.outputs)
            op, inputs, attributes = "onnx::If", inputs[:1], {}
        elif op == "While":
            graphs["body"] = self._loop_body(writer.inside("body"), node, values)
            op, inputs, attributes = (
                "onnx::Loop",
                ["", self._test(writer, node, inputs, values), *inputs],
                {},
            )
        elif "::" in op:
            for role, graph in node.subgraphs.items():
                inner, inside = writer.inside(role), ChainMap({}, values)
                self._inputs(inner, graph.inputs, inside)
                graphs[role] = _finished(inner, self._block(inner, graph, inside), graph.outputs)
        else:
            advice = "an op of your own needs a name like 'my.domain::Op'"
            raise error(NotImplementedError, f"ONNX has no counterpart of {op}; {advice}")
        omitted = attributes.get(notes.OMITTED_OUTPUTS, ())
        outputs = ["" if it.index in omitted else self._name(writer, it) for it in node.outputs]
        values.update(zip(node.outputs, outputs, strict=True))
        domain, op_type = split_name(op)
        schema = find_schema(domain, op_type, self._opsets[domain])
        name = writer.nodes.fresh(node.name)
        proto = writer.node(op_type, domain, name, inputs, outputs, attributes, schema)
        proto.attribute.extend(helper.make_attribute(*it) for it in graphs.items())
        if isinstance(scope := node.attributes.get(notes.SCOPE), str):
            proto.metadata_props.add(key="namespace", value=scope)
        if schema is None:
            for port in (it for it in node.outputs if it.dtype is not None and values[it]):
                _declare(writer.graph.value_info, values[port], port)

    def _called(
        self, writer: Writer, graph: Graph, given: Sequence[str], outer: Values
    ) -> list[str]:
        values = ChainMap[Port | None, str](dict(zip(graph.inputs, given, strict=True)), outer)
        return self._block(writer, graph, values)

    def _test(self, writer: Writer, loop: Node, state: Sequence[str], values: Values) -> str:
        (predicate,) = self._called(writer, loop.subgraphs["condition"], state, values)
        return writer.Reshape(predicate, shape=[])

    def _loop_body(self, writer: Writer, loop: Node, outer: Values) -> GraphProto:
        """ONNX tests after each trip, so the condition is written here and before the loop."""
        body, values = loop.subgraphs["body"], ChainMap({}, outer)
        for name, dtype in (("trip", np.dtype(np.int64)), ("goes_on", np.dtype(bool))):
            name = writer.values.fresh(f"{loop.name}/{name}")
            writer.graph.input.add(name=name, type=write_type(Type((), dtype)))
        self._inputs(writer, body.inputs, values)
        state = self._block(writer, body, values)
        goes_on = writer.Identity(self._test(writer, loop, state, outer))
        writer.graph.output.add(name=goes_on, type=write_type(Type((), np.dtype(bool))))
        return _finished(writer, state, body.inputs)


def _declare(values: Any, name: str, port: Port) -> None:
    value = values.add(name=name)
    if port.dtype is not None:
        value.type.CopyFrom(write_type(Type(port.shape, port.dtype)))


def _finished(writer: Writer, results: Sequence[str], ports: Sequence[Any]) -> GraphProto:
    """Each output of a subgraph has to be made by one of its own nodes."""
    own = {name for node in writer.graph.node for name in node.output}
    for result, port in zip(results, ports, strict=True):
        _declare(writer.graph.output, result if result in own else writer.Identity(result), port)
        own.discard(result)
    return writer.graph


def _opsets(graph: Graph, nodes: Sequence[Node]) -> dict[str, int]:
    """For each domain, the oldest version that gives all nodes their meaning."""
    wanted = {}
    for node in (it for it in nodes if "::" in it.op):
        version = node.attributes.get(notes.OPSET)
        if (schema := find_schema(*split_name(node.op), version)) is not None:
            wanted[node] = version or schema.since_version, schema.since_version
    recorded, opsets = dict(graph.attributes.get(notes.OPSETS, ())), dict[str, int]()
    for node in (it for it in nodes if "::" in it.op):
        domain = split_name(node.op)[0]
        version = wanted[node][0] if node in wanted else recorded.get(domain, 1)
        opsets[domain] = max(opsets.get(domain, 1), version)
    opsets[""] = max(opsets.get("", _USUAL_OPSET), notes.OLDEST_OPSET)
    for node, (version, since) in wanted.items():
        domain, op_type = split_name(node.op)
        if getattr(find_schema(domain, op_type, opsets[domain]), "since_version", None) != since:
            message = f"it is of opset {version}, and {op_type} differs in opset {opsets[domain]}"
            raise error(ValueError, f"{message}, which other nodes need", f"node '{node.name}'")
    return opsets
