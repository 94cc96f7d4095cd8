"""Decides who multiplies two matrices, and puts them as cuBLASLt wants them.

A capture fixes the library's addresses, so an operand that moves from call to call is staged:
copied to or from a block that stays put. Generated kernels read the table, and need no copy.
"""

import math
from typing import NamedTuple

from anabranch.codegen.cuda.launch import Extent, Launch, Word
from anabranch.codegen.cuda.products import matmul
from anabranch.engines.cuda.building import Builder, Cursor
from anabranch.engines.cuda.driver import Matrix, Product
from anabranch.engines.cuda.driver.blas import DATA_TYPES
from anabranch.engines.cuda.steps import Library
from anabranch.engines.cuda.table import VECTOR_BYTES
from anabranch.engines.cuda.views import ALLOCATION_ALIGNMENT, View, alignment_of

WORTH_STAGING = 1 << 18
"""A product of fewer terms takes less time than the launch of one more copy."""
MOST_EXTENT = 2**31 - 1
_RESULT, _BIAS = 2, 3
"""The numbers of operands, after the two factors."""


class _Operand(NamedTuple):
    view: View
    """With three axes: the batch, the rows and the columns."""
    source: View | None
    """What it is a copy of, if it is one. Its address is then 0 until the copy has a block."""
    strides: tuple[int, ...] = ()
    """Of the copy, along the axes of the source."""
    size: int = 0


def add(
    builder: Builder, at: Cursor, views: list[View], following: list[Launch], tf32: bool
) -> list[Launch]:
    """Add a product. The launches after it are given back, less any that it took in as its bias."""
    a, b, c = views
    if not c.nbytes:
        return following
    if _suits_library(views):
        bias = _bias(c, following[0]) if following and c.dtype.kind != "c" else None
        if bias is not None and _add_library(builder, at, views, bias, tf32):
            return following[1:]
        if _add_library(builder, at, views, None, tf32):
            return following
    extents = (*c.extents, a.extents[-1])
    work = matmul(a.operand, b.operand, c.operand, extents, guarded=builder.guarded)
    builder.add_work(at, work)
    return following


def _suits_library(views: list[View]) -> bool:
    a, _, c = views
    if c.dtype.name not in DATA_TYPES or not all(view.has_fixed_shape for view in views):
        return False
    *batch, rows, columns = c.shape
    depth = a.shape[-1]
    if not depth or max(math.prod(batch), rows, columns, depth) > MOST_EXTENT:
        return False
    moves = [view.address is None for view in views]
    # Next to a vector each element of a matrix is used once, so a copy would triple the time.
    if (columns == 1 and moves[0]) or (rows == 1 and moves[1]):
        return False
    return not any(moves) or math.prod(c.shape) * depth >= WORTH_STAGING


def _bias(result: View, launch: Launch) -> View | None:
    """The row that a launch adds to each of the result's in place, if that is all that it does."""
    steps, size, columns = launch.kernel.steps, result.dtype.itemsize, result.shape[-1]
    if [step["step"] for step in steps] != ["load", "load", "apply", "store"]:
        return None
    add, places = steps[2], launch.kernel.places
    if (add["op"], sorted(add["arguments"]), steps[3]["value"]) != ("add", [0, 1], 2):
        return None
    rows = math.prod(result.shape) // columns
    loops = [*([Extent(rows)] if rows > 1 else []), Extent(columns)]
    if list(launch.extents) != loops or _folded(result, len(result.shape) - 1) != columns * size:
        return None
    if result.strides[-1] != size or any(it.dtype != result.dtype.name for it in places):
        return None

    def walk(step: int) -> tuple[Word, list[int]]:
        pointer, shift, _ = places[steps[step]["place"]]
        constant, terms = launch.pointers[pointer].address
        strides = launch.words[pointer * len(loops) : (pointer + 1) * len(loops)]
        return Word(constant + shift, terms), list(strides)

    whole = result.pointer.address, [columns * size, size][-len(loops) :]
    for product, other in (0, 1), (1, 0):
        address, strides = walk(other)
        is_row = not any(strides[:-1]) and address != whole[0]
        if walk(product) == walk(3) == whole and is_row:
            pointer = launch.pointers[places[steps[other]["place"]].pointer]
            pointer = pointer._replace(address=address, private=None)
            return View(pointer, result.dtype, (loops[-1],), (strides[-1],))
    return None


def _folded(view: View, axes: int) -> int | None:
    """The one stride that walks the first so many axes, if there is one."""
    pairs = [it for it in zip(view.shape[:axes], view.strides, strict=False) if it[0] > 1]
    if not pairs:
        return math.prod(view.shape[axes:]) * view.dtype.itemsize
    inner = (extent * stride for extent, stride in pairs[1:])
    is_even = all(stride == run for (_, stride), run in zip(pairs, inner, strict=False))
    return pairs[-1][1] if is_even else None


