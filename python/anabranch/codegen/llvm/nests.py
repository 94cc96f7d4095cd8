"""Renders a whole loop as one function. `rust/core/src/plan/nest.rs` documents its input.

Registers are stack slots, and each array is an argument that aliases no other. From those two
facts LLVM keeps scalars in registers, moves loads out of loops and vectorises scalar loops. It
changes no result, since no arithmetic is marked as inexact.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

from anabranch.codegen.kernel import Kernel
from anabranch.codegen.llvm import values
from anabranch.codegen.llvm.body import Arguments
from anabranch.codegen.llvm.builder import THOROUGHLY, Builder, Hint
from anabranch.codegen.llvm.loops import TABLES, render_inline
from anabranch.codegen.native import target

Fields = dict[str, Any]

_STOPPED = -1
_FUEL = 1 << 14
"""Iterations between two questions whether to go on: some microseconds at the least."""


def render(description: str, symbol: str) -> str:
    nest, b = json.loads(description), Builder(target().features)
    arrays = range(nest["arrays"])
    parameters = [
        *(f"ptr noalias %array{number}" for number in arrays),
        "ptr noalias %inputs",
        f"ptr noalias align 8 dereferenceable({8 * max(nest['words'], 1)}) %words",
        "ptr noalias %culprit",
    ]
    # Attributes of arguments are the cheapest way to tell LLVM that arrays are distinct.
    b.define(f"internal i64 @nest({', '.join(parameters)}) noinline nounwind", _Nest(nest).render())
    passed = [*(b.entry("ptr", "%pointers", it) for it in arrays), "%extents", "%words", "%culprit"]
    status = b.emit(f"call i64 @nest({', '.join(f'ptr {it}' for it in passed)})")
    b.do(f"ret i64 {status}")
    return THOROUGHLY + b.module(f"i64 @{symbol}({TABLES}) nounwind")


def _hint(loop: Fields) -> Hint:
    if loop["independent"]:
        return Hint.INDEPENDENT
    # Unrolling only costs where the body has loops, or loads indices as a short sparse row does.
    kinds = {"for" if it.get("extents") else it["statement"] for it in loop["body"]}
    return Hint.ROLLED if kinds & {"for", "while", "index"} else Hint.NONE


class _Nest:
    def __init__(self, nest: Fields) -> None:
        self.nest = nest
        self.b = b = Builder(target().features)
        self.symbols = {it: b.entry("i64", "%inputs", it) for it in range(nest["inputs"])}
        self.registers = [b.variable(f"[{it['bytes']} x i8], align 16") for it in nest["registers"]]
        self.fuel = b.variable("i64")
        self.checked: dict[int, str] = {}
        """The indices of this iteration that a test ahead of the loop has found to be in range."""

    def render(self) -> Builder:
        b, registers = self.b, list(zip(self.registers, self.nest["registers"], strict=True))
        b.do(f"store i64 {_FUEL}, ptr {self.fuel}")
        for slot, register in registers:
            if register["home"] is None:
                # LLVM would drop the bounds check on an index that was never written.
                self._clear(slot, register["bytes"])
            else:
                self._copy(slot, f"%array{register['home']}", register["bytes"])
        self._block(self.nest["statements"])
        for slot, register in registers:
            if register["returns"]:
                self._copy(f"%array{register['home']}", slot, register["bytes"])
        b.do("ret i64 0")
        return b

    def _clear(self, target: str, size: int) -> None:
        self.b.declare("declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)")
        self.b.do(f"call void @llvm.memset.p0.i64(ptr {target}, i8 0, i64 {size}, i1 0)")

    def _copy(self, target: str, source: str, size: int) -> None:
        self.b.declare("declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)")
        self.b.do(f"call void @llvm.memcpy.p0.p0.i64(ptr {target}, ptr {source}, i64 {size}, i1 0)")

    def _block(self, statements: list[Fields]) -> None:
        for statement in statements:
            match statement["statement"]:
                case "launch":
                    self._launch(statement)
                case "index":
                    symbol = statement["symbol"]
                    self.symbols[symbol] = self.checked.get(symbol) or self._index(statement)
                case "switch":
                    holds = self._load("bool", statement["predicate"])
                    self.symbols[statement["symbol"]] = self.b.emit(f"zext i1 {holds} to i64")
                case "if":
                    holds = self.b.emit(f"icmp ne i64 {self.symbols[statement['symbol']]}, 0")
                    sides = (partial(self._block, statement[it]) for it in ("if_true", "if_false"))
                    self._branch(holds, *sides)
                case "while":
                    self._while(statement)
                case _:
                    self._for(statement)

    def _branch(self, condition: str, *sides: Callable[[], None]) -> None:
        b = self.b
        first, second, after = (b.fresh(it) for it in ("then", "else", "after"))
        b.do(f"br i1 {condition}, label %{first}, label %{second}")
        for block, side in zip((first, second), sides, strict=True):
            b.start(block)
            side()
            b.do(f"br label %{after}")
        b.start(after)

    def _launch(self, launch: Fields) -> None:
        b, extents = self.b, [self._integer(it) for it in launch["extents"]]
        arguments = Arguments(
            [self._address(it) for it in launch["pointers"]],
            extents,
            b.emit(f"getelementptr i64, ptr %words, i64 {launch['first_word']}"),
            lambda check: self._fail(launch["first_check"] + check),
        )

        def run() -> None:
            render_inline(b, Kernel.of(launch["kernel"]), arguments)
            if not launch["brief"]:
                self._spend(reduce(lambda x, y: b.emit(f"mul i64 {x}, {y}"), extents))

        if extents:
            has_points = b.emit(f"icmp sgt i64 {reduce(partial(b.extreme, 'smin'), extents)}, 0")
            self._branch(has_points, run, partial(self._block, launch["if_empty"]))
        else:
            run()

    def _index(self, statement: Fields) -> str:
        """Wrapping is a branch, since a select would lengthen the way to every address."""
        b, extent = self.b, self._integer(statement["extent"])
        index = self._load("int64", statement["source"])
        wrap, failure, onwards = (b.fresh(it) for it in ("wrap", "failure", "onwards"))
        before = b.block
        b.branch_rarely(b.emit(f"icmp uge i64 {index}, {extent}"), wrap, onwards)
        b.start(wrap)
        wrapped = b.emit(f"add i64 {index}, {extent}")
        b.branch_rarely(b.emit(f"icmp uge i64 {wrapped}, {extent}"), failure, onwards)
        b.start(failure)
        b.do(f"store i64 {index}, ptr %culprit")
        self._fail(statement["check"])
        b.start(onwards)
        return b.emit(f"phi i64 [{index}, %{before}], [{wrapped}, %{wrap}]")

    def _while(self, loop: Fields) -> None:
        b, head = self.b, self.b.fresh("head")
        b.do(f"br label %{head}")
        b.start(head)
        self._block(loop["condition"])
        body, after = b.fresh("body"), b.fresh("after")
        b.do(f"br i1 {self._load('bool', loop['predicate'])}, label %{body}, label %{after}")
        b.start(body)
        self._block(loop["body"])
        self._poll("1")
        b.do(f"br label %{head}")
        b.start(after)

    def _for(self, loop: Fields) -> None:
        b, (start, trips) = self.b, (self._integer(loop[it]) for it in ("start", "trips"))
        lines = {
            span["symbol"]: [self._integer(span[it], "") for it in ("first", "slope", "extent")]
            for span in loop["spans"]
        }

        def run(checked: dict[int, list[str]]) -> None:
            def on_line(first: str, slope: str) -> str:
                return b.emit(f"add nsw i64 {first}, {b.emit(f'mul nsw i64 {counter}, {slope}')}")

            # The last array holds temporaries, which every iteration uses again.
            arrays = range(self.nest["arrays"] - 1 if loop["independent"] else 0)
            with (
                self._count(trips, loop["pace"], _hint(loop)) as counter,
                b.independent(f"%array{number}" for number in arrays),
            ):
                self.symbols[loop["index"]] = on_line(start, loop["step"])
                self.checked = {symbol: on_line(*line[:2]) for symbol, line in checked.items()}
                self._block(loop["body"])

        if lines:
            verdicts = [self._stays_in_range(trips, *line) for line in lines.values()]
            holds = reduce(lambda x, y: b.emit(f"and i1 {x}, {y}"), verdicts)
            b.declare("declare i1 @llvm.expect.i1(i1, i1)")
            holds = b.emit(f"call i1 @llvm.expect.i1(i1 {holds}, i1 true)")
            self._branch(holds, partial(run, lines), partial(run, {}))
        else:
            run({})

    def _stays_in_range(self, trips: str, first: str, slope: str, extent: str) -> str:
        b = self.b
        b.declare("declare i64 @llvm.smul.fix.sat.i64(i64, i64, i32)")
        steps = b.emit(f"sub i64 {trips}, 1")
        reach = b.emit(f"call i64 @llvm.smul.fix.sat.i64(i64 {slope}, i64 {steps}, i32 0)")
        # From a first index that is in range, a sum that wraps lands far outside it.
        furthest = b.extreme("umax", first, b.emit(f"add i64 {first}, {reach}"))
        return b.emit(f"icmp ult i64 {furthest}, {extent}")

    @contextmanager
    def _count(self, trips: str, pace: str, hint: Hint) -> Iterator[str]:
        b = self.b
        if pace != "strips":
            with b.loop("0", trips, hint=hint) as counter:
                yield counter
                if pace != "brief":
                    self._poll("1")
            return
        with b.loop("0", trips, _FUEL) as first:
            last = b.extreme("smin", b.emit(f"add nsw i64 {first}, {_FUEL}"), trips)
            with b.loop(first, last, hint=hint) as counter:
                yield counter
            self._poll(b.emit(f"sub i64 {last}, {first}"))

    def _spend(self, iterations: str) -> str:
        left = self.b.emit(f"sub i64 {self.b.emit(f'load i64, ptr {self.fuel}')}, {iterations}")
        self.b.do(f"store i64 {left}, ptr {self.fuel}")
        return left

    def _poll(self, iterations: str) -> None:
        b = self.b
        ask, stop, onwards = (b.fresh(it) for it in ("ask", "stop", "onwards"))
        b.branch_rarely(b.emit(f"icmp slt i64 {self._spend(iterations)}, 0"), ask, onwards)
        b.start(ask)
        b.do(f"store i64 {_FUEL}, ptr {self.fuel}")
        goes_on = b.emit(f"call zeroext i1 {b.entry('ptr', '%culprit', 1)}(ptr %culprit) cold")
        b.do(f"br i1 {goes_on}, label %{onwards}, label %{stop}")
        b.start(stop)
        b.do(f"ret i64 {_STOPPED}")
        b.start(onwards)

    def _fail(self, check: int) -> None:
        self.b.do(f"ret i64 {check + 1}")

    def _load(self, dtype: str, location: Fields) -> str:
        return values.load(self.b, dtype, 1, self._address(location), 0).parts[0]

    def _address(self, location: Fields) -> str:
        offset = self._integer(location["offset"])
        match location["memory"]:
            case {"array": number}:
                base = f"%array{number}"
            case {"register": number}:
                base = self.registers[number]
            case _:
                return self.b.emit(f"inttoptr i64 {offset} to ptr")
        return self.b.emit(f"getelementptr i8, ptr {base}, i64 {offset}")

    def _integer(self, formula: Fields, flags: str = "nsw") -> str:
        """Without the flag, sums and products may wrap."""
        b, ((kind, content),) = self.b, formula.items()
        if kind == "constant":
            return str(content)
        if kind == "word":
            return b.entry("i64", "%words", content)
        if kind == "symbol":
            return self.symbols[content]
        if kind == "load":
            return self._load("int64", content)
        if kind == "quotient":
            dividend, divisor = self._integer(content[0], flags), content[1]
            remainder = b.emit(f"srem i64 {dividend}, {divisor}")
            truncated = b.emit(f"sdiv i64 {dividend}, {divisor}")
            return b.emit(f"add nsw i64 {truncated}, {b.emit(f'ashr i64 {remainder}, 63')}")
        operands = [self._integer(it, flags) for it in content]
        if kind in ("minimum", "maximum"):
            return b.extreme(f"s{kind[:3]}", *operands)
        instruction = "add" if kind == "sum" else "mul"
        return reduce(lambda x, y: b.emit(f"{instruction} {flags} i64 {x}, {y}"), operands)
