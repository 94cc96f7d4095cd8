"""Recurrent layers. The input is multiplied for all steps at once, and the loop is rolled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any

import numpy as np

from anabranch.onnx._ops.activations import ACTIVATIONS
from anabranch.onnx._ops.lowering import Context, Tensor, lowers
from anabranch.onnx._ops.tensors import (
    cast,
    choice,
    full,
    lift,
    repeat,
    require,
    require_alike,
    require_rank,
    require_shape,
    widened,
)

_Activation = Callable[[Tensor], Tensor]
_State = tuple[Tensor, ...]
"""The hidden state comes first."""
_ALL = slice(None)


def _affine(x: Tensor, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return x * alpha + beta


def _scaled_tanh(x: Tensor, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return np.tanh(x * beta) * alpha


_NAMED = "Sigmoid LeakyRelu ThresholdedRelu HardSigmoid Elu Softsign Softplus"
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name.lower(): ACTIVATIONS[name] for name in _NAMED.split()},
    "relu": lambda x: np.maximum(x, 0),
    "tanh": lambda x: np.tanh(x),
    "affine": _affine,
    "scaledtanh": _scaled_tanh,
}


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[_Activation]:
    """Each takes the next alpha and beta, if it has such parameters and any are left."""
    left = {"alpha": list(alphas), "beta": list(betas)}
    functions: list[_Activation] = []
    for name in names:
        choice("activation", name.lower(), _FUNCTIONS)
        function = _FUNCTIONS[name.lower()]
        taken = [it for it in left if left[it] and it in signature(function).parameters]
        functions.append(partial(function, **{it: left[it].pop(0) for it in taken}))
    return functions


@dataclass(frozen=True)
class _Direction:
    """What a cell needs for one direction."""

    index: int
    recurrence: Tensor
    """Of shape (hidden, gates * hidden)."""
    bias: Tensor
    """The recurrence's, or None."""
    activations: Sequence[_Activation]
    clip: float | None

    def gate(self, which: int, x: Tensor) -> Tensor:
        return self.activations[which](
            x if self.clip is None else np.clip(x, -self.clip, self.clip)
        )

    def recur(self, hidden: Tensor, columns: slice = _ALL) -> Tensor:
        product = hidden @ self.recurrence[:, columns]
        return product if self.bias is None else product + self.bias[columns]


_Cell = Callable[[_Direction, Tensor, _State], _State]
"""Is given the input's contribution to the gates at one step."""


def _layer(
    context: Context,
    cell: _Cell,
    gates: int,
    default_activations: Sequence[str],
    inputs: tuple[Tensor, Tensor, Tensor, Tensor, Tensor],
    initial: _State,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Tensor]:
    x, weights, recurrences, biases, lengths = inputs
    choice("direction", direction, ("forward", "reverse", "bidirectional"))
    require_alike(x, weights, recurrences, biases, *initial)
    require_rank("X", x, 3)
    require_rank("R", recurrences, 3)
    if layout:
        x = x.swapaxes(0, 1)
        initial = tuple(it if it is None else it.swapaxes(0, 1) for it in initial)
    (steps, batch, features), count = x.shape, 1 + (direction == "bidirectional")
    size, each = hidden_size or recurrences.shape[2], len(default_activations)
    require_shape("W", weights, (count, gates * size, features))
    require_shape("R", recurrences, (count, gates * size, size))
    require_shape("B", biases, (count, 2 * gates * size))
    require_shape("the lengths", lengths, (batch,))
    for state in initial:
        require_shape("an initial state", state, (count, batch, size))
    if lengths is not None:
        fits = (lengths >= 0) & (lengths <= steps)
        require(fits, ValueError, f"a length is not from 0 to {steps}")
    names = activations or [*default_activations] * count
    if len(names) < each * count:
        raise ValueError(f"it needs {each * count} activations, not {len(names)}")
    functions = _activations(names, activation_alpha, activation_beta)

    def prepared(tensor: Tensor) -> Tensor:
        return lift(context, widened(tensor))

    rows = prepared(x).reshape(steps * batch, features)
    outputs = full(context, (steps, count, batch, size), 0, rows.dtype)
    finals = []
    for index in range(count):
        projected = (rows @ prepared(weights[index]).T).reshape(steps, batch, gates * size)
        bias = None
        if biases is not None:
            first, bias = prepared(biases[index]).reshape(2, gates * size)
            projected = projected + first
        chosen = functions[index * each : (index + 1) * each]
        side = _Direction(index, prepared(recurrences[index]).T, bias, chosen, clip)
        state = tuple(
            full(context, (batch, size), 0, rows.dtype) if it is None else prepared(it[index])
            for it in initial
        )
        is_reversed = direction == "reverse" or index == 1
        step = partial(cell, side)
        finals.append(
            _run(context, step, projected, state, lengths, outputs[:, index], is_reversed)
        )
    if layout:
        outputs = outputs.transpose(2, 0, 1, 3)
    states = [np.stack(sides, layout) for sides in zip(*finals, strict=True)]
    return [cast(it, x.dtype) for it in (outputs, *states)]


