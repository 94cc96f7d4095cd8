"""The built-in passes for layer norm, RMS norm, GELU, softmax and attention.

`program/composites.py` has the ops that they make.
"""

import math
from typing import Any

import numpy as np

from anabranch.graph import Node, Port
from anabranch.scopes._proposals import RefusedError
from anabranch.scopes._wiring import (
    WIDE_FLOATS,
    Composite,
    Found,
    Term,
    WiredPass,
    number,
    op,
    operand,
    over,
)

Axes = tuple[int, ...] | None

_ONE_AXIS_SINCE = 13
"""Before this opset, Softmax takes all the axes from its `axis` on."""
_MOST_SCALE = 2.0**16
"""A larger or smaller factor could be what keeps a product from overflow or underflow."""
_X = operand("x")


def _reduction(names: str, x: Term) -> Term:
    return op(names, x, is_open=True)


def _reduced_axes(node: Node) -> Axes:
    """None stands for all."""
    attributes, is_onnx = node.attributes, node.op.startswith("onnx::")
    if not attributes.get("keepdims", is_onnx):
        raise RefusedError(f"node '{node.name}' does not keep the axes that it reduces")
    axes: Any = attributes.get("axes" if is_onnx else "axis")
    for port in filter(None, node.inputs[1:]):
        axes = port.node.value
        if port.node.op != "Const" or axes.dtype.kind != "i" or "axes" in attributes:
            raise RefusedError(f"the axes of node '{node.name}' are not constant")
    axes = None if axes is None else tuple(sorted({*np.ravel(axes).tolist()}))
    if not axes and (attributes.get("noop_with_empty_axes") if is_onnx else axes is not None):
        raise RefusedError(f"node '{node.name}' reduces no axes")
    return axes or None


def _are_same(found: Found, first: Axes, second: Axes, port: Port) -> bool:
    """Whether they are known to be the same axes of this value."""
    if first == second or (shape := port.shape) is None:
        return first == second
    found.rank = rank = len(shape)
    sides = [
        sorted(it - rank * (it >= 0) for it in axes or range(rank)) for axes in (first, second)
    ]
    return sides[0] == sides[1]


def _common_axes(found: Found, *names: str) -> Axes:
    first, *others = (found[it].node for it in names if it in found)
    axes, x = _reduced_axes(first), found["x"]
    for node in others:
        if not _are_same(found, _reduced_axes(node), axes, x):
            raise RefusedError(f"nodes '{first.name}' and '{node.name}' reduce different axes")
    return axes


def _square(x: Term) -> Term:
    return op("square", x) | x**2 | x * x


def _mean(x: Term) -> Term:
    return _reduction("mean onnx::ReduceMean", x)


def _normalised(x: Term, spread: Term) -> Term:
    """With an optional scale and an optional bias."""
    padded = spread.named("spread") + number().named("epsilon")
    normal = over(x, op("sqrt onnx::Sqrt", padded) | padded**0.5) | x * padded**-0.5
    scaled = normal * operand("scale") | normal
    return scaled + operand("bias") | scaled


def _norm(name: str, found: Found, axes: Axes) -> Composite:
    steps, operands = found.present(scale="multiply", bias="add")
    widened = [found[it] for it in ("wide", "mean") if "wide" in found]
    found.require_dtype([found["x"], *operands, *(it for it in found.nodes if it not in widened)])
    if any(it.dtype != np.float64 for it in widened):
        raise RefusedError("it takes its mean in another dtype than float64")
    attributes = {"axes": axes, "epsilon": found.number("epsilon"), "steps": steps}
    return Composite(name, [found["x"], *operands], attributes)


def _layer_norm(found: Found) -> Composite:
    return _norm("anabranch.layer_norm", found, _common_axes(found, "mean", "spread"))


def _rms_norm(found: Found) -> Composite:
    return _norm("anabranch.rms_norm", found, _common_axes(found, "spread"))


_WIDE_MEAN = op("cast", _mean(op("cast", _X).named("wide")).named("mean"))
# Each use of the deviations may compute them again, but from one mean.
_CENTRED = _X - (_WIDE_MEAN | _mean(_X).named("mean")).named("centre")
LAYER_NORM = WiredPass(_normalised(_CENTRED, _mean(_square(_CENTRED)) | op("var", _X)), _layer_norm)
RMS_NORM = WiredPass(_normalised(_X, _mean(_square(_X))), _rms_norm)


