"""What ONNX's nodes mean to a program: a lowering if there is one, and else the fallback."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import defs

from anabranch.errors import error
from anabranch.graph import Node
from anabranch.onnx import _attributes as notes
from anabranch.onnx import _ops
from anabranch.onnx._control import CONTROL
from anabranch.onnx._evaluator import Evaluator
from anabranch.onnx._types import Feed
from anabranch.program.operators import MOST_FOLDED_ELEMENTS, Cut, Operator, Padded, RunBlock
from anabranch.program.steps import Block
from anabranch.program.tracing import Tracing
from anabranch.trace.values import TracedArray

_MOST_LITERAL_ELEMENTS = 16
"""A lowering sees the contents of constants up to this size. Larger ones are shared, not copied."""


def feed_converter(node: Node) -> Callable[[Any], Any]:
    return Feed(node.name, node.attributes[notes.ONNX_TYPE])


def operator(node: Node, given: Mapping[str, Any], blocks: Mapping[str, Block]) -> Operator | None:
    """None if ONNX has no such op."""
    (domain, op_type), opset = notes.split_name(node.op), given.get(notes.OPSET)
    if (schema := notes.find_schema(domain, op_type, opset)) is None:
        return None
    known, omitted = schema.attributes, given.get(notes.OMITTED_OUTPUTS, ())
    attributes = {name: value for name, value in given.items() if name in known}
    inputs = [it is not None for it in node.inputs]
    wanted = [at not in omitted for at in range(len(node.outputs))]
    opset = schema.since_version if opset is None else opset
    try:
        _verify(schema, inputs, len(wanted), {*attributes, *blocks})
        if not domain and op_type in CONTROL:
            return CONTROL[op_type](node, blocks, attributes, opset)
        if blocks:
            raise NotImplementedError(f"{op_type} with a subgraph is not supported")
    except (ValueError, NotImplementedError) as cause:
        raise error(type(cause), str(cause), f"node '{node.name}'") from None
    if not domain and op_type in _ON_OPTIONALS:
        return _OnOptional(_ON_OPTIONALS[op_type])
    lowering = _ops.find(op_type, domain)
    evaluator = Evaluator(schema, opset, attributes, inputs, wanted, lowering)
    return _Plain(lowering, evaluator, attributes, opset, wanted)


def _verify(schema: defs.OpSchema, inputs: Sequence[bool], outputs: int, given: set[str]) -> None:
    for what, count, fewest, most in (
        ("inputs", len(inputs), schema.min_input, schema.max_input),
        ("outputs", outputs, schema.min_output, schema.max_output),
    ):
        if not fewest <= count <= most:
            bound = f"at least {fewest}" if count < fewest else f"at most {most}"
            # Trailing inputs that are omitted are not listed.
            if not (what == "inputs" and schema.name == "Loop"):
                raise ValueError(f"{schema.name} has {bound} {what}, not {count}")
    for formal, is_given in zip(schema.inputs, inputs, strict=False):
        if not is_given and formal.option == defs.OpSchema.FormalParameterOption.Single:
            raise ValueError(f"{schema.name} needs its input '{formal.name}'")
    if missing := [
        name for name, it in schema.attributes.items() if it.required and name not in given
    ]:
        raise ValueError(f"{schema.name} needs the attribute '{min(missing)}'")


def _element(value: Any) -> Any:
    if value is None:
        raise ValueError("the optional is empty")
    return value


_ON_OPTIONALS: dict[str, Callable[[Any], Any]] = {
    "Optional": lambda value: value,
    "OptionalGetElement": _element,
    "OptionalHasElement": lambda value: np.array(value is not None),
}


class _OnOptional(Operator):
    """An optional is its value or None, on which the evaluator's own ops do not agree."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def run(self, block: RunBlock, inputs: list[Any]) -> Sequence[Any]:
        return [self._function(inputs[0] if inputs else None)]

    def record(self, tracing: Tracing, inputs: list[Any]) -> Sequence[Any]:
        if (results := self.run(tracing.block, inputs))[0] is None:
            raise Cut("it yields an empty optional")
        return results


class _Plain(Operator):
    """A node without subgraphs."""

    def __init__(
        self,
        lowering: _ops.Lowering | None,
        evaluator: Evaluator,
        attributes: Mapping[str, Any],
        opset: int,
        wanted: Sequence[bool],
    ) -> None:
        has_messages = any(isinstance(it, bytes) for it in attributes.values())
        self._lowering, self._evaluator = None if has_messages else lowering, evaluator
        self._attributes, self._opset, self._wanted = attributes, opset, wanted

    def record(self, tracing: Tracing, inputs: list[Any]) -> Sequence[Any]:
        if (lowering := self._lowering) is None:
            raise Cut("it has no kernel")
        folds, shared = True, []
        for position, value in enumerate(inputs):
            if position in lowering.static:
                inputs[position] = tracing.known(value, "the shape of its result")
            elif value is not None and position not in lowering.unread:
                value = inputs[position] = tracing.fixed.get(id(value), value)
                if type(value) is TracedArray:
                    folds = False
                elif value.size > _MOST_LITERAL_ELEMENTS:
                    folds &= value.size <= MOST_FOLDED_ELEMENTS
                    shared.append(position)
        for position in () if folds else shared:
            inputs[position] = tracing.stand_in(inputs[position])
        try:
            return self._lowered(lowering, inputs)
        except _ops.DeclinedError as cause:
            raise Cut(str(cause)) from None

    def _lowered(self, lowering: _ops.Lowering, inputs: Sequence[Any]) -> list[Any]:
        results = lowering(inputs, self._attributes, opset=self._opset, wanted=self._wanted)
        return [*map(_value, results)]

    def fold(self, inputs: list[Any]) -> Sequence[Any] | None:
        return None if self._lowering is None else self._lowered(self._lowering, inputs)

    def run(self, block: RunBlock, inputs: list[Any]) -> Sequence[Any]:
        return self._evaluator(inputs)

    def check(self, block: RunBlock, inputs: list[Any]) -> Sequence[Any]:
        inputs = [np.asarray(it) if isinstance(it, np.generic) else it for it in inputs]
        try:
            return self._evaluator(inputs)
        except Exception:
            # The evaluator lacks many older forms of ops.
            if (results := self.fold(inputs)) is None:
                raise
            return results


def _value(result: Any) -> Any:
    """A program does not tell scalars from arrays without axes."""
    if type(result) is TracedArray:
        return result if result.window.shape else result.viewed(result.window)
    if isinstance(result, Padded):
        return result if TracedArray in map(type, result) else result.cut()
    return None if result is None else np.asarray(result)
