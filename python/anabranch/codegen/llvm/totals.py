"""The accumulators of a kernel's reductions and scans."""

from functools import reduce

from anabranch.codegen.kernel import Step
from anabranch.codegen.llvm import values
from anabranch.codegen.llvm.body import Body, Point
from anabranch.codegen.llvm.builder import Value
from anabranch.codegen.llvm.elementwise import emit

_WIDER = {"float32": "float64", "complex64": "complex128"}
"""Single-precision sums are kept in double precision. That makes them at least as accurate as
NumPy's pairwise ones, at any length, in one pass."""


class Totals:
    """One accumulator per carrying step and lane count, starting at the step's identity."""

    def __init__(self, body: Body, tiers: list[int]) -> None:
        self._body, self._b, self._tiers = body, body.b, tiers
        steps = body.kernel.steps
        self._steps = {
            n: step for n, step in enumerate(steps) if step["step"] in ("reduce", "scan")
        }
        self._slots: dict[tuple[int, int], tuple[str, list[str]]] = {}
        for number, step in self._steps.items():
            for lanes in tiers:
                identity = self._widen(step, body.constant(steps[step["identity"]], lanes))
                types = values.part_types(identity.dtype, lanes)
                self._slots[number, lanes] = identity.dtype, [self._b.variable(it) for it in types]
                self._write(number, identity)

    def accumulate(self, number: int, value: Value) -> Value:
        step = self._steps[number]
        total = self._combine(step, self._read(number, value.lanes), self._widen(step, value))
        self._write(number, total)
        return total

    def finish(self, point: Point) -> None:
        """Store each reduction's total, joined to what earlier passes of outer loops stored."""
        b, body = self._b, self._body
        for number, step in self._steps.items():
            if step["step"] == "scan":
                continue
            total, *remainders = (self._read(number, lanes) for lanes in self._tiers)
            for remainder in remainders:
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

    def _read(self, number: int, lanes: int) -> Value:
        dtype, slots = self._slots[number, lanes]
        typed = zip(values.part_types(dtype, lanes), slots, strict=True)
        return Value(
            dtype, lanes, tuple(self._b.emit(f"load {it}, ptr {slot}") for it, slot in typed)
        )

    def _write(self, number: int, value: Value) -> None:
        dtype, slots = self._slots[number, value.lanes]
        for it, part, slot in zip(
            values.part_types(dtype, value.lanes), value.parts, slots, strict=True
        ):
            self._b.do(f"store {it} {part}, ptr {slot}")