def _gelu_structure() -> Term:
    x, one, cubic, slope = _X, number(1), number(0.044715), number(math.sqrt(2 / math.pi))
    term = cubic * (x**3 | _square(x) * x) | cubic * x * x * x
    bend = one + (cubic * _square(x) | cubic * x * x)
    tanh = op("tanh onnx::Tanh", slope * (x + term) | slope * x * bend).named("tanh")
    erf = op("erf onnx::Erf", x / number(math.sqrt(2)) | x * number(math.sqrt(0.5)))
    gate = (erf | tanh) + one

    def half(value: Term) -> Term:
        return value * number(0.5) | value / number(2)

    return half(x) * gate | half(x * gate) | x * half(gate)


def _gelu(found: Found) -> Composite:
    found.require_dtype([found["x"], *found.nodes])
    form = "tanh" if "tanh" in found else "none"
    return Composite("anabranch.gelu", [found["x"]], {"approximate": form})


GELU = WiredPass(_gelu_structure(), _gelu)


def _softmax_structure() -> Term:
    """Without the shift the powers can overflow, so that is another function."""
    shifted = _X - _reduction("max onnx::ReduceMax", _X).named("largest")
    powers = op("exp onnx::Exp", shifted)
    total = _reduction("sum onnx::ReduceSum", powers).named("total")
    return over(powers, total) | shifted - op("log onnx::Log", total).named("logarithm")


def _softmax(found: Found) -> Composite:
    found.require_dtype([found["x"], *found.nodes], (np.dtype(np.float16), *WIDE_FLOATS))
    name = "anabranch.log_softmax" if "logarithm" in found else "anabranch.softmax"
    return Composite(name, [found["x"]], {"axes": _common_axes(found, "largest", "total")})


SOFTMAX = WiredPass(_softmax_structure(), _softmax)


def _attention_structure() -> Term:
    def scaled(value: Term, name: str) -> Term:
        factor, divisor = number().named(f"{name} factor"), number().named(f"{name} divisor")
        return value * factor | value / divisor | value

    def masked(scores: Term, name: str) -> Term:
        keep, hide, fill = (operand(f"{it}_{name}") for it in ("keep", "hide", "fill"))
        choice = op("where onnx::Where", keep, scores, fill)
        choice |= op("where onnx::Where", hide, fill, scores)
        return scores + operand(f"add_{name}") | choice | scores

    product = scaled(operand("query"), "query") @ scaled(operand("key"), "key")
    scores = masked(masked(scaled(product.named("product"), "score"), "first"), "second")
    weights = op("anabranch.softmax onnx::Softmax", scores).named("weights")
    is_nan = op("isnan onnx::IsNaN", weights).named("is_nan")
    return (op("where onnx::Where", is_nan, number(0), weights) | weights) @ operand("value")


def _attention_scale(found: Found) -> float:
    scale = 1.0
    for name in (it for it in found if it.endswith((" factor", " divisor"))):
        if not 1 / _MOST_SCALE <= abs(value := found.number(name)) <= _MOST_SCALE:
            raise RefusedError(f"its factor {value} is too far from 1 to be moved")
        scale = scale * value if name.endswith("factor") else scale / value
    return scale


def _softmax_axes(node: Node) -> Axes:
    attributes: Any = node.attributes
    if node.op != "onnx::Softmax":
        return attributes.get("axes")  # type: ignore[no-any-return]
    is_old = attributes.get("opset", _ONE_AXIS_SINCE) < _ONE_AXIS_SINCE
    return (attributes.get("axis", 1 if is_old else -1),)


def _attention(found: Found) -> Composite:
    matrices, weights = [found[it] for it in ("query", "key", "value")], found["weights"]
    if any(len(it.shape or ()) < 2 for it in matrices):
        raise RefusedError("its query, key and value are not known to be matrices")
    if not _are_same(found, _softmax_axes(weights.node), (-1,), weights):
        raise RefusedError(f"node '{weights.node.name}' is not along the last axis alone")
    steps, operands, conditions = list[str](), list[Port](), list[Port]()
    for name in ("first", "second"):
        kinds, ports = found.present(**{f"{it}_{name}": it for it in ("add", "keep", "hide")})
        fills = [found[it] for it in found if it == f"fill_{name}"]
        steps += kinds
        operands += *ports, *fills
        conditions += ports * len(fills)
    if any(it.dtype != np.bool for it in conditions):
        raise RefusedError("its mask is not known to be boolean")
    values = (it for it in (*matrices, *operands, *found.nodes) if it not in conditions)
    found.require_dtype(it for it in values if it != found.get("is_nan"))
    attributes = {"scale": _attention_scale(found), "steps": steps, "zeroes_nan": "is_nan" in found}
    return Composite("anabranch.attention", [*matrices, *operands], attributes)


ATTENTION = WiredPass(_attention_structure(), _attention)
