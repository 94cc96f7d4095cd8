"""Whole functions, through the planner: which kernels they become, and half precision."""

import numpy as np
import pytest
from engine_checks import check, on_device, on_host

import anabranch as ab
from anabranch.engines.cuda.driver import Device

RANDOM = np.random.default_rng


@pytest.fixture
def names(gpu, monkeypatch):
    """Of the kernels that are put in graphs."""
    found, function = [], Device.function

    def noting(device, call):
        found.append(call.name)
        return function(device, call)

    monkeypatch.setattr(Device, "function", noting)
    return found


def softmax(x, weight):
    scores = x + weight
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def log_softmax(x, weight):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def layer_norm(x, weight):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight


def rms_norm(x, weight):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight


@pytest.mark.parametrize("function", [softmax, log_softmax, layer_norm, rms_norm])
def test_a_row_wise_layer_is_one_kernel(gpu, names, function):
    x, weight = (RANDOM(0).standard_normal(it, "float32") for it in ((3, 50, 72), 72))
    check(gpu, function, (x, weight), rtol=1e-6)
    assert [name for name in names if name not in ("control", "fill32")] == ["rows"]


@pytest.fixture
def bfloat16():
    return pytest.importorskip("ml_dtypes").bfloat16


def run(gpu, function, *arguments):
    jitted, moved = ab.jit(function, strict=True), on_device(gpu, arguments)
    return on_host(gpu, jitted(*moved)), jitted.explain(*moved).fallbacks


def test_bfloat16_rounds_after_each_op(gpu, bfloat16):
    def function(x, scale, shift):
        y = np.concatenate([x[::-1] * scale + shift, np.where(x > 0.1, x / 3, 0)])
        y[0] = scale
        return y, y.astype("float32").astype(bfloat16).cumsum(), y.argmax(), y.max(), -y[[2, 1]]

    x = RANDOM(0).standard_normal(50).astype(bfloat16)
    found, fallbacks = run(gpu, function, x, 0.3, 257)
    assert not fallbacks
    for ours, theirs in zip(found, function(x, 0.3, 257), strict=True):
        assert (ours.dtype, ours.tobytes()) == (theirs.dtype, theirs.tobytes())


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_half_precision_is_summed_in_float32(gpu, bfloat16, name):
    ones = np.ones((3, 5000), name)
    found, fallbacks = run(gpu, lambda x: (x.sum(1), x.mean(), x @ x.T), ones)
    assert not fallbacks
    assert [it.dtype.name for it in found] == [name] * 3
    assert (found[0] == np.array(5000, name)).all()
    assert found[1] == 1
    assert (found[2] == np.array(5000, name)).all()


def test_a_nan_in_bfloat16_is_a_nan(gpu, bfloat16):
    x = np.array([1, np.nan, 3], bfloat16)
    (position, largest), _ = run(gpu, lambda x: (x.argmax(), np.fmax.reduce(x[1:2])), x)
    assert position == 1
    assert np.isnan(largest)


def test_other_functions_of_bfloat16_fall_back(gpu, bfloat16):
    x = gpu.to_device(np.ones(3, bfloat16))
    report = ab.jit(lambda x: np.nan_to_num(x), strict=True).explain(x)
    assert [it.op for it in report.fallbacks] == ["nan_to_num"]


def test_bfloat16_is_not_traced_on_the_cpu(bfloat16):
    with pytest.raises(ab.Error, match="bfloat16"):
        ab.jit(lambda x: np.add(x, x, dtype=bfloat16), strict=True)(np.ones(3, "int8"))
