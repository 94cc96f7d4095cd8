"""Reads a model's file, and says what is wrong with one that holds no model."""

import os
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto

from anabranch.errors import error
from anabranch.onnx._wire import split_off_weights
from anabranch.ops.declaration import Array

_MOST_BYTES = 2**31 - 1
"""Protobuf's limit. Larger models keep their weights in other files."""
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, as PyTorch and Keras save",
    b"\x1f\x8b": "a gzip archive",
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "a NumPy array",
    b"GGUF": "a GGUF file",
    b"<": "a web page or XML",
    b"{": "JSON",
}
_IR_VERSION_TAG = b"\x08"
"""Writers start a model with its first field."""


def read_model(path: Path) -> tuple[ModelProto, list[Array]]:
    """The model, and the bytes of the large tensors that `split_off_weights` took out of it."""
    try:
        if not path.is_file():
            os.stat(path)
            kind = IsADirectoryError if path.is_dir() else OSError
            raise kind(0, "it is a folder" if path.is_dir() else "it is not a regular file")
        if path.stat().st_size > _MOST_BYTES:
            raise OSError(0, "an ONNX file has at most 2 GB; is it a model's external data?")
        with path.open("rb") as file:
            start, size = file.read(100), os.fstat(file.fileno()).st_size
            data, weights = split_off_weights(file, size)
    except (OSError, ValueError) as cause:
        reason = getattr(cause, "strerror", cause)
        raise error(type(cause), f"cannot read the model '{path}': {reason}") from None
    require_contents(start, path)
    model = ModelProto()
    try:
        model.ParseFromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise error(ValueError, f"'{path}' {_diagnosis(start, size)}") from None
    if not model.HasField("graph") or not model.opset_import:
        raise error(ValueError, f"'{path}' {_diagnosis(start, size)}")
    return model, weights


def require_contents(start: bytes, path: Path) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise error(
            ValueError, f"'{path}' is a Git LFS pointer, not the file itself: run `git lfs pull`"
        )


def _diagnosis(start: bytes, size: int) -> str:
    if not start:
        return "is empty, so it is not an ONNX model"
    if start.startswith(_IR_VERSION_TAG):
        return f"is an ONNX model that is cut short or damaged; it has {size:,} bytes"
    kinds = (kind for magic, kind in _OTHER_FORMATS.items() if start.startswith(magic))
    return "is not an ONNX model" + "".join(f": it seems to be {it}" for it in kinds)
