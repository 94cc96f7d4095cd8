"""Types between ONNX's form and a graph's, and the feeds whose types a graph does not have."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TypeProto, helper

from anabranch.errors import error
from anabranch.graph.node import Dimension
from anabranch.onnx._tensors import dtype_of, is_plain
from anabranch.program.feeds import describe_type
from anabranch.program.steps import Type
from anabranch.trace.declared import could_be

_NAMELESS = re.compile(r"|\?|\*|-1|None|unk__\d+")
"""What exporters, and ONNX's own inference, call a dimension that they know nothing about."""


def is_numeric(given: TypeProto) -> bool:
    """Whether a graph has this type. One that is not given at all may be."""
    kind, code = given.WhichOneof("value"), given.tensor_type.elem_type
    return kind is None or (kind == "tensor_type" and (not code or is_plain(code)))


def read_type(given: TypeProto) -> Type:
    if not is_numeric(given):
        return Type(None, None)
    return Type(_shape(given.tensor_type), dtype_of(given.tensor_type.elem_type))


def _shape(tensor: TypeProto.Tensor) -> tuple[Dimension, ...] | None:
    if not tensor.HasField("shape"):
        return None
    names = [it.dim_param for it in tensor.shape.dim]

    def dimension(given: Any) -> Dimension:
        if given.HasField("dim_value"):
            return given.dim_value if given.dim_value >= 0 else None
        name: str = given.dim_param
        # Some exporters give one name to all the axes that may vary.
        if not isinstance(name, str) or _NAMELESS.fullmatch(name) or names.count(name) > 1:
            return None
        if name.isidentifier() and name.isascii():
            return name
        return '"' + re.sub(r'["\\\x00-\x1f]', "_", name) + '"'

    return tuple(map(dimension, tensor.shape.dim))


def write_type(given: Type) -> TypeProto:
    shape, dtype = given
    if dtype is None:
        return TypeProto()
    names = shape and [it.replace('"', "") if isinstance(it, str) else it for it in shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), names)


def type_of(value: Any) -> TypeProto:
    """Of a value at run time, as far as it shows."""
    if isinstance(value, list) and value:
        return helper.make_sequence_type_proto(type_of(value[0]))
    if not isinstance(value, np.ndarray):
        return TypeProto()
    dtype = np.dtype(object) if value.dtype.kind in "SU" else value.dtype
    return write_type(Type(value.shape, dtype))


def converted(name: str, given: TypeProto, value: Any) -> Any:
    """A feed as the fallback wants it: sequences are lists, and an empty optional is None."""

    def mismatch(kind: type, found: str) -> Exception:
        return error(kind, f"the feed for '{name}' ({_describe(given)}) has {found}")

    def convert(expected: TypeProto, item: Any) -> Any:
        kind = expected.WhichOneof("value")
        if kind == "optional_type":
            return None if item is None else convert(expected.optional_type.elem_type, item)
        if kind in ("sequence_type", "map_type"):
            if not isinstance(item, Mapping if kind == "map_type" else list | tuple):
                raise mismatch(TypeError, f"the type {type(item).__name__}")
            if isinstance(item, Mapping):
                return dict(item)
            return [convert(expected.sequence_type.elem_type, it) for it in item]
        try:
            array, dtype = np.asarray(item), dtype_of(expected.tensor_type.elem_type)
        except ValueError:
            raise mismatch(ValueError, "rows of different lengths") from None
        if dtype is not None and dtype.kind == "O" and (array.dtype.kind in "UT" or not array.size):
            array = array.astype(object)
        if dtype is not None and array.dtype != dtype:
            raise mismatch(TypeError, f"the dtype {array.dtype}")
        shape = _shape(expected.tensor_type)
        if shape is not None and not could_be(shape, array.shape):
            raise mismatch(ValueError, f"the shape {array.shape}")
        return array

    return convert(given, value)


def _describe(given: TypeProto) -> str:
    match given.WhichOneof("value"):
        case "optional_type":
            return f"optional {_describe(given.optional_type.elem_type)}"
        case "sequence_type":
            return f"list of {_describe(given.sequence_type.elem_type)}"
        case "map_type":
            return "dict"
    dtype, shape = dtype_of(given.tensor_type.elem_type), _shape(given.tensor_type)
    return describe_type(Type(shape, dtype)).replace("object", "string", 1)
