"""The accumulators of a kernel's reductions and scans."""

from functools import reduce

from anabranch.codegen.kernel import Step
from anabranch.codegen.llvm import values
from anabranch.codegen.llvm.body import Body, Point
from anabranch.codegen.llvm.builder import Builder, Value
from anabranch.codegen.llvm.elementwise import emit

_WIDER = {"float32": "float64", "complex64": "complex128"}
"""Single-precision sums are kept in double precision. That makes them at least as accurate as
NumPy's pairwise ones, at any length, in one pass."""


class _Accumulator:
    def __init__(self, b: Builder, identity: Value) -> None:
        self._b, self.identity = b, identity
        self._types = values.part_types(identity.dtype, identity.lanes)
        self._slots = [b.variable(it) for it in self._types]
        self.write(identity)

    def read(self) -> Value:
        typed = zip(self._types, self._slots, strict=True)
        return self.identity._replace(
            parts=tuple(self._b.emit(f"load {it}, ptr {slot}") for it, slot in typed)
        )

    def write(self, value: Value) -> None:
        for it, part, slot in zip(self._types, value.parts, self._slots, strict=True):
            self._b.do(f"store {it} {part}, ptr {slot}")


class Totals:
    """One accumulator per carrying step and lane count, starting at the step's identity.

    A long double-precision sum has a second level, which takes in the first after each block. Its
    error then grows with the number of blocks instead of the number of terms.
    """

    def __init__(self, body: Body, tiers: list[int], is_long: bool) -> None:
        self._body, self._b, self._tiers = body, body.b, tiers
        steps = body.kernel.steps
        self._steps = {
            n: step for n, step in enumerate(steps) if step["step"] in ("reduce", "scan")
        }
        self._running: dict[tuple[int, int], _Accumulator] = {}
        self._blocks: dict[int, _Accumulator] = {}
        for number, step in self._steps.items():
            start = steps[step["identity"]]
            for lanes in tiers:
                identity = self._widen(step, body.constant(start, lanes))
                self._running[number, lanes] = _Accumulator(self._b, identity)
            if is_long and step["op"] == "add" and start["dtype"] in _WIDER.values():
                self._blocks[number] = _Accumulator(self._b, body.constant(start, tiers[0]))

    def accumulate(self, number: int, value: Value) -> Value:
        step, running = self._steps[number], self._running[number, value.lanes]
        total = self._combine(step, running.read(), self._widen(step, value))
        running.write(total)
        return total

    def sums_in_blocks(self, lanes: int) -> bool:
        return bool(self._blocks) and lanes == self._tiers[0]

    def end_block(self) -> None:
        for number, blocks in self._blocks.items():
            running = self._running[number, self._tiers[0]]
            blocks.write(self._combine(self._steps[number], blocks.read(), running.read()))
            running.write(running.identity)

    def finish(self, point: Point) -> None:
        """Store each reduction's total, joined to what earlier passes of outer loops stored."""
        b, body = self._b, self._body
        for number, step in self._steps.items():
            if step["step"] == "scan":
                continue
            widest, *narrower = (self._running[number, lanes] for lanes in self._tiers)
            total = self._blocks.get(number, widest).read()
            for remainder in map(_Accumulator.read, narrower):
                total = self._combine(step, self._fold(step, total, remainder.lanes), remainder)
            identity = body.constant(body.kernel.steps[step["identity"]], point.lanes)
            total = emit(b, "cast", [total], identity.dtype)
            if point.carried:
                passes = reduce(lambda x, y: b.emit(f"or i64 {x}, {y}"), point.carried)
                first = Value("bool", 1, (b.emit(f"icmp eq i64 {passes}, 0"),))
                choice = [
                    values.splat(b, first, point.lanes),
                    identity,
                    body.load(point, step["place"]),
                ]
                total = self._combine(step, emit(b, "where", choice, total.dtype), total)
            body.store(point, step["place"], total)

    def _widen(self, step: Step, value: Value) -> Value:
        sums = step["step"] == "reduce" and step["op"] == "add" and self._body.kernel.carried[-1]
        wider = _WIDER.get(value.dtype) if sums else None
        return emit(self._b, "cast", [value], wider) if wider else value

    def _combine(self, step: Step, first: Value, second: Value) -> Value:
        return emit(self._b, step["op"], [first, second], first.dtype)

    def _fold(self, step: Step, value: Value, lanes: int) -> Value:
        while value.lanes > lanes:
            half = value.lanes // 2
            value = self._combine(
                step, *(values.lane_range(self._b, value, at, half) for at in (0, half))
            )
        return value
