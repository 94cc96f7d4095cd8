"""Tensors to arrays, without a copy where the bytes are already laid out as NumPy wants them."""

import math
import mmap
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from anabranch._native.model import unchanging
from anabranch.errors import Error, error
from anabranch.onnx._files import require_contents
from anabranch.onnx._wire import raw_data
from anabranch.ops import DTYPE_NAMES
from anabranch.ops.declaration import Array

_PACKED_BITS = {"INT2": 2, "INT4": 4, "FLOAT4": 4, "FLOAT6": 6}
"""By a part of the type's name."""
_MOST_SPARSE_BYTES = 2**32


def dtype_of(code: int) -> np.dtype[Any] | None:
    """Strings are objects, and the narrow types are those of `ml_dtypes`."""
    try:
        return helper.tensor_dtype_to_np_dtype(code)  # type: ignore[no-any-return]
    except KeyError:
        return None


def is_plain(code: int) -> bool:
    """Whether graphs and plans have this element type."""
    return dtype_of(code) in DTYPE_NAMES


class Tensors:
    """Reads the tensors of one model. External data is mapped, once for each file."""

    def __init__(self, path: Path | None, weights: Sequence[Array] = ()) -> None:
        """`weights` are those that were split off the model when it was read from that path."""
        self._folder, self._weights = path and path.parent, weights
        # If the model is reached through a link, its data may lie beside the file itself.
        self._roots = [path.parent.resolve(), path.resolve().parent] if path else []
        self._files: dict[Path, Array] = {}

    def read(self, tensor: TensorProto | SparseTensorProto, name: str) -> Array:
        try:
            if isinstance(tensor, SparseTensorProto):
                return self._sparse(tensor)
            return self._dense(tensor)
        except Error as cause:
            cause.args = (f"tensor '{name}': {cause}",)
            raise
        except (ValueError, TypeError, IndexError, OverflowError, OSError, RuntimeError) as cause:
            raise error(ValueError, f"tensor '{name}' cannot be read: {cause}") from None

    def _dense(self, tensor: TensorProto) -> Array:
        shape, dtype = tuple(tensor.dims), dtype_of(tensor.data_type)
        if dtype is None:
            raise error(ValueError, f"its element type {tensor.data_type} is unknown")
        if any(it < 0 for it in shape):
            raise error(ValueError, f"its shape {shape} has a negative extent")
        kind = TensorProto.DataType.Name(tensor.data_type)
        bits = next((it for part, it in _PACKED_BITS.items() if part in kind), 8 * dtype.itemsize)
        size = -(-math.prod(shape) * bits // 8)
        if tensor.data_location == TensorProto.EXTERNAL:
            data = self._external(tensor, size)
        elif tensor.HasField("raw_data") and tensor.data_type != TensorProto.STRING:
            data = raw_data(tensor, self._weights)
        else:
            count = len(getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type)))
            wanted = size if bits in (2, 4) else math.prod(shape) * (1 + (dtype.kind == "c"))
            _require_size(shape, dtype, wanted, count, "values")
            return np.asarray(numpy_helper.to_array(tensor))
        _require_size(shape, dtype, size, data.size, "bytes")
        if dtype not in DTYPE_NAMES or sys.byteorder == "big":
            inline = TensorProto(dims=shape, data_type=tensor.data_type, raw_data=data.tobytes())
            return np.asarray(numpy_helper.to_array(inline))
        if dtype.kind == "b":
            return (data != 0).reshape(shape)  # type: ignore[no-any-return]
        if not data.view(dtype).flags.aligned:
            data = data.copy()
        return unchanging(data).view(dtype).reshape(shape)

    def _sparse(self, tensor: SparseTensorProto) -> Array:
        values, indices = self._dense(tensor.values), self._dense(tensor.indices)
        shape = tuple(tensor.dims)
        if math.prod(shape) * values.itemsize > _MOST_SPARSE_BYTES:
            raise error(MemoryError, f"it is sparse, and too large to be made dense: {shape}")
        if (indices < 0).any():
            raise ValueError("an index is negative")
        array = np.full(shape, "" if values.dtype == object else 0, values.dtype)
        if indices.ndim == 1:
            array.reshape(-1)[indices] = values
        else:
            array[tuple(indices.T)] = values
        return array

    def _external(self, tensor: TensorProto, size: int) -> Array:
        entries = {it.key: it.value for it in tensor.external_data}
        location = entries.get("location", "")
        offset, length = int(entries.get("offset") or 0), int(entries.get("length") or size)
        data = self._mapped(location)
        if min(offset, length) < 0 or offset + length > data.size:
            raise error(
                ValueError,
                f"it needs bytes {offset:,} to {offset + length:,} of its external data "
                f"'{location}', which has {data.size:,}",
            )
        return data[offset : offset + length]

    def _mapped(self, location: str) -> Array:
        if self._folder is None:
            raise error(
                ValueError,
                f"its data is in the file '{location}', which a ModelProto does not locate: "
                "pass the model's path",
            )
        path = (self._folder / location).resolve()
        if Path(location).is_absolute() or not any(map(path.is_relative_to, self._roots)):
            raise error(
                PermissionError, f"its external data '{location}' lies outside the model's folder"
            )
        if path not in self._files:
            if not path.is_file():
                raise error(FileNotFoundError, f"its external data '{path}' is missing")
            try:
                with path.open("rb") as file:
                    require_contents(start := file.read(100), path)
                    data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if start else b""
            except OSError as cause:
                raise error(type(cause), f"cannot read '{path}': {cause.strerror}") from None
            self._files[path] = unchanging(np.frombuffer(data, np.uint8), mapped=bool(start))
        return self._files[path]


def _require_size(shape: tuple[int, ...], dtype: Any, wanted: int, found: int, unit: str) -> None:
    if wanted != found:
        raise error(
            ValueError, f"{dtype}{list(shape)} needs {wanted:,} {unit}, but it has {found:,}"
        )