def _add_library(
    builder: Builder, at: Cursor, views: list[View], bias: View | None, tf32: bool
) -> bool:
    """False if the library has no algorithm."""
    operands = [_operand(view, is_result=number == _RESULT) for number, view in enumerate(views)]
    # The library is column-major, so it makes a row-major product as the transpose of one.
    flips = _is_row_major(operands[_RESULT].view)
    if bias is not None and not flips:
        return False
    order = (1, 0, 2) if flips else (0, 1, 2)
    matrices = [_matrix(operands[number].view, flips) for number in order]
    dtype, batch = views[_RESULT].dtype.name, operands[_RESULT].view.shape[0]
    steady_bias = None if bias is None else _steady_bias(builder, at, bias)
    key = dtype, batch, tuple(matrices), steady_bias and steady_bias.address, tf32
    if key not in builder.products:
        builder.products[key] = (product := Product(*key)), product.choose(builder.device)
    product, workspace = builder.products[key]
    if workspace is None:
        return False

    staged = [_stage(builder, at, number, it) for number, it in enumerate(operands)]
    at.lane.scratch_bytes = max(at.lane.scratch_bytes, workspace)
    addresses = [staged[number].pointer.address.constant for number in order]
    builder.add(at, Library(product, addresses, at.lane))
    if (result := operands[_RESULT].source) is not None:
        builder.copy(at, staged[_RESULT], result)
    return True


def _steady_bias(builder: Builder, at: Cursor, bias: View) -> View:
    address, strides = bias.address, (bias.dtype.itemsize,)
    suits = address is not None and not address % ALLOCATION_ALIGNMENT and bias.strides == strides
    return _stage(builder, at, _BIAS, _Operand(bias, None if suits else bias, strides, bias.nbytes))


def _operand(view: View, is_result: bool) -> _Operand:
    *batch, rows, columns = view.shape
    shape, size = (math.prod(batch), rows, columns), view.dtype.itemsize
    stride = _folded(view, len(batch)) if shape[0] > 1 else 0
    if view.address is not None and stride is not None and stride >= 0:
        flat = view.with_axes(shape, (stride, *view.strides[-2:]))
        aligned = alignment_of(size, view.address, *flat.strides) == size
        if aligned and (_is_row_major(flat) or _is_row_major(_transposed(flat))):
            return _Operand(flat, None)
    if stride == 0:
        view = view.with_axes((rows, columns), view.strides[-2:])
    # Keeping the orientation keeps the copy coalesced, and padding lets the library use vectors.
    by_rows = abs(view.strides[-1]) <= abs(view.strides[-2]) or 1 in (rows, columns) or is_result
    lines, length = (rows, columns) if by_rows else (columns, rows)
    line = length * size
    if 1 not in (rows, columns):
        line += -line % VECTOR_BYTES
    inner, matrix = (line, size) if by_rows else (size, line), lines * line
    outer = view.shape[:-2]
    strides = (*(matrix * math.prod(outer[axis + 1 :]) for axis in range(len(outer))), *inner)
    flat = view.placed(0, strides).with_axes(shape, (matrix if outer else 0, *inner))
    return _Operand(flat, view, strides, matrix * math.prod(outer))


def _transposed(view: View) -> View:
    (batch, rows, columns), (step, down, across) = view.shape, view.strides
    return view.with_axes((batch, columns, rows), (step, across, down))


def _is_row_major(view: View) -> bool:
    (_, rows, columns), (_, down, across), size = view.shape, view.strides, view.dtype.itemsize
    return (columns == 1 or across == size) and (rows == 1 or down >= columns * size)


def _matrix(view: View, flips: bool) -> Matrix:
    wanted = _transposed(view) if flips else view
    # Read by columns, row-major bytes are the transpose.
    transposed = not _is_row_major(_transposed(wanted))
    stored = wanted if transposed else _transposed(wanted)
    (_, columns, rows), (step, line, _), size = stored.shape, stored.strides, view.dtype.itemsize
    line = line if columns > 1 else rows * size
    alignment = alignment_of(ALLOCATION_ALIGNMENT, view.address or 0, line, step)
    return Matrix(rows, columns, line // size, step // size, transposed, alignment)


def _stage(builder: Builder, at: Cursor, number: int, operand: _Operand) -> View:
    view, source, strides, size = operand
    if source is None:
        return view
    if builder.stages_ahead(at, source):
        return builder.stage_ahead(source, strides, size)
    staged = source.placed(_block(builder, at, number, size), strides)
    if number != _RESULT:
        builder.copy(at, source, staged)
    return staged


def _block(builder: Builder, at: Cursor, number: int, size: int) -> int:
    blocks = at.lane.staging
    if blocks.get(number, (0, 0))[0] < size:
        blocks[number] = size, builder.allocate(size)
    return blocks[number][1]
