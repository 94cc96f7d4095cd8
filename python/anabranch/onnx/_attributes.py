"""Attributes between ONNX's form and a graph's.

What a graph cannot hold, such as a type or a tensor of strings, is kept as its serialised message.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import (
    AttributeProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
    defs,
    helper,
    numpy_helper,
)

from anabranch.errors import error
from anabranch.onnx._tensors import Tensors
from anabranch.ops import DTYPE_NAMES
from anabranch.ops.declaration import Array

OLDEST_OPSET = 7

OPSET = "opset"
"""The version of a node's domain. Without it, the latest."""
SCOPE = "scope"
"""The modules around a node, outermost first and joined by slashes."""
OMITTED_OUTPUTS = "omitted_outputs"
ONNX_TYPE = "onnx_type"
"""Of an input that is not a numeric array."""
OUTPUT_NAMES = "output_names"
OUTPUT_TYPES = "onnx_output_types"
OPSETS = "opsets"
"""These three are a graph's. The last has pairs of a domain and its version."""
NOTES = frozenset([OPSET, SCOPE, OMITTED_OUTPUTS, "stream", "engine", "together"])


def op_name(domain: str, op_type: str) -> str:
    return f"{domain or 'onnx'}::{op_type}"


def split_name(op: str) -> tuple[str, str]:
    """The domain and the type."""
    domain, _, op_type = op.rpartition("::")
    return "" if domain == "onnx" else domain, op_type


def find_schema(domain: str, op_type: str, opset: int | None) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op_type, 2**31 - 1 if opset is None else opset, domain)
    except (defs.SchemaError, TypeError):
        return None


def held(array: Array) -> Array | bytes:
    if array.dtype in DTYPE_NAMES:
        return array
    return bytes(numpy_helper.from_array(array).SerializeToString())


def read_attribute(attribute: AttributeProto, tensors: Tensors) -> Any:
    def convert(value: Any) -> Any:
        if isinstance(value, int | float):
            return value
        if isinstance(value, bytes):
            try:
                return value.decode()
            except UnicodeDecodeError:
                return value
        if isinstance(value, TypeProto):
            return value.SerializeToString()
        if not isinstance(value, TensorProto | SparseTensorProto):
            message = f"its attribute '{attribute.name}' is of a kind that is not supported"
            raise error(NotImplementedError, message)
        return held(tensors.read(value, attribute.name))

    value = helper.get_attribute_value(attribute)
    return [*map(convert, value)] if isinstance(value, list) else convert(value)


def write_attributes(
    attributes: Mapping[str, Any], schema: defs.OpSchema | None
) -> list[AttributeProto]:
    """Those that the op has. Without a schema, all but the notes."""
    kinds = {name: int(it.type) for name, it in schema.attributes.items()} if schema else {}
    return [
        _written(name, value, kinds.get(name))
        for name, value in attributes.items()
        if (name in kinds if schema else name not in NOTES)
    ]


def _written(name: str, value: Any, kind: Any) -> AttributeProto:
    def convert(item: Any) -> Any:
        if isinstance(item, np.ndarray):
            return numpy_helper.from_array(item)
        if isinstance(item, bytes) and kind in (AttributeProto.TENSOR, AttributeProto.TENSORS):
            return TensorProto.FromString(item)
        if kind in (AttributeProto.TYPE_PROTO, AttributeProto.TYPE_PROTOS):
            return TypeProto.FromString(item)
        return float(item) if kind in (AttributeProto.FLOAT, AttributeProto.FLOATS) else item

    try:
        value = [*map(convert, value)] if isinstance(value, tuple | list) else convert(value)
        kind = AttributeProto.INTS if kind is None and value == [] else kind
        return helper.make_attribute(name, value, attr_type=kind)
    except (TypeError, ValueError) as cause:
        raise error(TypeError, f"ONNX cannot hold its attribute '{name}': {cause}") from None
