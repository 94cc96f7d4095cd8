"""The three calls of cuBLASLt that need a GPU. They read the real library's descriptors."""

import ctypes
import itertools
import re
from functools import cache
from pathlib import Path

import numpy as np

from anabranch.engines.cuda.driver import blas
from simulator import memory, streams
from simulator.machine import Violation, machine, once

WORKSPACE = 4096
_INVALID_VALUE = 7
_marks = itertools.count()


@cache
def header():
    folder = Path(blas.library()._name).parents[1] / "include"
    names = "cublasLt.h", "cublas_api.h", "library_types.h"
    return "".join((folder / name).read_text() for name in names)


@cache
def constants():
    found = re.findall(r"\b((?:CUBLAS|CUDA_[RC]_)\w+)\s*=\s*(\d+)\s*[,}\n/]", header())
    return {name: int(value) for name, value in found}


def attribute(kind, descriptor, name, type_):
    value, written = type_(), ctypes.c_size_t()
    getter = getattr(blas.library(), f"cublasLt{kind}GetAttribute")
    size = ctypes.c_size_t(ctypes.sizeof(value))
    arguments = constants()[f"CUBLASLT_{name}"], ctypes.byref(value), size, ctypes.byref(written)
    assert getter(ctypes.c_void_p(descriptor), *arguments) == 0, name
    return value.value


def _dtype(code):
    names = {"R_16F": "float16", "R_16BF": "bfloat16", "R_32F": "float32", "R_64F": "float64"}
    names |= {"C_32F": "complex64", "C_64F": "complex128"}
    [name] = (name for key, name in names.items() if constants()[f"CUDA_{key}"] == code)
    return np.dtype(name)


class Layout:
    def __init__(self, descriptor, transposed=False):
        def get(name, type_):
            return attribute("MatrixLayout", descriptor, f"MATRIX_LAYOUT_{name}", type_)

        assert get("ORDER", ctypes.c_int) == constants()["CUBLASLT_ORDER_COL"]
        self.dtype, batch = _dtype(get("TYPE", ctypes.c_int)), get("BATCH_COUNT", ctypes.c_int)
        names = "ROWS", "COLS", "LD", "STRIDED_BATCH_OFFSET"
        rows, columns, leading, step = (get(name, ctypes.c_int64) for name in names)
        self.is_valid = min(batch, rows, columns) > 0 and leading >= rows and step >= 0
        axes = [(batch, step), (rows, 1), (columns, leading)]
        axes[1:] = axes[:0:-1] if transposed else axes[1:]
        self.shape = tuple(extent for extent, _ in axes)
        self.strides = tuple(stride * self.dtype.itemsize for _, stride in axes)
        self.distances = [it * self.dtype.itemsize for it in (leading, step)]

    def at(self, address):
        travels = ((n - 1) * it for n, it in zip(self.shape, self.strides, strict=True))
        data = _bytes(address, sum(travels) + self.dtype.itemsize)
        return np.ndarray(self.shape, self.dtype, data, 0, self.strides)


def _bytes(address, size):
    if not memory.is_on_device(address, size):
        raise Violation("cuBLASLt is given memory that is not on the device")
    return np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8)


def _get(operation, name, type_=ctypes.c_int):
    return attribute("MatmulDesc", operation, f"MATMUL_DESC_{name}", type_)


def _layouts(operation, a, b, c, d):
    """None unless they make a product."""
    a, b = Layout(a, _get(operation, "TRANSA")), Layout(b, _get(operation, "TRANSB"))
    layouts = a, b, c, d = a, b, Layout(c), Layout(d)
    fits = a.shape[::2] == b.shape[:2] and (*a.shape[:2], b.shape[2]) == c.shape == d.shape
    return layouts if fits and all(it.is_valid and it.dtype == a.dtype for it in layouts) else None


def _create(handle):
    handle[0] = 1
    return 0


