"""The file of a saved program, which `docs/framework/files.md` describes."""

import mmap
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from anabranch import files
from anabranch._native import model as native
from anabranch.errors import Error, error
from anabranch.graph import Graph
from anabranch.graph.graph import root_of
from anabranch.graph.node import Node

MAGIC = b"\x89ANABRANCH\r\n"
VERSION = 1

_HEADER = struct.Struct("<12sIQQII")
"""The magic, the version, the lengths of the text and the data, and two checksums."""
_ALIGNMENT = 64
_PIECE = 1 << 20


def pieces(graph: Graph) -> list[Any]:
    """Buffers that make up the file. The weights are not copied."""
    _refuse_overlaps(graph)
    text, tensors = native.to_text_and_data(graph._model, graph._id)
    body: list[Any] = [encoded := text.encode(), bytes(_padding(len(encoded)))]
    end = 0
    for offset, array in tensors:
        body += bytes(offset - end), array.reshape(-1).view(np.uint8)
        end = offset + array.nbytes
    checksum = 0
    for piece in body:
        checksum = zlib.crc32(piece, checksum)
    fields = _HEADER.pack(MAGIC, VERSION, len(encoded), end, checksum, 0)[:-4]
    return [fields + zlib.crc32(fields).to_bytes(4, "little"), *body]


def save(graph: Graph, path: files.AnyPath) -> None:
    contents = pieces(graph)
    with files.replacing(path) as file:
        file.writelines(contents)


def is_saved(path: files.AnyPath) -> bool:
    with files.naming("read", path), open(path, "rb") as file:
        return file.read(4) == MAGIC[:4]


def read(path: files.AnyPath) -> Graph:
    """The checksum is taken by reading, so that weights count as memory only once they are used."""
    with files.naming("read", path), files.as_path(path).open("rb") as file:
        header, size = file.read(_HEADER.size), file.seek(0, 2)
        text, data, checksum = _layout(header, size, str(path))
        file.seek(_HEADER.size)
        _verify(iter(lambda: file.read(_PIECE), b""), checksum, str(path))
        return _graph(
            mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ), text, data, str(path)
        )


def from_bytes(contents: bytes) -> Graph:
    text, data, checksum = _layout(contents[: _HEADER.size], len(contents), name := "the pickle")
    _verify(iter([memoryview(contents)[_HEADER.size :]]), checksum, name)
    return _graph(contents, text, data, name)


def _refuse_overlaps(graph: Graph) -> None:
    """Each array comes back as one of its own, so a write to one would stop showing in another."""
    variables = (it for it in graph.nodes(recursive=True) if it.op == "Variable")
    arrays = {
        id(array): (array, it) for it in variables if isinstance(array := it.value, np.ndarray)
    }
    unended: list[tuple[Any, Node]] = []
    for array, node in sorted(arrays.values(), key=lambda it: byte_bounds(it[0])):
        unended = [it for it in unended if np.may_share_memory(it[0], array) or not array.size]
        for other, earlier in unended:
            if np.shares_memory(array, other):
                names = f"the variables '{earlier.name}' and '{node.name}'"
                raise error(ValueError, f"{names} overlap in memory, which a copy would lose")
        unended += [(array, node)] * (array.size > 0)


def _padding(text_length: int) -> int:
    return -(_HEADER.size + text_length) % _ALIGNMENT


def _layout(header: bytes, size: int, name: str) -> tuple[slice, slice, int]:
    """Where the text and the data are, and their checksum."""
    if not header or not MAGIC.startswith(header[: len(MAGIC)]):
        raise error(ValueError, f"{name} is not a saved program; ONNX files go to ab.compile")
    if len(header) < _HEADER.size:
        raise error(ValueError, f"{name} is cut short: it ends within its header")
    _, version, text, data, checksum, own_checksum = _HEADER.unpack(header)
    if zlib.crc32(header[:-4]) != own_checksum or version < 1:
        raise error(ValueError, f"{name} is damaged: its header does not match its checksum")
    if version > VERSION:
        newest = f"this release of anabranch reads up to version {VERSION}: upgrade it"
        raise error(ValueError, f"{name} has format version {version}, and {newest}")
    start = _HEADER.size + text + _padding(text)
    if size != start + data:
        fault = "is cut short" if size < start + data else "is damaged"
        raise error(ValueError, f"{name} {fault}: it has {size:,} bytes of {start + data:,}")
    return slice(_HEADER.size, _HEADER.size + text), slice(start, size), checksum


def _verify(body: Iterator[Any], expected: int, name: str) -> None:
    checksum = 0
    for piece in body:
        checksum = zlib.crc32(piece, checksum)
    if checksum != expected:
        raise error(ValueError, f"{name} is damaged: its contents do not match their checksum")


def _graph(contents: Any, text: slice, data: slice, name: str) -> Graph:
    is_mapped = isinstance(contents, mmap.mmap)
    weights = native.unchanging(np.frombuffer(contents, np.uint8)[data], mapped=is_mapped)
    try:
        return root_of(native.parse(contents[text].decode(), weights))
    except (Error, UnicodeError) as cause:
        raise error(ValueError, f"{name} is damaged: {cause}") from cause
