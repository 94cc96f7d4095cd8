"""The table of mappings, and their use on fx nodes."""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any, TypeVar

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate

from anabranch.graph import Graph
from anabranch.scoping import only_scopes
from anabranch.torch._aten import bfloat16
from anabranch.torch._aten.values import DTYPES, Result, UnmappedError, Value, dtype_of, require
from anabranch.torch._dependencies import is_item

Mapping = Callable[..., Value | Sequence[Value]]
"""Called with a `Result`, then with the op's own arguments."""
_Function = TypeVar("_Function", bound=Mapping)

MAPPINGS: dict[Any, Mapping] = {}
_VIEWS: set[Any] = set()
_MOST_AXES = 16
_NO_MODULES = ("L", "G", "self", "getattr", "_modules")
"""Dynamo names a module by an expression, such as `L['self']._modules['layers'][0]`."""


def overloads(names: str) -> list[Any]:
    """The ops of names such as "exp add.Tensor prims::var" that this release of torch has."""
    found = []
    for entry in names.split():
        space, _, rest = entry.rpartition("::")
        name, _, overload = rest.partition(".")
        packet = getattr(getattr(torch.ops, space or "aten"), name, None)
        found.append(getattr(packet, overload or "default", None))
    return [it for it in found if it is not None]


def maps(names: str, *, view: bool = False) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        MAPPINGS.update(dict.fromkeys(overloads(names), function))
        _VIEWS.update(overloads(names) if view else ())
        return function

    return register


def is_view(node: Node) -> bool:
    """Of a node that is mapped."""
    return (node.args[0] if node.target is operator.getitem else node).target in _VIEWS


def refusal(node: Node, device: Any) -> str | None:
    """Why a call has to run in torch, which is found by translating it alone."""
    try:
        Translation("trial", device).add(node)
    except UnmappedError as reason:
        return str(reason)
    return None


def compiled_for(values: Iterable[Any]) -> Any:
    """The one device on which a graph with these values is compiled. Others are left to torch."""
    tensors = (it for it in values if isinstance(it, torch.Tensor))
    cuda = next((it.device for it in tensors if it.device.type == "cuda"), None)
    return cuda if cuda is not None and _has_cuda_extra() else torch.device("cpu")


@cache
def _has_cuda_extra() -> bool:
    return all(find_spec(name) for name in ("cupy", "cuda", "cuda.bindings"))


def check_tensor(tensor: Any, device: Any) -> None:
    require(isinstance(tensor, torch.Tensor), "a value is not a tensor")
    require(tensor.device == device, f"a tensor is on the device {tensor.device}")
    require(tensor.layout == torch.strided, f"a tensor has the layout {tensor.layout}")
    is_narrow = tensor.dtype == torch.bfloat16 and bfloat16.is_available(device)
    require(tensor.dtype in DTYPES or is_narrow, f"a tensor has the dtype {tensor.dtype}")
    require(tensor.ndim <= _MOST_AXES, "a tensor has too many axes")


def memory_order(tensor: Any) -> list[int]:
    """The axes, from the outermost in memory."""
    return sorted(range(tensor.ndim), key=lambda axis: -tensor.stride(axis))


class Translation:
    """An `ab.Graph` of some fx nodes. What they use of the others becomes its inputs."""

    def __init__(self, name: str, device: Any) -> None:
        self.graph, self._device = Graph(name), device
        self.values: dict[Node, Any] = {}

    def add(self, node: Node) -> None:
        if node.target is operator.getitem:
            if node.users:
                self.values[node] = self.values[node.args[0]][node.args[1]]
            return
        require(node.target in MAPPINGS, "it has no mapping")
        example = node.meta.get("val")
        if isinstance(example, tuple | list):
            require(all(map(is_item, node.users)), "its results are used as a list")
            used = [it.args[1] for it in node.users if it.users]
            examples = {at: example[at] for at in (0, *used)}
        else:
            examples = {0: example}
        types = {at: self._type(it) for at, it in examples.items()}
        args, kwargs = map_aggregate((node.args, node.kwargs), self._operand)
        require(not kwargs.get("pin_memory"), "it pins memory")
        with only_scopes(*_modules(node)):
            if is_view(node):
                found = MAPPINGS[node.target](types[0], *args, **kwargs)
            else:
                found = bfloat16.apply(node.target, MAPPINGS[node.target], types, args, kwargs)
        values = [found] if isinstance(found, Value) else found
        for at, expected in types.items():
            is_right = 0 <= at < len(values) and expected.describes(values[at])
            require(is_right, "torch gives its result another type")
        require(is_view(node) or all(map(_is_dense, examples.values())), "its result has gaps")
        self.values[node] = found

    def _type(self, example: Any) -> Result:
        check_tensor(example, self._device)
        shape = tuple(example.shape)
        require(all(type(it) is int for it in (*shape, *example.stride())), "a size is not known")
        require(0 not in shape, "a tensor is empty")
        return Result(self.graph, shape, dtype_of(example))

    def _operand(self, argument: Any) -> Any:
        require(not isinstance(argument, complex), "an operand is complex")
        if not isinstance(argument, Node):
            return argument
        if argument not in self.values:
            expected = self._type(argument.meta.get("val"))
            port = self.graph.input(f"fx.{argument.name}", expected.shape, expected.dtype)
            self.values[argument] = Value(self.graph, port)
        return self.values[argument]


def _modules(node: Node) -> list[str]:
    """The names of the modules around a node, outermost first, each relative to the one before."""
    names, outer = [], ""
    for source, _ in node.meta.get("nn_module_stack", {}).values():
        path = ".".join(it for it in re.findall(r"\w+", source) if it not in _NO_MODULES)
        names.append(path.removeprefix(f"{outer}.") if outer else path)
        outer = path
    return [it for it in names if it]


def _is_dense(tensor: Any) -> bool:
    extent = 1
    for axis in reversed(memory_order(tensor)):
        if tensor.shape[axis] > 1 and tensor.stride(axis) != extent:
            return False
        extent *= tensor.shape[axis]
    return bool(tensor.storage_offset() == 0)
