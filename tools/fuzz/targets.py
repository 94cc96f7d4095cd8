"""What the fuzzer starts from, how it changes an input, and what must hold for each."""

import os
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np

import anabranch as ab
from anabranch import ops
from anabranch.program import saving

TESTS = Path(__file__).resolve().parents[2] / "tests"
HEADER = struct.Struct("<12sIQQI")
"""Without its own checksum."""
FIELDS = 3
"""A saved input starts with what to add to the version and to the two lengths."""

WORD = re.compile(rb"\w+|\s+|.", re.DOTALL)
NUMBERS = [
    b"%d" % (sign * (2**bits - less))
    for sign in (1, -1)
    for less in (0, 1)
    for bits in (0, 1, 2, 6, 7, 16, 31, 32, 62, 63, 64)
]
GRAPH_OPS = {name: op for name, op in ops.BUILT_IN.items() if op.rule is not None}
VOCABULARY = [
    it.encode()
    for text in (
        " ".join([*GRAPH_OPS, *ops.DTYPE_NAMES.values(), "bfloat16"]),
        " ".join({key: 0 for op in GRAPH_OPS.values() for key in (*op.required, *op.defaults)}),
        "Data Const Variable If While For Switch Merge Enter Exit NextIteration LoopCond NoOp",
        "Identity Send Recv after with state layouts none true nan inf min max // ^ ? $0 @0 @64",
    )
    for it in text.split()
]


class Target(NamedTuple):
    attempt: Callable[[bytes], None]
    seeds: Callable[[], Iterator[bytes]]


def mutate(data: bytes, seed: int, mutate_bytes: Callable[[bytes, int], bytes]) -> bytes:
    """Mostly whole words and lines, so that many inputs get past the parser."""
    random = Random(seed)
    if not data or random.random() < 0.3:
        return mutate_bytes(data, len(data) + 64)
    pieces = data.splitlines(keepends=True) if random.random() < 0.2 else WORD.findall(data)
    at, source = (random.randrange(len(pieces)) for _ in range(2))
    if pieces[at].isdigit():
        pieces[at] = random.choice(NUMBERS)
    elif pieces[at].isalnum() and random.random() < 0.8:
        names = re.findall(rb"%(\w+)", data) if pieces[at - 1] == b"%" else []
        pieces[at] = random.choice(names or VOCABULARY)
    else:
        pieces[at : at + random.randrange(3)] = pieces[source : source + random.randrange(6)]
    return b"".join(pieces)


@contextmanager
def may_refuse() -> Iterator[None]:
    """A few kilobytes never have a reason to run out of memory."""
    try:
        yield
    except ab.Error as refusal:
        if isinstance(refusal, MemoryError):
            raise


def read_text(data: bytes) -> None:
    try:
        graph = ab.Graph.parse(data.decode(errors="replace"))
    except ab.Error as refusal:
        assert re.match(r"line \d+, column \d+: ", str(refusal)), refusal
        return
    assert ab.Graph.parse(str(graph)) == graph == graph.copy()
    for use in (ab.Graph.verify, ab.Graph.raised, ab.Graph.infer_layouts, ab.Graph.sort):
        with may_refuse():
            use(graph)


def read_saved(data: bytes, descriptor: int = os.memfd_create("saved")) -> None:
    """The input is the header's errors, the text, a zero and the tensors. Checksums are right."""
    text, _, tensors = data[FIELDS:].partition(b"\0")
    body = text + bytes(-(HEADER.size + 4 + len(text)) % 64) + tensors
    errors = struct.unpack("3b", data[:FIELDS].ljust(FIELDS, b"\0"))
    version, *lengths = map(
        sum, zip((saving.VERSION, len(text), len(tensors)), errors, strict=True)
    )
    lengths = [it % 2**64 for it in lengths]
    header = HEADER.pack(saving.MAGIC, version % 2**32, *lengths, zlib.crc32(body))
    path = Path(f"/proc/self/fd/{descriptor}")
    path.write_bytes(header + struct.pack("<I", zlib.crc32(header)) + body)
    with may_refuse():
        ab.load(path)
        graph = saving.read(path)
        assert saving.from_bytes(b"".join(map(bytes, saving.pieces(graph)))) == graph


def plan_text(data: bytes) -> None:
    """Further than a reader goes. Nothing is run, since a sound graph may loop for ever."""
    with may_refuse():
        graph = ab.Graph.parse(data.decode(errors="replace"))
        program, feeds = ab.compile(graph, reference=True), {}
        for node in graph.inputs:
            shape = (2, 3) if node.shape is None else node.shape
            extents = [it if it in range(5) else 2 for it in shape[:4]]
            feeds[node.name] = np.ones(extents, node.dtype)
        try:
            program.explain(feeds)
        except ab.Error:  # Here a shape may well ask for more memory than there is.
            return


def texts() -> Iterator[bytes]:
    for path in sorted((TESTS / "graph" / "golden").glob("*.txt")):
        yield path.read_bytes().partition(b"\n>>>")[0]
    for name, op in GRAPH_OPS.items():
        if op.kind != "elementwise" or name in ("add", "where"):
            graph = ab.Graph()
            inputs = [graph.input(f"x{it}", ("n", 3), np.float32) for it in range(op.inputs[0])]
            attributes = op.defaults | dict.fromkeys(op.required, (1, -1))
            graph.outputs = [graph.add(name, inputs, attributes=attributes)]
            yield str(graph).encode()
    for path in sorted((TESTS / "program" / "saved").glob("*.anabranch")):
        yield str(saving.read(path)).encode()


def files() -> Iterator[bytes]:
    for text in texts():
        _, text, _, *tensors = saving.pieces(ab.Graph.parse(text.decode()))
        yield bytes(FIELDS) + b"".join(map(bytes, [text, b"\0", *tensors]))


TARGETS = {
    "text": Target(read_text, texts),
    "saved": Target(read_saved, files),
    "planned": Target(plan_text, texts),
}
