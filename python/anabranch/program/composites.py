"""The ops that the built-in scope passes make. Each is NumPy code, which the tracer records.

Most take `steps`: what is then done to their result, element by element, with their further inputs.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from anabranch import ops
from anabranch.graph import Graph
from anabranch.ops import layers
from anabranch.program.operators import MOST_FOLDED_ELEMENTS, Operator, RunBlock
from anabranch.trace.arrays.special import gelu, special
from anabranch.trace.values import TracedArray

_Axes = tuple[int, ...] | None
_Steps = Sequence[str]

_STEPS: dict[str, tuple[int, Callable[..., Any]]] = {
    "add": (1, np.add),
    "multiply": (1, np.multiply),
    "maximum": (1, np.maximum),
    "keep": (2, lambda x, mask, fill: np.where(mask, x, fill)),
    "hide": (2, lambda x, mask, fill: np.where(mask, fill, x)),
    "relu": (0, lambda x: np.maximum(x, 0)),
    "tanh": (0, np.tanh),
    "sigmoid": (0, partial(special, "expit")),
    "silu": (0, lambda x: x * special("expit", x)),
    "gelu": (0, gelu),
    "tanh_gelu": (0, partial(gelu, approximate="tanh")),
}
"""How many further inputs each takes, and its function."""


def _then(x: Any, steps: _Steps, operands: Sequence[Any]) -> Any:
    for count, function in map(_STEPS.__getitem__, steps):
        x, operands = function(x, *operands[:count]), operands[count:]
    return x


def _require_declared(holds: bool) -> None:
    if not holds:
        advice = "correct the declaration, or compile with scope_passes=False"
        raise ValueError(f"it was fused for the declared number of axes, which is wrong: {advice}")


def _layer_norm(
    x: Any, *operands: Any, axes: _Axes, epsilon: float, steps: _Steps, rank: int | None = None
) -> Any:
    _require_declared(rank in (None, x.ndim))
    return _then(layers.layer_norm(x, axes, epsilon)[0] if x.size else x, steps, operands)


def _rms_norm(x: Any, *operands: Any, axes: _Axes, epsilon: float, steps: _Steps) -> Any:
    return _then(layers.rms_norm(x, axes, epsilon) if x.size else x, steps, operands)


def _along(
    function: Callable[[Any, _Axes], Any], x: Any, *, axes: _Axes, rank: int | None = None
) -> Any:
    _require_declared(rank in (None, x.ndim))
    if x.dtype == np.float16:
        return _along(function, x.astype(np.float32), axes=axes).astype(x.dtype)
    return function(x, axes) if x.size else x.copy()


def _attention(
    query: Any,
    key: Any,
    value: Any,
    *operands: Any,
    scale: float,
    steps: _Steps,
    zeroes_nan: bool,
    rank: int | None = None,
) -> Any:
    """The result is divided by the totals, which saves a pass over the weights."""
    _require_declared(min(query.ndim, key.ndim, value.ndim) >= 2)
    scores = query @ key
    scores = _then(scores if scale == 1 else scores * scale, steps, operands)
    _require_declared(rank in (None, scores.ndim))
    if not scores.size:
        return scores @ value
    largest = scores.max(-1, keepdims=True)
    powers = np.exp(scores - largest)
    if zeroes_nan:
        powers = np.where(np.isfinite(largest), powers, 0)
    # Unless it is zeroed or NaN, a total is at least the 1 of the largest score.
    totals = powers.sum(-1, keepdims=True)
    return (powers @ value) / (np.maximum(totals, 1) if zeroes_nan else totals)


_LAYERS: dict[str, Callable[..., Any]] = {
    "anabranch.layer_norm": _layer_norm,
    "anabranch.rms_norm": _rms_norm,
    "anabranch.gelu": gelu,
    "anabranch.softmax": partial(_along, layers.softmax),
    "anabranch.log_softmax": partial(_along, layers.log_softmax),
    "anabranch.attention": _attention,
}
_NOTES = ("scope", "stream", "engine", "together")
_PRODUCT = "anabranch.product"
COMPOSITES = frozenset([*_LAYERS, _PRODUCT])


def _layer(function: Callable[..., Any], *inputs: Any, least_rank: int = 0, **options: Any) -> Any:
    """The constants of its formula have up to `least_rank` axes, which must not be new."""
    _require_declared((result := function(*inputs, **options)).ndim >= least_rank)
    return result


class _Formula(Operator):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def record(self, tracing: Any, inputs: list[Any]) -> Sequence[Any]:
        if all(type(it) is np.ndarray and it.size <= MOST_FOLDED_ELEMENTS for it in inputs):
            return self.fold(inputs)
        first, *others = map(tracing.stand_in, inputs)
        result = self._function(first, *others)
        # A graph does not tell scalars from arrays without axes.
        return [result.viewed(result.window) if type(result) is TracedArray else np.asarray(result)]

    def run(self, block: RunBlock, inputs: list[Any]) -> Sequence[Any]:
        return self.fold(inputs)

    def fold(self, inputs: list[Any]) -> Sequence[Any]:
        with np.errstate(all="ignore"):
            return [np.asarray(self._function(*inputs))]


class _Product(Operator):
    """The product is computed as its own node would have been."""

    def __init__(self, op: str, product: Operator, factors: int, steps: _Steps) -> None:
        self._op, self._product, self._factors = op, product, factors
        self._rest = _Formula(lambda x, *operands: _then(x, steps, operands))

    def record(self, tracing: Any, inputs: list[Any]) -> Sequence[Any]:
        origin = tracing.record.origin
        tracing.record.origin = origin._replace(name=self._op)
        product = self._product.record(tracing, inputs[: self._factors])
        tracing.record.origin = origin
        return self._rest.record(tracing, [*product, *inputs[self._factors :]])

    def run(self, block: RunBlock, inputs: list[Any]) -> Sequence[Any]:
        product = self._product.check(block, inputs[: self._factors])
        return self._rest.fold([*product, *inputs[self._factors :]])

    def fold(self, inputs: list[Any]) -> Sequence[Any] | None:
        product = self._product.fold(inputs[: self._factors])
        return product and self._rest.fold([*product, *inputs[self._factors :]])


def composite(op: str, given: Mapping[str, Any], standard: Callable[..., Any]) -> Operator:
    """`standard(node, attributes)` gives the meaning of one of ONNX's nodes."""
    if op != _PRODUCT:
        options = {it: given[it] for it in given if it not in _NOTES}
        return _Formula(partial(_layer, _LAYERS[op], **options))
    name, factors = given["product"], given["factors"]
    if (declared := ops.find(name)) is None:
        graph = Graph()
        node = graph.add(name, [graph.input()] * factors, name=name, outputs=1)
        product = standard(node, given)
    else:
        options = declared.defaults | {it: given[it] for it in given if declared.takes(it)}
        product = _Formula(partial(declared.kernels["cpu"], **options))
    return _Product(name, product, factors, given["steps"])
