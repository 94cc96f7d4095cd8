"""Ops on any tensors, against ONNX Runtime, over what the node tests miss."""

import numpy as np
from single_nodes import assert_agrees, assert_gives, drawn

REDUCTIONS = "Sum Mean Max Min Prod L1 L2 SumSquare LogSumExp".split()  # noqa: SIM905


def tensor(draw, fewest=1):
    return draw.floats(*draw.numbers(draw.number(1, 4), fewest, 5))


@drawn
def test_slicing(draw):
    x, opset = tensor(draw, 0), draw.pick(7, 10, 13)
    axes = draw.axes(x.ndim, 1, opset > 10)
    starts = [draw.pick(draw.number(-7, 7), 0, -1, 2**63 - 1, -(2**63)) for _ in axes]
    ends = [draw.pick(draw.number(-7, 7), 2**40, -(2**63)) for _ in axes]
    if opset == 7:
        assert_agrees("Slice", x, starts=starts, ends=ends, axes=axes, opset=7)
    else:
        steps = draw.maybe([draw.pick(1, 2, -1, -3) for _ in axes])
        assert_agrees("Slice", x, starts, ends, axes, steps, opset=opset)


@drawn
def test_padding(draw):
    x, opset = tensor(draw, 4), draw.pick(7, 11, 19, 19)
    mode = draw.pick("constant", "reflect", "edge", *["wrap"] * (opset == 19))
    axes = draw.maybe(draw.axes(x.ndim, 1)) if opset == 19 else None
    pads = draw.numbers(2 * (len(axes) if axes else x.ndim), -1, 1 if mode == "reflect" else 6)
    if opset == 7:
        assert_agrees("Pad", x, pads=pads, mode=mode, value=1.5, opset=7)
    else:
        assert_agrees("Pad", x, pads, draw.maybe(draw.floats()), axes, mode=mode, opset=opset)


@drawn
def test_reductions(draw):
    x, name, opset = tensor(draw), draw.pick(*REDUCTIONS), draw.pick(7, 11, 13, 18)
    if name != "LogSumExp" and draw.flag():
        x = draw.integers(-2, 2, *x.shape, dtype=np.int32) if name != "Prod" else x
    axes, options = draw.axes(x.ndim, 0, opset > 7), {"keepdims": draw.flag(), "opset": opset}
    if opset == 18 or (opset == 13 and name == "Sum"):
        assert_agrees(f"Reduce{name}", x, axes, noop_with_empty_axes=draw.flag(), **options)
    else:
        assert_agrees(f"Reduce{name}", x, axes=axes or None, **options)


@drawn
def test_ops_along_an_axis(draw):
    x = tensor(draw)
    axis, name = draw.number(-x.ndim, x.ndim - 1), draw.pick("Softmax", "LogSoftmax", "Hardmax")
    assert_agrees(name, x, axis=axis, opset=draw.pick(11, 13))
    assert_agrees("CumSum", x, np.int64(axis), exclusive=draw.flag(), reverse=draw.flag())
    options = {"axis": axis, "keepdims": draw.flag(), "select_last_index": draw.flag()}
    assert_agrees(draw.pick("ArgMax", "ArgMin"), np.rint(x), **options)


@drawn
def test_gathering(draw):
    x = tensor(draw)
    axis = draw.number(-x.ndim, x.ndim - 1)
    extent, dtype = x.shape[axis], draw.pick(np.int32, np.int64)
    shape = draw.numbers(draw.number(0, 2), 0, 3)
    assert_agrees("Gather", x, draw.integers(-extent, extent - 1, *shape, dtype=dtype), axis=axis)
    shape = [draw.number(1, it) for it in x.shape]
    indices = draw.integers(-extent, extent - 1, *shape, dtype=dtype)
    assert_agrees("GatherElements", x, indices, axis=axis)
    batch = draw.number(0, x.ndim - 1)
    shape = (*x.shape[:batch], *draw.numbers(draw.number(0, 2), 1, 3))
    columns = [draw.integers(-it, it - 1, *shape) for it in x.shape[batch:]]
    indices = np.stack(columns[: draw.number(1, len(columns))], -1)
    assert_agrees("GatherND", x, indices, batch_dims=batch)


@drawn
def test_scattering(draw):
    x, reduction = tensor(draw), draw.pick("none", "add", "mul", "max", "min")
    axis, shape = draw.number(-x.ndim, x.ndim - 1), [draw.number(1, it) for it in x.shape]
    indices = draw.integers(-x.shape[axis], x.shape[axis] - 1, *shape)
    assert_agrees(
        "ScatterElements", x, indices, draw.floats(*shape), axis=axis, reduction=reduction
    )
    shape, depth = draw.numbers(draw.number(0, 2), 1, 3), draw.number(1, x.ndim)
    indices = np.stack([draw.integers(-it, it - 1, *shape) for it in x.shape[:depth]], -1)
    updates = draw.floats(*shape, *x.shape[depth:])
    assert_agrees("ScatterND", x, indices, updates, reduction=reduction)