def _heuristic(handle, operation, a, b, c, d, preference, wanted, results, found):
    if streams.capturing():
        raise Violation("the heuristics of cuBLASLt may fail during a capture")
    bias = _get(operation, "EPILOGUE") == constants()["CUBLASLT_EPILOGUE_BIAS"]
    if bias and Layout(d).dtype.kind == "c":
        return constants()["CUBLAS_STATUS_NOT_SUPPORTED"]
    if not handle or _layouts(operation, a, b, c, d) is None:
        return _INVALID_VALUE
    if not machine.settings.has_algorithms:
        return constants()["CUBLAS_STATUS_NOT_SUPPORTED"]
    # The algorithm relies on the alignments that it was promised.
    for position, name in enumerate("ABCD"):
        name = f"MATMUL_PREF_MIN_ALIGNMENT_{name}_BYTES"
        results[0].algo[position] = attribute("MatmulPreference", preference, name, ctypes.c_uint32)
    results[0].workspaceSize, found[0] = WORKSPACE, 1
    return 0


def _multiply(handle, operation, alpha, *rest):
    a, a_layout, b, b_layout, beta, c, c_layout, d, d_layout, algorithm, *rest = rest
    workspace, workspace_bytes, stream = rest
    if (layouts := _layouts(operation, a_layout, b_layout, c_layout, d_layout)) is None:
        return _INVALID_VALUE
    alignments = (ctypes.c_uint64 * 4).from_address(algorithm)
    for address, layout, alignment in zip((a, b, c, d), layouts, alignments, strict=True):
        if any(it % max(alignment, layout.dtype.itemsize) for it in (address, *layout.distances)):
            raise Violation("a matrix is not as aligned as its algorithm needs")
    if workspace_bytes < WORKSPACE or workspace % 256:
        return _INVALID_VALUE
    scale = _dtype(_get(operation, "SCALE_TYPE"))
    factors = [np.frombuffer(ctypes.string_at(it, scale.itemsize), scale) for it in (alpha, beta)]
    assert [*np.concatenate(factors)] == [1, 0]
    first, second, result = layouts[0].at(a), layouts[1].at(b), layouts[3].at(d)
    if np.shares_memory(result, first) or np.shares_memory(result, second):
        raise Violation("a product overlaps one of its factors")
    bias = 0
    if _get(operation, "EPILOGUE") == constants()["CUBLASLT_EPILOGUE_BIAS"]:
        address = _get(operation, "BIAS_POINTER", ctypes.c_void_p)
        bias = _bytes(address, result.shape[1] * result.itemsize).view(result.dtype)[:, None]
        machine.counts["biases"] += streams.capturing()
    compute = {value: name for name, value in constants().items() if "CUBLAS_COMPUTE_" in name}
    for name in ("products", compute[_get(operation, "COMPUTE_TYPE")]):
        machine.counts[name] += streams.capturing()
    scratch, mark = _bytes(workspace, WORKSPACE), next(_marks) % 251

    def finish():
        if (scratch != mark).any():
            raise Violation("two products use one workspace at the same time")
        with np.errstate(all="ignore"):
            result[...] = first.astype(scale) @ second.astype(scale) + bias

    def steps():
        scratch[:] = mark
        yield
        yield from once(finish)()

    streams.find(stream).submit("KERNEL", steps)
    return 0


def replacements():
    functions = {"Create": _create, "MatmulAlgoGetHeuristic": _heuristic, "Matmul": _multiply}
    return {f"cublasLt{name}": _converting(name, it) for name, it in functions.items()}


def _converting(name, function):
    """The arguments pass through C with the engine's prototype. An exception cannot."""

    def call(*arguments):
        received = []
        prototype = ctypes.CFUNCTYPE(None, *blas.PROTOTYPES[name])
        prototype(lambda *converted: received.extend(converted))(*arguments)
        with machine.lock:
            return function(*received)

    return call
