"""The collectives as ops: for plain Python, `jit`, graphs and recorders alike."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from anabranch.mpi import _recording
from anabranch.mpi._transfers import RANK, SIZE, run
from anabranch.ops.declaration import Declaration, Function
from anabranch.ops.parameters import Parameters
from anabranch.ops.rules import ArrayType, TypeRule
from anabranch.ops.user import SELF_RECORDING, RegisteredOp
from anabranch.trace.declared import call
from anabranch.trace.registry import records_calls_of

if TYPE_CHECKING:
    from anabranch.trace.sandbox import Sandbox


class Collective(RegisteredOp):
    def __init__(self, reference: Function) -> None:
        parameters = Parameters.of(reference)
        self._kind = reference.__name__

        def infer(x: ArrayType) -> tuple[tuple[Any, ...], np.dtype[Any]]:
            return (SIZE, *x.shape) if self._kind == "all_gather" else x.shape, x.dtype

        declaration = Declaration(
            f"mpi.{self._kind}",
            "opaque",
            reference,
            TypeRule(infer, parameters, 1),
            required=parameters.required(),
            defaults=parameters.defaults(),
            layout="stop" if self._kind == "all_gather" else "spread",
            pure=False,
        )
        super().__init__(declaration, parameters, None)
        self.__module__ = "anabranch.mpi"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        cupy = sys.modules.get("cupy")
        if cupy is not None and args and isinstance(args[0], cupy.ndarray):
            inputs, attributes = self._bind(args, kwargs)
            return self._apply(inputs, attributes)[0]
        return super().__call__(*args, **kwargs)

    def _trace(self, inputs: list[Any], attributes: dict[str, Any]) -> Any:
        return _recording.trace(self._kind, inputs[0], self._declaration.defaults | attributes)

    def _add_to(self, recorder: Any, attributes: dict[str, Any], **entry: Any) -> int:
        _, given = self._bind([None], attributes)
        return _recording.add(recorder, self._kind, self._declaration.defaults | given, **entry)


records_calls_of(Collective)(call)
SELF_RECORDING.add(Collective)


@Collective
def all_reduce(x: Any, *, op: str = "sum") -> Any:
    """The "sum", "max" or "min" of every rank's `x`, element by element, in the dtype of `x`."""
    return run("all_reduce", x, op=op)


@Collective
def broadcast(x: Any, *, root: int = 0) -> Any:
    """The `x` of the root. On the other ranks `x` only gives the shape and dtype."""
    return run("broadcast", x, root=root)


@Collective
def all_gather(x: Any) -> Any:
    """Every rank's `x`, stacked along a new first axis."""
    return run("all_gather", x)


@Collective
def exchange(x: Any, *, to: int | None, source: int | None) -> Any:
    """Send `x` to one rank, and return the `x` that another sends here.

    Every rank takes part. With `to=None` it sends nothing, and with `source=None` it gets zeros.
    """
    return run("exchange", x, to=to, source=source)


class _Question:
    """A function whose answer never changes, so that `jit` may ask it while tracing."""

    def __init__(self, name: str, answer: int, meaning: str) -> None:
        self.__name__, self._answer, self.__doc__ = name, answer, meaning
        self.__module__ = "anabranch.mpi"

    def __call__(self) -> int:
        return self._answer

    def __reduce__(self) -> str:
        return self.__name__


@records_calls_of(_Question)
def _ask(sandbox: "Sandbox", question: _Question) -> int:
    return question()


rank: Callable[[], int] = _Question("rank", RANK, "This process's number, from 0.")
size: Callable[[], int] = _Question("size", SIZE, "How many processes the job has.")
