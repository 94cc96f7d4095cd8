"""Writes one LLVM function as text, which is many times quicker than `llvmlite.ir`."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import Enum
from typing import NamedTuple

THOROUGHLY = "; optimise thoroughly\n"
"""The first line of a module that leaves hoisting and vectorising to LLVM."""

_GROUP = "!0"
_ROLLED = '!{!"llvm.loop.unroll.runtime.disable"}'
_ADDRESSING = re.compile(r"  (?:(%\w+) = )?(getelementptr|load|store) .*?, ptr (%\w+)")


class Hint(Enum):
    """What LLVM is told of a loop."""

    FINAL = (_ROLLED, '!{!"llvm.loop.isvectorized", i32 1}')
    ROLLED = (_ROLLED,)
    NONE = ()
    INDEPENDENT = (f'!{{!"llvm.loop.parallel_accesses", {_GROUP}}}',)
    """The accesses that `Builder.independent` has marked do not depend on other iterations."""


class Value(NamedTuple):
    """`lanes` elements of one dtype, held in registers. One lane is a scalar, not a vector."""

    dtype: str
    lanes: int
    parts: tuple[str, ...]
    """LLVM operands: the real and imaginary parts of a complex value, otherwise just one."""


def vector_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


class Builder:
    """The body of a function, and the module-level lines that it needs."""

    def __init__(self, features: frozenset[str]) -> None:
        self.features = features
        """What the target CPU has, in LLVM's spelling: "avx2", "fma", "f16c"."""
        self.block = "entry"
        self._lines = ["entry:"]
        self._declarations: dict[str, None] = {}
        self._names = 0

    def fresh(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def emit(self, instruction: str) -> str:
        """Append an instruction and return the name of its result."""
        name = self.fresh("%v")
        self._lines.append(f"  {name} = {instruction}")
        return name

    def do(self, instruction: str) -> None:
        """Append an instruction that has no result."""
        self._lines.append(f"  {instruction}")

    def entry(self, llvm_type: str, table: str, index: int) -> str:
        """Load one entry of a table."""
        address = self.emit(f"getelementptr {llvm_type}, ptr {table}, i64 {index}")
        return self.emit(f"load {llvm_type}, ptr {address}")

    def variable(self, llvm_type: str) -> str:
        """A stack slot in the entry block, which LLVM turns into registers."""
        name = self.fresh("%slot")
        self._lines[0] += f"\n  {name} = alloca {llvm_type}"
        return name

    def declare(self, line: str) -> None:
        """Add a module-level declaration or definition, once."""
        self._declarations[line] = None

    def start(self, block: str) -> None:
        self.block = block
        self._lines.append(f"{block}:")

    @contextmanager
    def loop(self, start: str, stop: str, step: int = 1, hint: Hint = Hint.FINAL) -> Iterator[str]:
        """Repeat the enclosed code for `range(start, stop, step)`; yields the i64 counter."""
        head, body, latch, after = (self.fresh(n) for n in ("head", "body", "latch", "after"))
        before, following = self.block, self.fresh("%next")
        self.do(f"br label %{head}")
        self.start(head)
        counter = self.emit(f"phi i64 [{start}, %{before}], [{following}, %{latch}]")
        more = self.emit(f"icmp slt i64 {counter}, {stop}")
        self.do(f"br i1 {more}, label %{body}, label %{after}")
        self.start(body)
        yield counter
        self.do(f"br label %{latch}")
        self.start(latch)
        self.do(f"{following} = add nuw nsw i64 {counter}, {step}")
        node = f"!{list(Hint).index(hint) + 1}"
        self.declare(f"{_GROUP} = distinct !{{}}")
        self.declare(f"{node} = distinct !{{{', '.join([node, *hint.value])}}}")
        self.do(f"br label %{head}, !llvm.loop {node}")
        self.start(after)

    @contextmanager
    def independent(self, arrays: Iterable[str]) -> Iterator[None]:
        """Mark the loads and stores that the enclosed code makes in these arrays."""
        first, addresses = len(self._lines), set(arrays)
        yield
        for position, line in enumerate(self._lines[first:], first):
            if (found := _ADDRESSING.match(line)) and found[3] in addresses:
                if found[2] == "getelementptr":
                    addresses.add(found[1])
                else:
                    self._lines[position] += f", !llvm.access.group {_GROUP}"

    def extreme(self, which: str, first: str, second: str) -> str:
        """The minimum or maximum of two i64, named as in LLVM: "smin", "umax"."""
        self.declare(f"declare i64 @llvm.{which}.i64(i64, i64)")
        return self.emit(f"call i64 @llvm.{which}.i64(i64 {first}, i64 {second})")

    def branch_rarely(self, condition: str, rare: str, usual: str) -> None:
        """Branch, telling LLVM to keep the rare side and its spills out of the way."""
        weights = '!prof !{!"branch_weights", i32 1, i32 2000}'
        self.do(f"br i1 {condition}, label %{rare}, label %{usual}, {weights}")

    def define(self, signature: str, body: "Builder") -> None:
        """Add another function to the module, once."""
        self._declarations.update(body._declarations)
        self.declare("\n".join([f"define {signature} {{", *body._lines, "}"]))

    def module(self, signature: str) -> str:
        return "\n".join([*self._declarations, f"define {signature} {{", *self._lines, "}", ""])