def _run(
    context: Context,
    step: Callable[[Tensor, _State], _State],
    projected: Tensor,
    state: _State,
    lengths: Tensor,
    outputs: Tensor,
    is_reversed: bool,
) -> _State:
    """Fills `outputs`. Past its length a sequence keeps its state, and yields zeros."""
    steps = len(projected)
    ends = None if lengths is None else lift(context, cast(lengths, np.int64))[:, None]

    def advance(turn: Any, before: _State) -> _State:
        time = steps - 1 - turn if is_reversed else turn
        after = step(projected[time], before)
        if ends is None:
            outputs[time] = after[0]
            return after
        is_live = time < ends
        outputs[time] = np.where(is_live, after[0], 0)
        return tuple(np.where(is_live, new, old) for new, old in zip(after, before, strict=True))

    state = repeat(context, steps, advance, state)
    # ONNX leaves the state after no step open. This is ONNX Runtime's.
    return state if ends is None else tuple(np.where(ends > 0, it, 0) for it in state)


@lowers("RNN")
def _simple(
    context: Context,
    x: Tensor,
    weights: Tensor,
    recurrences: Tensor,
    biases: Tensor = None,
    lengths: Tensor = None,
    hidden: Tensor = None,
    **attributes: Any,
) -> list[Tensor]:
    def cell(side: _Direction, projected: Tensor, state: _State) -> _State:
        return (side.gate(0, projected + side.recur(state[0])),)

    inputs = x, weights, recurrences, biases, lengths
    return _layer(context, cell, 1, ["Tanh"], inputs, (hidden,), **attributes)


@lowers("GRU")
def _gated(
    context: Context,
    x: Tensor,
    weights: Tensor,
    recurrences: Tensor,
    biases: Tensor = None,
    lengths: Tensor = None,
    hidden: Tensor = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> list[Tensor]:
    def cell(side: _Direction, projected: Tensor, state: _State) -> _State:
        (before,) = state
        size = before.shape[1]
        last = slice(2 * size, None)
        recurred = side.recur(before, _ALL if linear_before_reset else slice(2 * size))
        update, reset = (
            side.gate(0, projected[:, part] + recurred[:, part])
            for part in (slice(size), slice(size, 2 * size))
        )
        past = (
            reset * recurred[:, last] if linear_before_reset else side.recur(reset * before, last)
        )
        return ((1 - update) * side.gate(1, projected[:, last] + past) + update * before,)

    inputs = x, weights, recurrences, biases, lengths
    return _layer(context, cell, 3, ["Sigmoid", "Tanh"], inputs, (hidden,), **attributes)


@lowers("LSTM")
def _long_short_term(
    context: Context,
    x: Tensor,
    weights: Tensor,
    recurrences: Tensor,
    biases: Tensor = None,
    lengths: Tensor = None,
    hidden: Tensor = None,
    memory: Tensor = None,
    peepholes: Tensor = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Tensor]:
    require_alike(x, peepholes)
    require_shape("P", peepholes, (len(recurrences), 3 * recurrences.shape[-1]))
    peeps = None if peepholes is None else lift(context, widened(peepholes))

    def cell(side: _Direction, projected: Tensor, state: _State) -> _State:
        before, kept = state
        size, totals = before.shape[1], projected + side.recur(before)

        def gate(which: int, seen: Tensor) -> Tensor:
            part = slice(which * size, (which + 1) * size)
            total = totals[:, part]
            return side.gate(0, total if peeps is None else total + peeps[side.index, part] * seen)

        admit = gate(0, kept)
        forget = 1 - admit if input_forget else gate(2, kept)
        kept = forget * kept + admit * side.gate(1, totals[:, 3 * size :])
        return gate(1, kept) * side.activations[2](kept), kept

    inputs, defaults = (x, weights, recurrences, biases, lengths), ["Sigmoid", "Tanh", "Tanh"]
    return _layer(context, cell, 4, defaults, inputs, (hidden, memory), **attributes)
