"""The GPU benchmarks' programs for torch. Those that use only operators need no version."""

from typing import Any

import torch

Tensor = Any


def _iterate(matrix: Tensor, x: Tensor, residual: Tensor, direction: Tensor, norm: Tensor) -> Any:
    product = matrix @ direction
    alpha = norm / (direction @ product)
    residual = residual - alpha * product
    new_norm = residual @ residual
    return x + alpha * direction, residual, residual + (new_norm / norm) * direction, new_norm


def conjugate_gradients(matrix: Tensor, b: Tensor, iterations: int) -> Tensor:
    state = torch.zeros_like(b), b, b, b @ b
    for _ in range(iterations):
        state = _iterate(matrix, *state)
    return state[0]


def solve_to_tolerance(matrix: Tensor, b: Tensor, tolerance: float) -> Tensor:
    start = torch.zeros_like(b), b.clone(), b.clone(), b @ b
    return torch.while_loop(
        lambda *it: it[3] > tolerance, lambda *it: _iterate(matrix, *it), start
    )[0]


def rnn(inputs: Tensor, state: Tensor, w_in: Tensor, w_state: Tensor, bias: Tensor) -> Tensor:
    for row in inputs:
        fed, kept = (w_in @ row + bias).chunk(3), (w_state @ state).chunk(3)
        reset, update = torch.sigmoid(fed[0] + kept[0]), torch.sigmoid(fed[1] + kept[1])
        state = update * state + (1 - update) * torch.tanh(fed[2] + reset * kept[2])
    return state


def gated_sum(x: Tensor, y: Tensor) -> Tensor:
    return torch.relu(0.5 * x + y) * y - x


def softmax(x: Tensor) -> Tensor:
    return torch.softmax(x, -1)


def layer_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return torch.nn.functional.layer_norm(x, gain.shape, gain, bias)


def branchy_network(x: Tensor, weights: Tensor) -> Tensor:
    for block in weights:
        towers = [torch.tanh(torch.tanh(torch.tanh(x @ a) @ b) @ c) for a, b, c in block]
        x = x + sum(towers) / 4
    return x