@drawn
def test_the_largest_and_smallest(draw):
    shape, axis = [draw.number(1, 3), draw.pick(2, 7, 33, 300)], draw.pick(0, 1, -1, -1)
    x = draw.integers(-9, 9, *shape, dtype=draw.pick("f", "d", np.int32, np.int64))
    k = draw.pick(1, shape[axis], draw.number(1, shape[axis]))
    assert_agrees("TopK", x, [k], axis=axis, largest=draw.flag(), outputs=2)


@drawn
def test_shapes_that_depend_on_data(draw):
    x = np.rint(tensor(draw) / 2)
    axis = draw.maybe(draw.number(-x.ndim, x.ndim - 1))
    assert_agrees("NonZero", x)
    mask = draw.floats(draw.number(1, x.size if axis is None else x.shape[axis])) > 0
    assert_agrees("Compress", x, mask, axis=axis)
    assert_agrees("Unique", x, axis=axis, sorted=draw.flag(), outputs=4)


@drawn
def test_integer_arithmetic(draw):
    dtype = draw.pick(np.int32, np.int64)
    a, b = draw.integers(-20, 20, 3, 9, dtype=dtype), draw.integers(-4, 3, 9, dtype=dtype)
    b[b >= 0] += 1
    assert_agrees("Div", a, b)
    assert_agrees("Mod", a, b, fmod=draw.flag())
    assert_agrees("Pow", b, draw.integers(-3, 5, 9, dtype=draw.pick(np.int32, np.int64)))


@drawn
def test_recurrent_layers(draw):
    op, gates, each = draw.pick(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3), ("LSTM", 4, 3))
    direction = draw.pick("forward", "reverse", "bidirectional")
    (steps, batch, features, size), sides = draw.numbers(4, 1, 4), 1 + (direction[0] == "b")
    inputs = [draw.floats(steps, batch, features), draw.floats(sides, gates * size, features)]
    inputs += [draw.floats(sides, gates * size, size) / 2]
    inputs += [draw.maybe(draw.floats(sides, 2 * gates * size))]
    inputs += [draw.maybe(draw.integers(0, steps, batch, dtype=np.int32))]
    inputs += [draw.maybe(draw.floats(sides, batch, size))]
    options = {"direction": direction, "hidden_size": size, "clip": draw.maybe(0.8)}
    if op == "GRU":
        options["linear_before_reset"] = draw.flag()
    if op == "LSTM":
        inputs += [draw.maybe(draw.floats(sides, batch, size))]
        inputs += [draw.maybe(draw.floats(sides, 3 * size))]
        options["input_forget"] = draw.flag()
    if draw.flag():
        names = "HardSigmoid", "ScaledTanh", "Affine"
        options["activations"] = [draw.pick(*names) for _ in range(each * sides)]
        for name in ("activation_alpha", "activation_beta"):
            options[name] = draw.between(0.1, 0.6, each * sides).tolist()
    assert_agrees(op, *inputs, opset=draw.pick(7, 14), outputs=2 + (op == "LSTM"), **options)


@drawn
def test_quantised_products(draw):
    a, b = draw.integers(0, 255, 2, 3, 40, dtype="B"), draw.integers(0, 255, 40, 4, dtype="B")
    zero, zeros = draw.integers(0, 255, dtype="B"), draw.integers(0, 255, 4, dtype="B")
    assert_agrees("MatMulInteger", a, b, zero, zeros)
    weights = draw.integers(0, 255, 4, 3, 5, dtype="B")
    assert_agrees("ConvInteger", a, weights, zero, zeros[0], pads=[2, 1], strides=[2])
    # Powers of two scale exactly, so that only the rounding of ties is compared.
    scale, scales = np.float32(2**-6), np.float32(2) ** -draw.integers(3, 6, 4, dtype="f")
    factors, bias = (a, scale, zero), draw.integers(-999, 999, 4, dtype=np.int32)
    result = np.float32(0.25), zero
    assert_agrees("QLinearMatMul", *factors, b, scales, zeros, *result)
    assert_agrees("QLinearConv", *factors, weights, scales, zeros[0], *result, bias, pads=[1, 1])


@drawn
def test_fourier_transforms(draw):
    """The lengths are short, composite and prime. NumPy is the more exact peer."""
    length, inverse, onesided = draw.pick(1, 12, 67, 134, 400, 4489), draw.flag(), draw.flag()
    x = draw.floats(2, draw.pick(length, 50), 1 if onesided and not inverse else 2, dtype="d")
    signal = x[..., 0] + 1j * x[..., 1] if x.shape[2] == 2 else x[..., 0]
    result = getattr(np.fft, "i" * inverse + "r" * onesided + "fft")(signal, length)
    expected = np.stack([result.real, result.imag][: 2 - inverse * onesided], -1)
    options = {"inverse": inverse, "onesided": onesided, "tolerance": 1e-11}
    assert_gives([expected], "DFT", x, np.int64(length), opset=draw.pick(17, 20), **options)


@drawn
def test_determinants(draw):
    size = draw.number(1, 6)
    x = draw.integers(-1, 1, 4, size, size, dtype="f")
    assert_gives([np.linalg.det(x)], "Det", x)
