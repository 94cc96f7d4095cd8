"""Runs single nodes on ONNX's reference evaluator, which is the fallback engine."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from onnx import NodeProto, ValueInfoProto, defs, helper

from anabranch.onnx._attributes import write_attributes
from anabranch.onnx._types import type_of

_RIGHT_SINCE = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), 13),
    "BatchNormalization": 14,
    "GridSample": 20,
    "GroupNormalization": 21,
    "Resize": 11,
    "RoiAlign": 16,
}
"""In older opsets the evaluator gives these ops another meaning than the standard does."""
_RECURRENT = ("RNN", "GRU", "LSTM")
_RECURRENT_OPTIONS = {"activations", "clip", "input_forget"}
_SEQUENCE_LENS = 4
"""It ignores those attributes of recurrent ops, and this input."""


class Evaluator:
    def __init__(
        self,
        schema: defs.OpSchema,
        opset: int,
        attributes: Mapping[str, Any],
        given: Sequence[bool],
        wanted: Sequence[bool],
    ) -> None:
        """`given` and `wanted` tell which inputs and outputs are not omitted."""
        self._schema, self._attributes = schema, attributes
        self._opsets = {"": defs.onnx_opset_version(), schema.domain: opset}
        self._inputs = [f"input {at}" if it else "" for at, it in enumerate(given)]
        self._outputs = [f"output {at}" if it else "" for at, it in enumerate(wanted)]
        self._is_reliable = opset >= _RIGHT_SINCE.get(schema.name, 0) and not (
            schema.name in _RECURRENT
            and (attributes.keys() & _RECURRENT_OPTIONS or any(given[_SEQUENCE_LENS:][:1]))
        )
        self._sessions: dict[tuple[Any, ...], Any] = {}
        """By the inputs' dtypes and shapes, if the op's definition depends on those."""

    @cached_property
    def _node(self) -> NodeProto:
        schema = self._schema
        node = helper.make_node(schema.name, self._inputs, self._outputs, domain=schema.domain)
        node.attribute.extend(write_attributes(self._attributes, schema))
        return node

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        if self._schema.name == "Identity":
            return list(inputs)  # The evaluator's own refuses an empty optional.
        if not self._is_reliable:
            raise NotImplementedError("neither a kernel nor ONNX's evaluator has this form of it")
        feeds = {name: _lent(it) for name, it in zip(self._inputs, inputs, strict=True) if name}
        with np.errstate(all="ignore"):
            results = iter(self._session(feeds).run(None, feeds))
        return [_taken(next(results)) if name else None for name in self._outputs]

    def _session(self, feeds: Mapping[str, Any]) -> Any:
        from onnx.reference import ReferenceEvaluator

        types = [ValueInfoProto(name=name, type=type_of(it)) for name, it in feeds.items()]
        is_typed = self._schema.has_context_dependent_function
        key = tuple([it.SerializeToString() for it in types if is_typed])
        if (session := self._sessions.get(key)) is None:
            outputs = [ValueInfoProto(name=name) for name in self._outputs if name]
            graph = helper.make_graph([self._node], "node", types, outputs)
            session = ReferenceEvaluator(graph, opsets=self._opsets)
            self._sessions = {key: session}
        return session


def _lent(value: Any) -> Any:
    """Some of the evaluator's ops write to their inputs."""
    if isinstance(value, list):
        return list(value)
    return (
        np.array(value, value.dtype.newbyteorder("=")) if isinstance(value, np.ndarray) else value
    )


def _taken(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_taken, value)]
    if not isinstance(value, np.ndarray | np.generic):
        return value
    return np.asarray(value, object if value.dtype.kind in "SU" else None)
