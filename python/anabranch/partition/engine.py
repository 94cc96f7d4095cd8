"""`Engine`, the built-in engines, and the register of the others."""

import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np

from anabranch import ops
from anabranch._native import partition as native
from anabranch.errors import Error, error, located
from anabranch.graph import Graph, Node
from anabranch.ops.declaration import Array, KernelEngine
from anabranch.ops.engines import ENGINES, REGISTERED
from anabranch.ops.registry import STRUCTURAL, is_standard

HOST = "cpu"
"""The device whose memory NumPy's arrays are in."""
MOST_COST = 1e100
"""Sums of costs have to stay finite."""


class Engine:
    """Runs partitions of graphs. A subclass needs a `name` and `compile`."""

    __module__ = "anabranch"

    name: str
    device: str = HOST
    """On any other, values go through `upload` and `download`."""
    transfer_cost: float = 0.0
    """Of copying a byte to or from the device, in the units of `cost`."""
    min_size: int = 1
    """The nodes of a smaller partition go to other engines, if they can."""
    max_size: int | None = None
    connected: bool = False
    """Whether each partition must be connected."""

    def supports(self, node: Node) -> bool:
        """By default, whether the node's op declares a kernel for this engine."""
        return self.kernel(node) is not None

    def cost(self, node: Node) -> float:
        """The time of a supported node, in additions. By default, that of the cpu engine."""
        return native.work(node._store.model, node._id, ops.table())

    def kernel(self, node: Node) -> Callable[..., Any] | None:
        """The kernel that the node's op declares for this engine, with its attributes given."""
        op = ops.find(node.op)
        if op is None or self.name not in op.kernels:
            return None
        given = {name: value for name, value in node.attributes.items() if op.takes(name)}
        return partial(op.kernels[self.name], **given)

    def rewrite(self, graph: Graph) -> None:
        """Edit a partition in place, between its PlaceHolder and End nodes."""

    def compile(self, graph: Graph) -> Callable[..., Sequence[Any]]:
        """A function from the graph's inputs, in order, to a list of its outputs."""
        raise NotImplementedError(f"{type(self).__name__} does not define compile")

    def upload(self, array: Array) -> Any:
        """A copy on the device."""
        return array.copy()

    def download(self, value: Any) -> Array:
        return np.asarray(value)

    def __repr__(self) -> str:
        return f"<engine {getattr(self, 'name', None)!r}>"


class BuiltIn(Engine):
    """Its nodes become instructions of the plan itself."""

    def __init__(self, declared: KernelEngine) -> None:
        self.name, self._declared = declared.name, declared

    def supports(self, node: Node) -> bool:
        op = ops.find(name := node.op)
        if op is None:
            structural = ("If", "While", "NoOp") if self._declared.hosted else STRUCTURAL
            return name in structural or is_standard(name)
        return self._declared.hosted or self.name in op.kernels

    def cost(self, node: Node) -> float:
        return self._declared.cost * super().cost(node)


BUILT_IN = {declared.name: BuiltIn(declared) for declared in ENGINES if not declared.is_gpu}
CPU, REFERENCE = BUILT_IN["cpu"], BUILT_IN["reference"]

Registered = TypeVar("Registered", bound=Engine | type[Engine])


def register_engine(engine: Registered) -> Registered:
    """Make an engine known by its name, in place of an earlier one. It can decorate a class.

    Unless `compile` is asked for it, it gets only the nodes that are pinned to it and the ops that
    are not declared. Programs that are compiled already stay as they are.
    """
    is_class = isinstance(engine, type) and issubclass(engine, Engine)
    given: Any = engine
    instance = _checked(given() if is_class else given)
    REGISTERED[instance.name] = instance
    return engine


register_engine.__module__ = "anabranch"


def resolve(engines: Iterable[Engine | str]) -> list[Engine]:
    """The engines that were asked for, and then the built-in ones."""
    if isinstance(engines, str) or not isinstance(engines, Iterable):
        raise error(TypeError, f"engines must be a list, not {type(engines).__name__}")
    known: dict[str, Engine] = {**BUILT_IN, **REGISTERED}
    found: dict[str, Engine] = {}
    for entry in (*engines, *BUILT_IN):
        if isinstance(entry, str) and entry not in known:
            raise error(ValueError, f"there is no engine {entry!r}, only {list(known)}")
        engine = known[entry] if isinstance(entry, str) else entry
        if not isinstance(engine, BuiltIn):
            _checked(engine)
        if found.setdefault(engine.name, engine) is not engine:
            raise error(ValueError, f"two engines are called {engine.name!r}")
    return list(found.values())


def is_cost(value: object) -> bool:
    return isinstance(value, float | int | numbers.Real) and 0 <= value <= MOST_COST  # type: ignore[operator]


@contextmanager
def blamed_on(location: str) -> Iterator[None]:
    """Makes whatever an engine raises say where."""
    try:
        yield
    except Exception as cause:
        raise blame(cause, location) from cause


def blame(cause: Exception, location: str) -> Exception:
    if not isinstance(cause, Error):
        return located(cause, location)
    blamed = type(cause).__new__(type(cause), f"{location}: {cause}")
    blamed.args = (f"{location}: {cause}",)
    vars(blamed).update(vars(cause))
    return blamed


def _checked(engine: object) -> Engine:
    if not isinstance(engine, Engine):
        found = (
            f"the class {engine.__name__}" if isinstance(engine, type) else type(engine).__name__
        )
        raise error(TypeError, f"expected an instance of Engine, not {found}")
    name = getattr(engine, "name", None)
    if not isinstance(name, str) or not name:
        raise error(TypeError, f"{type(engine).__name__} needs a name, which is a string")
    if any(name == declared.name for declared in ENGINES):
        raise error(ValueError, f"{name!r} is a built-in engine, which cannot be replaced")
    most = math.inf if engine.max_size is None else engine.max_size
    for option, holds, expected in (
        ("device", isinstance(engine.device, str), "a string"),
        ("transfer_cost", is_cost(engine.transfer_cost), "a finite number, at least 0"),
        ("max_size", engine.max_size is None or _is_size(most), "None or a count, at least 1"),
        ("min_size", _is_size(engine.min_size), "a count, at least 1"),
        ("connected", isinstance(engine.connected, bool), "True or False"),
    ):
        if not holds:
            raise error(ValueError, f"{option} must be {expected}", f"engine '{name}'")
    if engine.min_size > most:
        raise error(ValueError, "min_size must not exceed max_size", f"engine '{name}'")
    return engine


def _is_size(value: object) -> bool:
    return isinstance(value, numbers.Integral) and 1 <= int(value) < 2**63
