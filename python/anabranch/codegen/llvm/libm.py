"""Calls the C maths library on each lane, or only on the lanes that a fast form cannot take."""

from anabranch.codegen.llvm.builder import Builder
from anabranch.codegen.llvm.terms import ELEMENT, Term


def call(name: str, *arguments: Term) -> Term:
    """`name` is that of the float64 function. The result has the first argument's dtype."""
    first = arguments[0]
    return _call_lanes(name, "-1", first, arguments)


def patch(result: Term, where: Term, name: str, *arguments: Term) -> Term:
    """`result`, with the library's answer in the lanes marked by `where`, which should be rare.

    Other lanes keep their value, so a lane's result never depends on its neighbours.
    """
    b = result.b
    rare, after = b.fresh("rare"), b.fresh("after")
    mask = where.lane_mask()
    before = b.block
    b.branch_rarely(b.emit(f"icmp ne i{where.lanes} {mask}, 0"), rare, after)
    b.start(rare)
    patched = _call_lanes(name, mask, result, arguments)
    b.do(f"br label %{after}")
    b.start(after)
    return result.derive(
        f"phi {result.type} [{result.operand}, %{before}], [{patched.operand}, %{rare}]"
    )


def _call_scalar(name: str, arguments: tuple[Term, ...]) -> Term:
    first = arguments[0]
    function = f"{first.type} @{name}{'f' if first.dtype == 'float32' else ''}"
    types = ", ".join(argument.type for argument in arguments)
    # Without nobuiltin, LLVM would rewrite some scalar calls, and lane counts would disagree.
    first.b.declare(f"declare {function}({types}) nobuiltin nounwind willreturn memory(none)")
    return first.derive(f"call {function}({', '.join(map(str, arguments))})")


def _call_lanes(name: str, mask: str, others: Term, arguments: tuple[Term, ...]) -> Term:
    """Replace the lanes of `others` that are set in `mask`, which is not zero."""
    lanes = others.lanes
    if lanes == 1:
        return _call_scalar(name, arguments)
    # One out-of-line loop serves every use in the module, which keeps compile time down.
    function = f"{others.type} @each.{name}.{others.suffix}"
    body = Builder(others.b.features)
    vectors = [Term(body, t.dtype, lanes, f"%in{i}") for i, t in enumerate((others, *arguments))]
    _loop_over_mask(name, vectors)
    parameters = ", ".join(map(str, vectors))
    attributes = "noinline nounwind willreturn memory(none)"
    others.b.define(f"internal {function}(i{lanes} %mask, {parameters}) {attributes}", body)
    operands = ", ".join(map(str, (others, *arguments)))
    return others.derive(f"call {function}(i{lanes} {mask}, {operands})")


def _loop_over_mask(name: str, vectors: list[Term]) -> None:
    result = vectors[0]
    b = result.b
    slots = [b.variable(vector.type) for vector in vectors]
    for vector, slot in zip(vectors, slots, strict=True):
        b.do(f"store {vector}, ptr {slot}")
    mask = "%mask" if result.lanes == 64 else b.emit(f"zext i{result.lanes} %mask to i64")
    b.do("br label %lane")
    b.start("lane")
    b.do(f"%left = phi i64 [{mask}, %entry], [%rest, %lane]")
    b.declare("declare i64 @llvm.cttz.i64(i64, i1)")
    lane = b.emit("call i64 @llvm.cttz.i64(i64 %left, i1 true)")
    addresses = [
        b.emit(f"getelementptr {ELEMENT[vector.dtype]}, ptr {slot}, i64 {lane}")
        for vector, slot in zip(vectors, slots, strict=True)
    ]
    scalars = tuple(
        Term(b, vector.dtype, 1, b.emit(f"load {ELEMENT[vector.dtype]}, ptr {address}"))
        for vector, address in zip(vectors[1:], addresses[1:], strict=True)
    )
    b.do(f"store {_call_scalar(name, scalars)}, ptr {addresses[0]}")
    b.do(f"%rest = and i64 %left, {b.emit('sub i64 %left, 1')}")
    b.do(f"br i1 {b.emit('icmp ne i64 %rest, 0')}, label %lane, label %done")
    b.start("done")
    b.do(f"ret {result.derive(f'load {result.type}, ptr {slots[0]}')}")
