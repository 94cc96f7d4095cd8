"""Writes one LLVM function as text, which is many times quicker than `llvmlite.ir`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

THOROUGHLY = "; optimise thoroughly\n"
"""The first line of a module that leaves hoisting and vectorising to LLVM."""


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
        self._lines.insert(1, f"  {name} = alloca {llvm_type}")
        return name

    def declare(self, line: str) -> None:
        """Add a module-level declaration or definition, once."""
        self._declarations[line] = None

    def start(self, block: str) -> None:
        self.block = block
        self._lines.append(f"{block}:")

    @contextmanager
    def loop(self, start: str, stop: str, step: int = 1, *, is_final: bool = True) -> Iterator[str]:
        """Repeat the enclosed code for `range(start, stop, step)`; yields the i64 counter.

        The counter is never negative. LLVM may vectorise the loop unless it `is_final`.
        """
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
        hints, node = '!{!"llvm.loop.unroll.runtime.disable"}', f"!{int(is_final)}"
        if is_final:
            hints += ', !{!"llvm.loop.isvectorized", i32 1}'
        self.declare(f"{node} = distinct !{{{node}, {hints}}}")
        self.do(f"br label %{head}, !llvm.loop {node}")
        self.start(after)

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
