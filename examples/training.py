"""A small training framework on the recorder, and the memory that the recorder saves it.

Layers record one step, forward and backward, and training replays it. Activations and gradients
are blocks, so each has memory only from its first write to its last use.
"""

import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import anabranch as ab

BATCH, FEATURES, WIDTH, CLASSES, DEPTH = 256, 16, 32, 4, 8
STEPS, RATE = 40, 0.05

Tensor = Any
"""An array, or a block that stands for one."""
Array = np.ndarray


class Tape:
    """Records a forward pass, and then its backward pass with the updates."""

    def __init__(self, *, keep_everything: bool) -> None:
        self.recorder = ab.Recorder()
        self._new = np.empty if keep_everything else self.recorder.block
        self._backward: list[tuple[Tensor, Callable[[Tensor], None]]] = []
        self._gradients: dict[int, Tensor] = {}

    def emit(self, kernel: Callable[..., object], shape: tuple[int, ...], *reads: Tensor) -> Tensor:
        """Record `kernel(*reads, result)` and return the result."""
        result = self._new(shape, np.float32)
        self.recorder.add(kernel, reads=reads, writes=[result])
        return result

    def on_gradient(self, result: Tensor, rule: Callable[[Tensor], None]) -> Tensor:
        self._backward.append((result, rule))
        return result

    def flow(self, tensor: Tensor, gradient: Tensor) -> None:
        if (earlier := self._gradients.get(id(tensor))) is not None:
            gradient = self.emit(np.add, tensor.shape, earlier, gradient)
        self._gradients[id(tensor)] = gradient

    def descend(self, parameter: Array, gradient: Tensor) -> None:
        self.recorder.add(step_downhill, reads=[gradient, parameter], writes=[parameter])

    def backward(self) -> None:
        for result, rule in reversed(self._backward):
            rule(self._gradients.pop(id(result)))


def step_downhill(gradient: Array, parameter: Array, out: Array) -> None:
    np.subtract(parameter, RATE * gradient, out=out)


def linear(tape: Tape, x: Tensor, layer: tuple[Array, Array], *, first: bool = False) -> Tensor:
    weights, bias = layer

    def forward(x: Array, weights: Array, bias: Array, y: Array) -> None:
        np.matmul(x, weights, out=y)
        y += bias

    def rule(dy: Tensor) -> None:
        if not first:
            tape.flow(x, tape.emit(lambda dy, w, dx: np.matmul(dy, w.T, dx), x.shape, dy, weights))
        # The update writes the weights, so it waits for the op above, which reads them.
        dw = tape.emit(lambda x, dy, dw: np.matmul(x.T, dy, dw), weights.shape, x, dy)
        tape.descend(weights, dw)
        tape.descend(bias, tape.emit(lambda dy, db: dy.sum(0, out=db), bias.shape, dy))

    return tape.on_gradient(tape.emit(forward, (x.shape[0], len(bias)), x, weights, bias), rule)


def relu(tape: Tape, x: Tensor) -> Tensor:
    y = tape.emit(lambda x, y: np.maximum(x, 0, out=y), x.shape, x)

    def rule(dy: Tensor) -> None:
        tape.flow(x, tape.emit(lambda y, dy, dx: np.multiply(dy, y > 0, dx), x.shape, y, dy))

    return tape.on_gradient(y, rule)


def add(tape: Tape, a: Tensor, b: Tensor) -> Tensor:
    def rule(dy: Tensor) -> None:
        tape.flow(a, dy)
        tape.flow(b, dy)

    return tape.on_gradient(tape.emit(np.add, a.shape, a, b), rule)


def cross_entropy(tape: Tape, logits: Tensor, labels: Array, loss: Array) -> None:
    def softmax(logits: Array, out: Array) -> None:
        np.exp(logits - logits.max(1, keepdims=True), out=out)
        out /= out.sum(1, keepdims=True)

    def mean_surprise(chances: Array, labels: Array, loss: Array) -> None:
        loss[...] = -np.log(chances[np.arange(len(labels)), labels]).mean()

    def gradient(chances: Array, labels: Array, out: Array) -> None:
        out[...] = (chances - (labels[:, None] == np.arange(CLASSES))) / len(labels)

    chances = tape.emit(softmax, logits.shape, logits)
    tape.recorder.add(mean_surprise, reads=[chances, labels], writes=[loss])
    tape.flow(logits, tape.emit(gradient, logits.shape, chances, labels))


class Outcome(NamedTuple):
    losses: list[float]
    peak_bytes: int
    """All that was allocated at once: data, weights, the recorder and the ops' own temporaries."""
    recorder: ab.Recorder


def train(*, keep_everything: bool) -> Outcome:
    """Teach a residual network to imitate a random linear classifier."""
    random = np.random.default_rng(0)
    tracemalloc.start()

    def layer(inputs: int, outputs: int, gain: float = 1.0) -> tuple[Array, Array]:
        weights = random.standard_normal((inputs, outputs), np.float32) * (gain / inputs**0.5)
        return weights, np.zeros(outputs, np.float32)

    x, labels, loss = np.empty((BATCH, FEATURES), np.float32), np.empty(BATCH, int), np.empty(())
    tape = Tape(keep_everything=keep_everything)
    hidden = linear(tape, x, layer(FEATURES, WIDTH), first=True)
    for _ in range(DEPTH):
        inner = relu(tape, linear(tape, hidden, layer(WIDTH, WIDTH)))
        hidden = relu(tape, add(tape, hidden, linear(tape, inner, layer(WIDTH, WIDTH, 0.2))))
    cross_entropy(tape, linear(tape, hidden, layer(WIDTH, CLASSES)), labels, loss)
    tape.backward()

    teacher, losses = random.standard_normal((FEATURES, CLASSES)), []
    for _ in range(STEPS):
        # The ops hold these arrays, so each batch is copied into them.
        x[...] = random.standard_normal(x.shape, np.float32)
        labels[...] = (x @ teacher).argmax(1)
        tape.recorder.run()
        losses.append(float(loss))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return Outcome(losses, peak_bytes, tape.recorder)


def main() -> None:
    kept, planned = train(keep_everything=True), train(keep_everything=False)
    plan = planned.recorder.plan()
    print(f"{len(plan.order)} ops a step; loss {planned.losses[0]:.3f} -> {planned.losses[-1]:.3f}")
    print(f"the same losses as with every block kept: {planned.losses == kept.losses}")
    for what, before, after in (
        ("blocks, by the plan", plan.block_bytes, plan.arena_bytes),
        ("measured peak", kept.peak_bytes, planned.peak_bytes),
    ):
        print(
            f"{what}: {before / 1e6:.1f} MB -> {after / 1e6:.1f} MB, {1 - after / before:.0%} less"
        )
    print(f"lower bound for this order: {plan.lower_bound_bytes / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
