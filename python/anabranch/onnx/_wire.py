"""Reads the weights of a model's file straight into arrays.

Protobuf would hold each of them three times: in the file's bytes, in the message, and as a field's
value. So the wire format is walked just far enough to find them. Whatever looks amiss is left for
protobuf to judge.
"""

import os
from collections.abc import Iterator, Sequence
from io import BufferedReader

import numpy as np
from onnx import TensorProto

from anabranch.ops.declaration import Array

_PATH = (7, 5, 9)
"""The numbers of the fields ModelProto.graph, GraphProto.initializer and TensorProto.raw_data."""
_SMALLEST_BYTES = 4096
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_MARK = os.urandom(16)
"""Takes the place of the data, and is followed by its number. No file can have known it."""


def split_off_weights(file: BufferedReader, size: int) -> tuple[bytes, list[Array]]:
    """The serialised model without the data of its large initialisers, and that data."""
    weights: list[Array] = []
    try:
        return _rewritten(file, 0, size, _PATH, weights), weights
    except ValueError:
        file.seek(0)
        return file.read(), []


def raw_data(tensor: TensorProto, weights: Sequence[Array]) -> Array:
    """The bytes of a tensor's field `raw_data`, wherever they are now."""
    data = tensor.raw_data
    if data.startswith(_MARK):
        return weights[int(data.removeprefix(_MARK))]
    return np.frombuffer(data, np.uint8)


def _rewritten(
    file: BufferedReader, start: int, end: int, path: Sequence[int], weights: list[Array]
) -> bytes:
    file.seek(start)
    if not path:
        weights.append(np.empty(end - start, np.uint8))
        if file.readinto(weights[-1].data) != end - start:
            raise ValueError
        return _MARK + str(len(weights) - 1).encode()
    parts = []
    for length_at, first, last in list(_large_fields(file, end, path[0])):
        file.seek(start)
        parts.append(file.read(length_at - start))
        inner = _rewritten(file, first, last, path[1:], weights)
        parts += _encoded(len(inner)), inner
        start = last
    file.seek(start)
    return b"".join([*parts, file.read(end - start)])


def _large_fields(file: BufferedReader, end: int, wanted: int) -> Iterator[tuple[int, int, int]]:
    """Where the length of each starts, and where its contents start and end."""
    while file.tell() < end:
        number, kind = divmod(_decoded(file), 8)
        length_at = file.tell()
        if not number or kind not in (_VARINT, _DELIMITED, *_FIXED_SIZES):
            raise ValueError
        value = _FIXED_SIZES.get(kind) or _decoded(file)
        size, first = 0 if kind == _VARINT else value, file.tell()
        if first + size > end:
            raise ValueError
        if (number, kind) == (wanted, _DELIMITED) and size >= _SMALLEST_BYTES:
            yield length_at, first, first + size
        file.seek(first + size)


def _decoded(file: BufferedReader) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = file.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError


def _encoded(value: int) -> bytes:
    *low, high = (value >> shift & 0x7F for shift in range(0, value.bit_length() or 1, 7))
    return bytes([*(it | 0x80 for it in low), high])
