"""Runs single nodes on ONNX's reference evaluator, which is the fallback engine."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, defs, helper

from anabranch.concurrency import cached_property
from anabranch.onnx._attributes import write_attributes
from anabranch.onnx._corrections import CORRECTIONS
from anabranch.onnx._ops import DeclinedError, Lowering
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
_SINGLE_CONSTANTS = ("Gelu", "HardSwish")
"""It rounds the constants of their formulas to float32."""
_RECURRENT = ("RNN", "GRU", "LSTM")
_RECURRENT_OPTIONS = {"activations", "clip", "input_forget"}
_SEQUENCE_LENS = 4
"""It ignores those attributes of recurrent ops, and this input."""
_SCALES = 2
"""An input of Resize."""
_BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)


class Evaluator:
    def __init__(
        self,
        schema: defs.OpSchema,
        opset: int,
        attributes: Mapping[str, Any],
        given: Sequence[bool],
        wanted: Sequence[bool],
        lowering: Lowering | None,
    ) -> None:
        """`given` and `wanted` tell which inputs and outputs are not omitted.

        The lowering stands in, in NumPy, for a form of the op that the evaluator gets wrong.
        """
        self._schema, self._attributes, self._lowering = schema, attributes, lowering
        self._opsets = {"": defs.onnx_opset_version(), schema.domain: opset}
        self._inputs = [f"input {at}" if it else "" for at, it in enumerate(given)]
        self._outputs = [f"output {at}" if it else "" for at, it in enumerate(wanted)]
        self._is_reliable = _is_reliable(schema.name, opset, attributes, given)
        self._sessions: dict[tuple[Any, ...], Any] = {}
        """By the inputs' dtypes and shapes, if the op's definition depends on those."""

    @cached_property
    def _node(self) -> NodeProto:
        schema = self._schema
        node = helper.make_node(schema.name, self._inputs, self._outputs, domain=schema.domain)
        node.attribute.extend(write_attributes(self._attributes, schema))
        return node

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        with np.errstate(all="ignore"):
            if correction := CORRECTIONS.get((self._schema.domain, self._schema.name)):
                return [correction(*inputs, **self._attributes)]
            dtypes = self._output_dtypes(inputs)
            if any(it is not None and it == _BFLOAT16 for it in dtypes):
                # The evaluator would round each partial sum, and so count no further than 256.
                inputs = [*map(_widened, inputs)]
            results = zip(self._evaluated(inputs), dtypes, strict=True)
            return [it if dtype is None else it.astype(dtype, copy=False) for it, dtype in results]

    def _output_dtypes(self, inputs: Sequence[Any]) -> list[Any]:
        """For each output, the dtype of an input whose type it shares, or None."""
        schema, arrays = self._schema, enumerate(inputs)
        dtypes = {
            _type_at(schema.inputs, at): it.dtype.newbyteorder("=")
            for at, it in arrays
            if isinstance(it, np.ndarray) and it.dtype.kind not in "OSU"
        }
        outputs = enumerate(self._outputs)
        return [dtypes.get(_type_at(schema.outputs, at)) if name else None for at, name in outputs]

    def _evaluated(self, inputs: Sequence[Any]) -> list[Any]:
        is_coarse = self._schema.name in _SINGLE_CONSTANTS and inputs[0].dtype == np.float64
        if is_coarse or not self._is_reliable:
            return self._lowered(inputs)
        feeds = {name: _lent(it) for name, it in zip(self._inputs, inputs, strict=True) if name}
        results = iter(self._session(feeds).run(None, feeds))
        return [_taken(next(results)) if name else None for name in self._outputs]

    def _lowered(self, inputs: Sequence[Any]) -> list[Any]:
        opset, wanted = self._opsets[self._schema.domain], [*map(bool, self._outputs)]
        if self._lowering is not None:
            with suppress(DeclinedError):
                return [
                    *map(
                        _taken, self._lowering(inputs, self._attributes, opset=opset, wanted=wanted)
                    )
                ]
        raise NotImplementedError("neither a kernel nor ONNX's evaluator has this form of it")

    def _session(self, feeds: Mapping[str, Any]) -> Any:
        from onnx.reference import ReferenceEvaluator

        types = [ValueInfoProto(name=name, type=type_of(it)) for name, it in feeds.items()]
        is_typed = self._schema.has_context_dependent_function
        key = tuple([it.SerializeToString() for it in types if is_typed])
        if (session := self._sessions.get(key)) is None:
            outputs = [ValueInfoProto(name=name) for name in self._outputs if name]
            graph = helper.make_graph([self._node], "node", types, outputs)
            try:
                session = ReferenceEvaluator(graph, opsets=self._opsets)
            except NotImplementedError as cause:  # Its message lists every op that there is.
                raise NotImplementedError("neither a kernel nor ONNX's evaluator has it") from cause
            self._sessions = {key: session}
        return session


def _is_reliable(op: str, opset: int, attributes: Mapping[str, Any], given: Sequence[bool]) -> bool:
    if op in _RECURRENT:
        return not (attributes.keys() & _RECURRENT_OPTIONS or any(given[_SEQUENCE_LENS:][:1]))
    if op == "ConvTranspose":
        # Every group gets the first one's bias.
        return bool(attributes.get("group", 1) == 1)
    if op == "AveragePool":
        # It counts what `ceil_mode` adds as padding.
        return not (attributes.get("ceil_mode") and attributes.get("count_include_pad"))
    if op == "Resize" and any(given[_SCALES:][:1]):
        # For it, twenty times 0.7 is 13, unlike for ONNX's inference.
        return False
    if op == "SVMClassifier":
        # It couples the probabilities of three or more classes wrongly.
        return len(attributes.get("prob_a", ())) < 2
    return opset >= _RIGHT_SINCE.get(op, 0)


def _widened(value: Any) -> Any:
    is_narrow = isinstance(value, np.ndarray) and value.dtype == _BFLOAT16
    return value.astype(np.float32) if is_narrow else value


def _type_at(formals: Sequence[defs.OpSchema.FormalParameter], position: int) -> str:
    """The last one may be variadic."""
    return str(formals[min(position, len(formals) - 1)].type_str)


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
