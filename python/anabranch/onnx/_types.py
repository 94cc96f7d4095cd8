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


class Feed:
    """Checks the feeds of one input. Sequences are lists, and an empty optional is None."""

    def __init__(self, name: str, serialised: bytes) -> None:
        self._name, self._type = name, TypeProto.FromString(serialised)

    def __str__(self) -> str:
        return _describe(self._type)

    def __call__(self, value: Any) -> Any:
        return self._converted(self._type, value)

    def _converted(self, expected: TypeProto, value: Any) -> Any:
        match expected.WhichOneof("value"):
            case "optional_type" if value is None:
                return None
            case "optional_type":
                return self._converted(expected.optional_type.elem_type, value)
            case "sequence_type" if isinstance(value, list | tuple):
                return [self._converted(expected.sequence_type.elem_type, it) for it in value]
            case "map_type" if isinstance(value, Mapping):
                return dict(value)
            case "tensor_type":
                return self._array(expected.tensor_type, value)
        raise self._mismatch(TypeError, f"the type {type(value).__name__}")

    def _array(self, expected: TypeProto.Tensor, value: Any) -> Any:
        try:
            array, dtype = np.asarray(value), dtype_of(expected.elem_type)
        except ValueError:
            raise self._mismatch(ValueError, "rows of different lengths") from None
        if dtype is not None and dtype.kind == "O" and (array.dtype.kind in "UT" or not array.size):
            array = array.astype(object)
        if dtype is not None and array.dtype != dtype:
            raise self._mismatch(TypeError, f"the dtype {array.dtype}")
        if (shape := _shape(expected)) is not None and not could_be(shape, array.shape):
            raise self._mismatch(ValueError, f"the shape {array.shape}")
        return array

    def _mismatch(self, kind: type, found: str) -> Exception:
        return error(kind, f"the feed for '{self._name}' ({self}) has {found}")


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
