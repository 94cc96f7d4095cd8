"""The kernels that keep the table: they fill it for a call, bind symbols and decide conditions.

A control kernel is one thread that carries out a few operations on one value. The operations are
its argument, so all plans share one compiled module.
"""

import struct
from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from anabranch.codegen.cuda.launch import Call, Word

PAGES = 32, 496
"""The cells that one kernel fills. Arguments are limited to 4 KiB, and small ones start sooner."""
_CAPACITIES = 24, 240
MOST_OPERATIONS = _CAPACITIES[-1] // 2
"""Each may gain a `SIGNAL`."""


class Code(IntEnum):
    SET = 0
    """The value becomes the constant."""
    ADD = 1
    """It gains the cell times the constant."""
    STORE = 2
    """It goes to the cell."""
    LOAD = 3
    """It is an address, and becomes the integer of `constant` bytes there."""
    BOUND = 4
    """It is an index into `constant` elements: wrap it, or fail the check numbered `cell`."""
    DECIDE = 5
    """The cell becomes 1 if the value is positive and nothing has failed, or else 0."""
    SIGNAL = 6
    """The cell opens or shuts the conditional node whose handle is the constant."""


class Operation(NamedTuple):
    code: Code
    cell: int = 0
    constant: int = 0


def evaluate(word: Word, sign: int = 1) -> list[Operation]:
    terms = (Operation(Code.ADD, cell, sign * factor) for cell, factor in word.terms)
    return [Operation(Code.SET, 0, sign * word.constant), *terms]


def assign(cell: int, word: Word) -> list[Operation]:
    return [*evaluate(word), Operation(Code.STORE, cell)]


def load(address: Word, size: int) -> list[Operation]:
    return [*evaluate(address), Operation(Code.LOAD, 0, size)]


def decide_by(cell: int, flag: int, side: bool = True) -> list[Operation]:
    """Decide whether a cell that holds 0 or 1 is on this side."""
    word = Word(0, ((cell, 1),)) if side else Word(1, ((cell, -1),))
    return [*evaluate(word), Operation(Code.DECIDE, flag)]


def control_call(
    operations: Sequence[Operation], handles: Mapping[int, int], signals: bool
) -> Call:
    """`handles` has the conditional nodes that follow the decisions, by their cells."""
    packed = []
    for operation in operations:
        packed.append(struct.pack("<iiq", *operation))
        if operation.code is Code.DECIDE and operation.cell in handles:
            packed.append(struct.pack("<iiQ", Code.SIGNAL, operation.cell, handles[operation.cell]))
    capacity = min(it for it in _CAPACITIES if it >= len(packed))
    words = struct.pack(f"<q{16 * capacity}s", len(packed), b"".join(packed))
    return Call(source(signals), f"control{capacity}", (1, 1, 1), (1, 1, 1), words)


def fill_call(start: int, stop: int, signals: bool) -> Call:
    """For these cells. Their values are the first of its words, and start as zeros."""
    page = min(it for it in PAGES if it >= stop - start)
    words = struct.pack(f"<{8 * page}xqq", start, stop - start)
    return Call(source(signals), f"fill{page}", (1, 1, 1), (page, 1, 1), words)


def samples(signals: bool) -> list[Call]:
    """A call of each kernel."""
    calls = [fill_call(0, page, signals) for page in PAGES]
    return calls + [control_call([Operation(Code.SET)] * it, {}, signals) for it in _CAPACITIES]


@cache
def source(signals: bool) -> str:
    """A driver without conditional nodes cannot load a module that signals to one."""
    signal = "cudaGraphSetConditional(constant, (unsigned)table[cell]);" if signals else ""
    parts = [f"constexpr int {code.name} = {code.value};" for code in Code]
    parts += (_FILL.replace("SIZE", str(size)) for size in PAGES)
    parts += (_CONTROL.replace("SIZE", str(it)).replace("NOTIFY", signal) for it in _CAPACITIES)
    return "\n".join(parts)


_FILL = """
struct PageSIZE { long long values[SIZE], first, count; };

extern "C" __global__ void fillSIZE(long long* table, char* scratch, PageSIZE page) {
    if (threadIdx.x < page.count) table[page.first + threadIdx.x] = page.values[threadIdx.x];
}
"""

# After a failure the symbols mean nothing, so no address that is made of them may be read.
_CONTROL = """
struct OperationsSIZE { long long count; struct { int code, cell; long long constant; } at[SIZE]; };

extern "C" __global__ void controlSIZE(long long* table, char* scratch, OperationsSIZE operations) {
    bool stopped = failed(table);
    long long value = 0;
    for (int next = 0; next < operations.count; ++next) {
        const int cell = operations.at[next].cell;
        const long long constant = operations.at[next].constant;
        switch (operations.at[next].code) {
        case SET: value = constant; break;
        case ADD: if (!stopped) value += constant * table[cell]; break;
        case STORE: table[cell] = value; break;
        case LOAD: {
            const unsigned char* bytes = (const unsigned char*)value;
            unsigned long long loaded = 0;
            #pragma unroll
            for (int at = 0; at < 8; ++at)
                if (!stopped && at < constant) loaded |= (unsigned long long)bytes[at] << 8 * at;
            value = loaded;
            break;
        }
        case BOUND:
            if (!stopped && (value < -constant || value >= constant)) {
                fail(table, 0, cell, value);
                stopped = true;
            }
            if (value < 0) value += constant;
            break;
        case DECIDE: table[cell] = !stopped && value > 0; break;
        case SIGNAL: NOTIFY break;
        }
    }
}
"""
