"""Moves values between memory, literals and registers, keeping every bit.

A bool is an i1, a float16 is its bits in an i16, and a complex value is two real vectors.
A stride is the number of bytes between lanes: an int when known, otherwise an i64 operand.
"""

import sys
from collections.abc import Iterable, Sequence

from anabranch.codegen.llvm.builder import Builder, Value, vector_type
from anabranch.codegen.llvm.terms import BITS, ELEMENT, Term, literal, literal_bits

COMPLEX_PART = {"complex64": "float32", "complex128": "float64"}
ITEMSIZE = {dtype: max(bits // 8, 1) for dtype, bits in BITS.items()} | {
    "complex64": 8,
    "complex128": 16,
}


def part_dtypes(dtype: str) -> tuple[str, ...]:
    return (COMPLEX_PART[dtype],) * 2 if dtype in COMPLEX_PART else (dtype,)


def part_types(dtype: str, lanes: int) -> tuple[str, ...]:
    return tuple(vector_type(ELEMENT[part], lanes) for part in part_dtypes(dtype))


def split(b: Builder, value: Value) -> tuple[Term, ...]:
    dtype = part_dtypes(value.dtype)[0]
    return tuple(Term(b, dtype, value.lanes, part) for part in value.parts)


def join(dtype: str, parts: Sequence[Term]) -> Value:
    assert tuple(part.dtype for part in parts) == part_dtypes(dtype)
    return Value(dtype, parts[0].lanes, tuple(part.operand for part in parts))


def constant(b: Builder, dtype: str, lanes: int, data: bytes) -> Value:
    """One element's native bytes in every lane. Emits nothing, so it is valid in any block."""
    assert len(data) == ITEMSIZE[dtype]
    if dtype == "bool":
        data = bytes([any(data)])
    part = part_dtypes(dtype)[0]
    size = ITEMSIZE[part]
    numbers = (int.from_bytes(data[i : i + size], sys.byteorder) for i in range(0, len(data), size))
    return Value(dtype, lanes, tuple(literal(part, lanes, number) for number in numbers))


def splat(b: Builder, value: Value, lanes: int) -> Value:
    """A scalar in every lane. A literal stays one, so that ops can still specialise on it."""
    if value.lanes == lanes:
        return value
    assert value.lanes == 1
    return join(value.dtype, [_pick(part, [0] * lanes) for part in split(b, value)])


def lane_range(b: Builder, value: Value, start: int, count: int) -> Value:
    assert 0 <= start < start + count <= value.lanes
    if count == value.lanes:
        return value
    return join(value.dtype, [_pick(part, range(start, start + count)) for part in split(b, value)])


def any_lane(b: Builder, value: Value) -> str:
    assert value.dtype == "bool"
    return split(b, value)[0].any_lane()


def load(b: Builder, dtype: str, lanes: int, address: str, stride: int | str) -> Value:
    if stride == 0 or lanes == 1:
        return splat(b, _load_each(b, dtype, [address]), lanes)
    if stride not in (ITEMSIZE[dtype], -ITEMSIZE[dtype]):
        return _load_each(b, dtype, _lane_addresses(b, address, stride, lanes))
    backwards = stride != ITEMSIZE[dtype]
    if backwards:
        address = _advance(b, address, -ITEMSIZE[dtype] * (lanes - 1))
    count = len(part_dtypes(dtype))
    block = _read(b, _stored_dtype(dtype), lanes * count, address)
    order = range(lanes)[:: -1 if backwards else 1]
    parts = [_pick(block, [lane * count + part for lane in order]) for part in range(count)]
    return _from_memory(dtype, parts)


def gather(b: Builder, dtype: str, address: str, offsets: Value) -> Value:
    """Load each lane from `address` plus that lane's int64 offset in bytes."""
    (vector,) = split(b, offsets)
    each = [_advance(b, address, _pick(vector, [lane]).operand) for lane in range(offsets.lanes)]
    return _load_each(b, dtype, each)


def store(b: Builder, value: Value, address: str, stride: int | str) -> None:
    """Where lanes overlap in memory, the last one wins."""
    lanes, itemsize = value.lanes, ITEMSIZE[value.dtype]
    parts = [part.resize(_stored_dtype(value.dtype)) for part in split(b, value)]
    if lanes == 1 or stride not in (itemsize, -itemsize):
        for lane, start in enumerate(_lane_addresses(b, address, stride, lanes)):
            for index, part in enumerate(parts):
                target = _advance(b, start, index * ITEMSIZE[part.dtype])
                b.do(f"store {_pick(part, [lane])}, ptr {target}, align 1")
        return
    backwards = stride != itemsize
    if backwards:
        address = _advance(b, address, -itemsize * (lanes - 1))
    order = range(lanes)[:: -1 if backwards else 1]
    indices = [part * lanes + lane for lane in order for part in range(len(parts))]
    block = _pick(parts[0], indices) if len(parts) == 1 else _shuffle(parts[0], parts[1], indices)
    b.do(f"store {block}, ptr {address}, align 1")


def _stored_dtype(dtype: str) -> str:
    return "uint8" if dtype == "bool" else part_dtypes(dtype)[0]


def _from_memory(dtype: str, parts: Sequence[Term]) -> Value:
    return join(dtype, [parts[0].differs(0)] if dtype == "bool" else parts)


def _read(b: Builder, dtype: str, lanes: int, address: str) -> Term:
    loaded = b.emit(f"load {vector_type(ELEMENT[dtype], lanes)}, ptr {address}, align 1")
    return Term(b, dtype, lanes, loaded)


def _load_each(b: Builder, dtype: str, addresses: Sequence[str]) -> Value:
    stored = _stored_dtype(dtype)
    parts = []
    for offset in range(0, ITEMSIZE[dtype], ITEMSIZE[stored]):
        part = Term(b, stored, len(addresses), "poison")
        for lane, address in enumerate(addresses):
            item = _read(b, stored, 1, _advance(b, address, offset))
            scalar = part.lanes == 1
            part = item if scalar else part.derive(f"insertelement {part}, {item}, i32 {lane}")
        parts.append(part)
    return _from_memory(dtype, parts)


def _advance(b: Builder, address: str, offset: int | str) -> str:
    return address if offset == 0 else b.emit(f"getelementptr i8, ptr {address}, i64 {offset}")


def _lane_addresses(b: Builder, address: str, stride: int | str, lanes: int) -> list[str]:
    addresses = [address]
    for _ in range(1, lanes):
        addresses.append(_advance(b, addresses[-1], stride))
    return addresses


def _pick(term: Term, indices: Sequence[int]) -> Term:
    """The given lanes of a term, in the given order."""
    b, lanes = term.b, len(indices)
    if list(indices) == list(range(term.lanes)):
        return term
    if (bits := literal_bits(term.operand)) is not None:
        return Term(b, term.dtype, lanes, literal(term.dtype, lanes, bits))
    if lanes == 1:
        return Term(b, term.dtype, 1, b.emit(f"extractelement {term}, i32 {indices[0]}"))
    unused = Term(b, term.dtype, lanes if term.lanes == 1 else term.lanes, "poison")
    if term.lanes == 1:
        term = unused.derive(f"insertelement {unused}, {term}, i32 0")
    return _shuffle(term, unused, indices)


def _shuffle(first: Term, second: Term, indices: Iterable[int]) -> Term:
    mask = [f"i32 {index}" for index in indices]
    instruction = f"shufflevector {first}, {second}, <{len(mask)} x i32> <{', '.join(mask)}>"
    return Term(first.b, first.dtype, len(mask), first.b.emit(instruction))
