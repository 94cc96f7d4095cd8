"""Renders the steps of a kernel at one point of its loops."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from anabranch.codegen.kernel import Kernel, Step
from anabranch.codegen.llvm import values
from anabranch.codegen.llvm.builder import Builder, Value, vector_type
from anabranch.codegen.llvm.elementwise import emit


class Point(NamedTuple):
    """Where the loops have got to."""

    pointers: list[str]
    lanes: int
    carried: list[str]
    """The counters of the enclosing carried loops."""
    invariants: dict[int, Value]
    """Scalars loaded ahead of the vector loop, by step."""


class Arguments(NamedTuple):
    """What a kernel is given at run time, as LLVM operands."""

    pointers: list[str]
    extents: list[str]
    words: str
    """The address of the first."""
    fail: Callable[[int], None]
    """Ends the current block with the failure of a check."""


class Body:
    def __init__(self, b: Builder, kernel: Kernel, arguments: Arguments) -> None:
        """Emits, ahead of the loops, the loads of all run-time strides and parameters."""
        self.b, self.kernel, self._arguments = b, kernel, arguments
        self.strides: list[list[int | str]] = [
            [
                b.entry("i64", arguments.words, pointer * kernel.depth + level)
                if stride is None
                else stride
                for level, stride in enumerate(strides)
            ]
            for pointer, strides in enumerate(kernel.strides)
        ]
        self._words: dict[int, Value] = {}
        for step in kernel.steps:
            if step["step"] == "parameter":
                self._load_word(step["word"], step["dtype"])
            elif step["step"] == "bound":
                self._load_word(step["extent"], "int64")
                self._load_word(step["extent"] + 1, "int64")

    def constant(self, step: Step, lanes: int) -> Value:
        return values.constant(self.b, step["dtype"], lanes, bytes(step["bytes"]))

    def load(self, point: Point, place: int) -> Value:
        dtype = self.kernel.places[place].dtype
        return values.load(self.b, dtype, point.lanes, *self._locate(point, place))

    def store(self, point: Point, place: int, value: Value) -> None:
        values.store(self.b, value, *self._locate(point, place))

    def load_invariants(self, point: Point, level: int) -> dict[int, Value]:
        """Load what stays the same from `level` inwards, which LLVM cannot prove for itself."""
        kernel = self.kernel
        return {
            number: self.load(point, step["place"])
            for number, step in enumerate(kernel.steps)
            if step["step"] == "load"
            and all(it == 0 for it in kernel.strides[kernel.places[step["place"]].pointer][level:])
        }

    def render(self, point: Point, accumulate: Callable[[int, Value], Value]) -> None:
        results: dict[int, Value] = {}
        for number, step in enumerate(self.kernel.steps):
            if number in point.invariants:
                results[number] = values.splat(self.b, point.invariants[number], point.lanes)
            elif step["step"] in ("reduce", "scan"):
                results[number] = accumulate(number, results[step["value"]])
            elif (value := self._step(step, point, results)) is not None:
                results[number] = value

    def _step(self, step: Step, point: Point, results: dict[int, Value]) -> Value | None:
        b, lanes = self.b, point.lanes
        match step["step"]:
            case "load":
                return self.load(point, step["place"])
            case "count":
                return self._count(point, step["place"])
            case "parameter":
                return self._word(step["word"], lanes)
            case "constant":
                return self.constant(step, lanes)
            case "apply":
                return emit(b, step["op"], [results[it] for it in step["arguments"]], step["dtype"])
            case "bound":
                return self._bound(results[step["index"]], step)
            case "gather":
                address, stride = self._locate(point, step["place"])
                offsets = self._int("add", self._offsets(step, results), self._ramp(stride, lanes))
                return values.gather(b, self.kernel.places[step["place"]].dtype, address, offsets)
            case "scatter":
                self._scatter(step, point, results)
            case "check":
                failed = emit(b, "logical_not", [results[step["condition"]]], "bool")
                self._fail_if(failed, step["check"], None)
            case _:
                self.store(point, step["place"], results[step["value"]])
        return None

    def _locate(self, point: Point, place: int) -> tuple[str, int | str]:
        """The address of a place's first lane, and the stride to the next."""
        pointer, shift, _ = self.kernel.places[place]
        address = point.pointers[pointer]
        if shift:
            address = self.b.emit(f"getelementptr i8, ptr {address}, i64 {shift}")
        return address, 0 if self.kernel.vector is None else self.strides[pointer][
            self.kernel.vector
        ]

    def _load_word(self, word: int, dtype: str) -> None:
        position = self.kernel.first_parameter + word
        address = self.b.emit(f"getelementptr i64, ptr {self._arguments.words}, i64 {position}")
        self._words[word] = values.load(self.b, dtype, 1, address, 0)

    def _word(self, word: int, lanes: int) -> Value:
        return values.splat(self.b, self._words[word], lanes)

    def _int(self, op: str, first: Value, second: Value) -> Value:
        return emit(self.b, op, [first, second], "int64")

    def _spread(self, operand: int | str, lanes: int) -> Value:
        if isinstance(operand, int):
            return values.constant(self.b, "int64", lanes, np.int64(operand).tobytes())
        return values.splat(self.b, Value("int64", 1, (operand,)), lanes)

    def _ramp(self, stride: int | str, lanes: int) -> Value:
        """Each lane's distance from the first."""
        if lanes == 1:
            return self._spread(0, 1)
        numbers = ", ".join(f"i64 {lane}" for lane in range(lanes))
        return self._int(
            "multiply", Value("int64", lanes, (f"<{numbers}>",)), self._spread(stride, lanes)
        )

    def _count(self, point: Point, place: int) -> Value:
        address, stride = self._locate(point, place)
        first = self.b.emit(f"ashr i64 {self.b.emit(f'ptrtoint ptr {address} to i64')}, 3")
        step = stride // 8 if isinstance(stride, int) else self.b.emit(f"ashr i64 {stride}, 3")
        return self._int("add", self._spread(first, point.lanes), self._ramp(step, point.lanes))

    def _bound(self, index: Value, step: Step) -> Value:
        b, extent = self.b, self._word(step["extent"], index.lanes)
        negative = emit(b, "less", [index, self._spread(0, index.lanes)], "bool")
        wrapped = emit(b, "where", [negative, self._int("add", index, extent), index], "int64")
        unsigned = [value._replace(dtype="uint64") for value in (wrapped, extent)]
        self._fail_if(emit(b, "greater_equal", unsigned, "bool"), step["check"], index)
        return wrapped

    def _fail_if(self, failed: Value, check: int, culprits: Value | None) -> None:
        b, lanes = self.b, failed.lanes
        failure, onwards = b.fresh("failure"), b.fresh("onwards")
        b.branch_rarely(values.any_lane(b, failed), failure, onwards)
        b.start(failure)
        if culprits is not None:
            culprit = culprits.parts[0]
            if lanes > 1:
                bits = b.emit(f"bitcast {vector_type('i1', lanes)} {failed.parts[0]} to i{lanes}")
                b.declare(f"declare i{lanes} @llvm.cttz.i{lanes}(i{lanes}, i1)")
                lane = b.emit(f"call i{lanes} @llvm.cttz.i{lanes}(i{lanes} {bits}, i1 true)")
                culprit = b.emit(f"extractelement <{lanes} x i64> {culprit}, i{lanes} {lane}")
            b.do(f"store i64 {culprit}, ptr %culprit")
        self._arguments.fail(check)
        b.start(onwards)

    def _offsets(self, step: Step, results: dict[int, Value]) -> Value:
        total, *others = (
            self._int("multiply", results[index], self._word(word, results[index].lanes))
            for index, word in step["subscripts"]
        )
        for other in others:
            total = self._int("add", total, other)
        return total

    def _scatter(self, step: Step, point: Point, results: dict[int, Value]) -> None:
        b, value = self.b, results[step["value"]]
        base, _ = self._locate(point, step["place"])
        address = b.emit(
            f"getelementptr i8, ptr {base}, i64 {self._offsets(step, results).parts[0]}"
        )
        if step["op"] is not None:
            present = values.load(b, value.dtype, 1, address, 0)
            value = emit(b, step["op"], [present, value], value.dtype)
        values.store(b, value, address, 0)
