"""Appends nodes to a graph in ONNX's form, in the way that the model's opset wants them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, helper

from anabranch.errors import error
from anabranch.onnx._attributes import find_schema, write_attributes
from anabranch.onnx._structure import Names
from anabranch.ops.declaration import Array


class Value(NamedTuple):
    name: str
    dtype: Any
    shape: Any = None


class Writer:
    """`writer.Add(a, b)` appends that op, and returns the name of its result."""

    def __init__(
        self, graph: GraphProto, opset: int, values: Names, arrays: dict[str, Array]
    ) -> None:
        """`arrays` collects the contents of the initialisers, which are filled in last."""
        self.graph, self.opset, self.values, self._arrays = graph, opset, values, arrays
        self.nodes = Names()
        self.stem = "value"
        """What new names start with."""

    def inside(self, name: str) -> "Writer":
        return Writer(GraphProto(name=name), self.opset, self.values, self._arrays)

    def initialiser(self, name: str, array: Array) -> str:
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.graph.initializer.add(name=name, dims=array.shape, data_type=code)
        self._arrays[name] = array
        return name

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        return self.initialiser(self.values.fresh(f"{self.stem}/constant"), np.array(value, dtype))

    def cast(self, value: Value, dtype: Any) -> str:
        if value.dtype == dtype:
            return value.name
        return self.Cast(value.name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def __getattr__(self, op_type: str) -> Callable[..., str]:
        return partial(self._add, op_type)

    def _add(self, op_type: str, *given: str, **options: Any) -> str:
        """Lists of integers that were attributes in older opsets are inputs in newer ones."""
        schema, inputs = find_schema("", op_type, self.opset), list(given)
        formals = [it.name for it in schema.inputs] if schema else []
        if schema is None or options.keys() - {*schema.attributes, *formals}:
            message = f"it needs a newer {op_type} than opset {self.opset} has"
            raise error(NotImplementedError, message)
        for position, name in enumerate(formals):
            if name in options:
                inputs += [""] * (position - len(inputs)) + [self.constant(options[name])]
        name = f"{self.stem}/{op_type}"
        output = self.values.fresh(name)
        self.node(op_type, "", self.nodes.fresh(name), inputs, [output], options, schema)
        return output

    def node(
        self,
        op_type: str,
        domain: str,
        name: str,
        inputs: list[str],
        outputs: list[str],
        attributes: Mapping[str, Any],
        schema: Any,
    ) -> Any:
        node = self.graph.node.add(op_type=op_type, name=name, input=inputs, output=outputs)
        if domain:
            node.domain = domain
        node.attribute.extend(write_attributes(attributes, schema))
        return node
