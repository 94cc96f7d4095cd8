"""Loads, stores and constants keep every bit, at any stride and alignment."""

import itertools

import numpy as np
import pytest

from anabranch.codegen.llvm import values
from anabranch.codegen.llvm.builder import Value
from codegen.harness import compile_cases, host

DTYPES = ("bool", "int8", "float16", "float32", "int64", "float64", "complex64", "complex128")
MIDDLE = 513


def memory(dtype):
    data = np.random.default_rng(0).integers(0, 256, 1024, "uint8")
    return data % 2 if dtype == "bool" else data


def elements(data, offsets, size):
    return b"".join(data[MIDDLE + offset :][:size].tobytes() for offset in offsets)


@pytest.mark.parametrize("dtype", DTYPES)
def test_strides(dtype):
    size = values.ITEMSIZE[dtype]
    cases = list(itertools.product((1, 8), (size, -size, 0, 2 * size + 1, "%count")))

    def write(b, case, count, pointers):
        lanes, stride = case
        value = values.load(b, dtype, lanes, pointers[0], stride)
        values.store(b, value, pointers[1], size)
        values.store(b, value, pointers[2], stride)

    bind = compile_cases(cases, write, host())
    for lanes, stride in cases:
        source, packed, spread = memory(dtype), np.zeros(1024, "uint8"), np.zeros(1024, "uint8")
        step = -3 * size if stride == "%count" else stride
        bind((lanes, stride), step, source[MIDDLE:], packed, spread[MIDDLE:])()
        offsets = np.arange(lanes) * step
        assert packed.tobytes() == elements(source, offsets, size).ljust(1024, b"\0")
        touched = np.isin(np.arange(1024), MIDDLE + offsets[:, None] + np.arange(size))
        assert (spread == source * touched).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_gather_lane_range_and_variables(dtype):
    size = values.ITEMSIZE[dtype]
    cases = [(1, 0, 1), (8, 0, 8), (8, 4, 4), (8, 5, 1)]

    def write(b, case, count, pointers):
        lanes, start, length = case
        value = values.gather(b, dtype, pointers[0], values.load(b, "int64", lanes, pointers[1], 8))
        parts = []
        for part, kind in zip(value.parts, values.part_types(dtype, lanes), strict=True):
            slot = b.variable(kind)
            b.do(f"store {kind} {part}, ptr {slot}")
            parts.append(b.emit(f"load {kind}, ptr {slot}"))
        chosen = values.lane_range(b, Value(dtype, lanes, tuple(parts)), start, length)
        values.store(b, chosen, pointers[2], size)

    bind = compile_cases(cases, write, host())
    source, offsets = memory(dtype), np.array([5, -100, 5, 0, 33, -1, 200, 7])
    for lanes, start, length in cases:
        result = np.zeros(length * size, "uint8")
        bind((lanes, start, length), 0, source[MIDDLE:], offsets, result)()
        assert result.tobytes() == elements(source, offsets[start : start + length], size)


def test_constants_keep_every_bit():
    signalling = {"float16": 0x7C01, "float32": 0xFF800001, "float64": 0x7FF0000000000001}
    items = [np.array(bits, f"uint{dtype[5:]}").view(dtype) for dtype, bits in signalling.items()]
    items += map(
        np.array, (np.float32(1 / 3), -0.0, 5e-324, -np.inf, True, -(2**63), 2**64 - 1, 1j)
    )
    cases = list(itertools.product(range(len(items)), (1, 4)))

    def write(b, case, count, pointers):
        item = items[case[0]]
        value = values.constant(b, item.dtype.name, case[1], item.tobytes())
        values.store(b, values.splat(b, value, 4), pointers[0], item.itemsize)

    bind = compile_cases(cases, write, host())
    for case in cases:
        result = np.ones(4, items[case[0]].dtype)
        bind(case, 0, result)()
        assert result.tobytes() == items[case[0]].tobytes() * 4


def test_any_byte_but_zero_is_true():
    def write(b, lanes, count, pointers):
        found = values.any_lane(b, values.load(b, "bool", lanes, pointers[0], 1))
        values.store(b, Value("bool", 1, (found,)), pointers[1], 1)

    bind = compile_cases([1, 64], write, host())
    for lanes, byte in itertools.product((1, 64), (0, 2, 128)):
        source, result = np.zeros(lanes, "uint8"), np.full(1, 9, "uint8")
        source[-1] = byte
        bind(lanes, 0, source, result)()
        assert result[0] == bool(byte)
