"""Matrix products by cuBLASLt. CuPy does not bind it, and refuses cuBLAS during a capture."""

import ctypes
import weakref
from collections.abc import Sequence
from ctypes import POINTER, byref, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from anabranch.engines.cuda.driver.device import Device, Stream
from anabranch.engines.cuda.driver.libraries import failure, missing, package

MOST_WORKSPACE = 32 << 20
"""What NVIDIA advises for Hopper. A product takes only what its algorithm needs."""

DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "complex64": 4, "complex128": 5}
DATA_TYPES["bfloat16"] = 14
COMPUTE_32F, COMPUTE_64F, COMPUTE_32F_FAST_TF32 = 68, 70, 77
MATMUL_DESC_TRANSA, MATMUL_DESC_TRANSB, MATMUL_DESC_EPILOGUE, MATMUL_DESC_BIAS_POINTER = 3, 4, 7, 8
EPILOGUE_BIAS = 4
MATRIX_LAYOUT_BATCH_COUNT, MATRIX_LAYOUT_STRIDED_BATCH_OFFSET = 5, 6
MATMUL_PREF_MAX_WORKSPACE_BYTES, MATMUL_PREF_REDUCTION_SCHEME_MASK = 1, 3
MATMUL_PREF_MIN_ALIGNMENT_A_BYTES = 5
"""Those of B, C and D follow."""
REDUCTION_SCHEME_COMPUTE_TYPE = 2
"""The other schemes for a split sum round its parts to the result's type."""
STATUS_NOT_SUPPORTED = 15


class Heuristic(ctypes.Structure):
    _fields_ = (
        ("algo", c_uint64 * 8),
        ("workspaceSize", c_size_t),
        ("state", c_int),
        ("wavesCount", ctypes.c_float),
        ("reserved", c_int * 4),
    )


_CREATED = POINTER(c_void_p)
_SETTER = [c_void_p, c_int, c_void_p, c_size_t]
PROTOTYPES: dict[str, list[Any]] = {
    "Create": [_CREATED],
    "MatmulDescCreate": [_CREATED, c_int, c_int],
    "MatrixLayoutCreate": [_CREATED, c_int, c_uint64, c_uint64, c_int64],
    "MatmulPreferenceCreate": [_CREATED],
    **{f"{it}SetAttribute": _SETTER for it in ("MatmulDesc", "MatrixLayout", "MatmulPreference")},
    **{f"{it}Destroy": [c_void_p] for it in ("MatmulDesc", "MatrixLayout", "MatmulPreference")},
    "MatmulAlgoGetHeuristic": [*[c_void_p] * 7, c_int, POINTER(Heuristic), POINTER(c_int)],
    "Matmul": [*[c_void_p] * 14, c_size_t, c_void_p],
}


@cache
def library() -> Any:
    finder = package("cuda.pathfinder")
    try:
        loaded = ctypes.CDLL(finder.load_nvidia_dynamic_lib("cublasLt").abs_path)
    except finder.DynamicLibNotFoundError as cause:
        raise missing("cuBLASLt") from cause
    for name, types in PROTOTYPES.items():
        getattr(loaded, f"cublasLt{name}").argtypes = types
    loaded.cublasLtGetStatusName.restype = ctypes.c_char_p
    return loaded


def _call(name: str, *arguments: object, allowed: int = 0) -> int:
    status: int = getattr(library(), f"cublasLt{name}")(*arguments)
    if status not in (0, allowed):
        description = f"cublasLt{name} gave {library().cublasLtGetStatusName(status).decode()}"
        raise failure(description)
    return status


@cache
def _handle(device: Device) -> c_void_p:
    """It holds no stream and no workspace, so all products share it."""
    handle = c_void_p()
    _call("Create", byref(handle))
    return handle


class Matrix(NamedTuple):
    """A batch of column-major matrices. Distances count elements."""

    rows: int
    columns: int
    leading: int
    batch_stride: int
    transposed: bool
    """Whether the product takes its transpose."""
    alignment: int
    """In bytes, of every column."""


class Product:
    """`result = first @ second`, plus a bias with one element per row if there is one."""

    def __init__(
        self, dtype: str, batch: int, matrices: Sequence[Matrix], bias: int | None, tf32: bool
    ) -> None:
        self._matrices = matrices
        scale = "float32" if dtype in ("float16", "bfloat16") else dtype
        self._factors = np.array([1, 0], scale)
        compute = COMPUTE_64F if dtype in ("float64", "complex128") else COMPUTE_32F
        if tf32 and dtype in ("float32", "complex64"):
            compute = COMPUTE_32F_FAST_TF32
        attributes: dict[int, Any] = {
            MATMUL_DESC_TRANSA: c_int(matrices[0].transposed),
            MATMUL_DESC_TRANSB: c_int(matrices[1].transposed),
        }
        if bias is not None:
            attributes[MATMUL_DESC_EPILOGUE] = c_uint32(EPILOGUE_BIAS)
            attributes[MATMUL_DESC_BIAS_POINTER] = c_void_p(bias)
        self._operation = self._create("MatmulDesc", [compute, DATA_TYPES[scale]], attributes)
        self._layouts = [self._layout(dtype, batch, matrix) for matrix in matrices]
        self._choice = Heuristic()

    def _layout(self, dtype: str, batch: int, matrix: Matrix) -> c_void_p:
        attributes = {
            MATRIX_LAYOUT_BATCH_COUNT: c_int(batch),
            MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: c_int64(matrix.batch_stride),
        }
        arguments = [DATA_TYPES[dtype], matrix.rows, matrix.columns, matrix.leading]
        return self._create("MatrixLayout", arguments, attributes)

    def _create(self, kind: str, arguments: list[int], attributes: dict[int, Any]) -> c_void_p:
        made = c_void_p()
        _call(f"{kind}Create", byref(made), *arguments)
        weakref.finalize(self, _call, f"{kind}Destroy", made).atexit = False
        for attribute, value in attributes.items():
            _call(f"{kind}SetAttribute", made, attribute, byref(value), ctypes.sizeof(value))
        return made

    def choose(self, device: Device) -> int | None:
        """Pick an algorithm, and give the bytes of workspace that it needs; None if there is none.
        This may fail during a capture.
        """
        attributes: dict[int, Any] = {
            MATMUL_PREF_MAX_WORKSPACE_BYTES: c_uint64(MOST_WORKSPACE),
            MATMUL_PREF_REDUCTION_SCHEME_MASK: c_uint32(REDUCTION_SCHEME_COMPUTE_TYPE),
        }
        for position, matrix in enumerate([*self._matrices, self._matrices[2]]):
            attributes[MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + position] = c_uint32(matrix.alignment)
        preference, found = self._create("MatmulPreference", [], attributes), c_int()
        problem = _handle(device), self._operation, *self._layouts, self._layouts[2], preference
        answer = 1, byref(self._choice), byref(found)
        status = _call("MatmulAlgoGetHeuristic", *problem, *answer, allowed=STATUS_NOT_SUPPORTED)
        return None if status or not found.value else int(self._choice.workspaceSize)

    def launch(self, device: Device, addresses: list[int], workspace: int, stream: Stream) -> None:
        first, second, result = zip(addresses, self._layouts, strict=True)
        one, zero = (self._factors[at:].ctypes.data for at in (0, 1))
        operands = one, *first, *second, zero, *result, *result
        how = byref(self._choice.algo), workspace, self._choice.workspaceSize, stream.ptr
        _call("Matmul", _handle(device), self._operation, *operands, *how)
