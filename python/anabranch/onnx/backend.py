"""ONNX's standard backend API, as `onnx.backend.test` and other tools expect it of a module."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, defs, helper
from onnx.backend import base

from anabranch.compiling import compile
from anabranch.errors import Error, error
from anabranch.onnx._attributes import OUTPUT_NAMES, find_schema
from anabranch.onnx._load import load
from anabranch.onnx._types import type_of
from anabranch.program import has_unknown_ops
from anabranch.program.steps import DEFAULT
from anabranch.report import Report

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]
_NOT_OPTIONS = ("rtol", "atol", "opset_version")
"""Keywords of the standard API and its test runner."""


class BackendRep(base.BackendRep):  # type: ignore[misc]
    """A compiled model. Its inputs go by name, or in order without those that have defaults."""

    def __init__(self, model: ModelProto, **options: Any) -> None:
        graph = load(model)
        self._program = compile(graph, **options)
        self._inputs = [it.name for it in graph.inputs if DEFAULT not in it.attributes]
        self._outputs = base.namedtupledict("Outputs", graph.attributes[OUTPUT_NAMES])

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """The outputs, which can be looked up by position or by name."""
        return self._outputs(*self._program.run(self._feeds(inputs)))

    def explain(self, inputs: Any) -> Report:
        return self._program.explain(self._feeds(inputs))

    def _feeds(self, inputs: Any) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            return inputs
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(values) != len(self._inputs):
            message = f"the model takes the inputs {self._inputs}, but is given {len(values)}"
            raise error(ValueError, message)
        return dict(zip(self._inputs, values, strict=True))


class Backend(base.Backend):  # type: ignore[misc]
    """Further keywords are the options of `anabranch.compile`."""

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            return not has_unknown_ops(cls.prepare(model, device, **kwargs)._program)
        except Error:
            return False

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        options = {name: it for name, it in kwargs.items() if name not in _NOT_OPTIONS}
        return BackendRep(model, device=device.lower().removesuffix(":0"), **options)

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> Any:
        names = [it for it in node.input if it]
        if not isinstance(inputs, Mapping) and len(inputs) != len(names):
            raise error(ValueError, f"the node takes {names}, but is given {len(inputs)} inputs")
        feeds = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        graph = helper.make_graph(
            [node],
            node.op_type,
            [ValueInfoProto(name=name, type=type_of(value)) for name, value in feeds.items()],
            [ValueInfoProto(name=name) for name in node.output if name],
        )
        schema = find_schema(node.domain, node.op_type, None)
        opsets = {node.domain: schema.since_version if schema else 1}
        opsets[""] = kwargs.get("opset_version", defs.onnx_opset_version())
        imports = [helper.make_opsetid(*it) for it in opsets.items()]
        return cls.run_model(
            helper.make_model(graph, opset_imports=imports), feeds, device, **kwargs
        )

    @classmethod
    def supports_device(cls, device: str) -> bool:
        probe = helper.make_model(helper.make_graph([], "probe", [], []))
        return cls.is_compatible(probe, device)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
