"""Fourier transforms, window functions and the mel scale."""

import math

import numpy as np

from anabranch.onnx._ops.lowering import Context, Tensor, lowers
from anabranch.onnx._ops.tensors import (
    axis_in,
    cast,
    dtype_of,
    full,
    only,
    padded,
    require_rank,
    require_shape,
    tabulated,
)
from anabranch.onnx._ops.windows import slide
from anabranch.trace.views import Array

_LONGEST_DIRECT = 64
"""Up to this length a transform is one matrix product."""


def _roots(turns: Array, length: int) -> Tensor:
    """exp(-2 pi i turns / length)."""
    return np.exp(-2j * np.pi / length * (turns % length))


def _transform(context: Context, x: Tensor) -> Tensor:
    """Along the last axis, by Cooley and Tukey's factoring, or for a prime by Bluestein's chirp."""
    *batch, length = x.shape
    rows, at = math.prod(batch), np.arange(length)
    if length <= _LONGEST_DIRECT:
        return (x.reshape(rows, length) @ _roots(np.outer(at, at), length)).reshape(x.shape)
    outer = next(it for it in range(math.isqrt(length), 0, -1) if length % it == 0)
    if outer > 1:
        inner = length // outer
        columns = _transform(context, x.reshape(rows, outer, inner).mT)
        twiddles = _roots(np.outer(at[:inner], at[:outer]), length)
        return _transform(context, (columns * twiddles).mT).mT.reshape(x.shape)
    size, chirp = 1 << (2 * length - 2).bit_length(), _roots(at * at, 2 * length)
    response = np.zeros(size, complex)
    response[at] = response[-at] = chirp.conj()
    spectrum = _transform(context, padded(context, x * chirp, [(0, size - length)]))
    blurred = _transform(context, np.conj(spectrum * np.fft.fft(response)))
    return np.conj(blurred[..., :length]) * (chirp / size)


def _as_complex(context: Context, x: Tensor) -> Tensor:
    """Double precision, so that a weak frequency does not drown in the rounding of strong ones."""
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise ValueError(f"the last axis of a signal must have 1 or 2 elements, unlike {x.shape}")
    result = full(context, x.shape[:-1], 0, np.complex128)
    result.real = x[..., 0]
    if x.shape[-1] == 2:
        result.imag = x[..., 1]
    return result


def _as_parts(parts: list[Tensor], model: Tensor) -> Tensor:
    return cast(np.stack(parts, -1), model.dtype)


@lowers("DFT", static=[1, 2])
def _fourier(
    context: Context,
    x: Tensor,
    dft_length: Tensor = None,
    axis: Tensor = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    axis = axis_in(x, (-2 if context.opset >= 20 else 1) if axis is None else only(axis))
    if axis == x.ndim - 1:
        raise ValueError("the last axis holds real and imaginary parts, and cannot be transformed")
    signal, extent = np.moveaxis(_as_complex(context, x), axis, -1), x.shape[axis]
    length = 2 * (extent - 1) if inverse and onesided else extent
    if (length := length if dft_length is None else only(dft_length)) < 1:
        raise ValueError(f"the length of a transform must be positive, not {length}")
    signal = padded(context, signal, [(0, tabulated(length) - extent)])
    if not inverse:
        result = _transform(context, signal)[..., : length // 2 + 1 if onesided else None]
        parts = [result.real, result.imag]
    elif onesided:
        # Each frequency stands for its mirror image too, unless it is its own.
        doubled = 2 * np.arange(length)
        weights = (doubled <= length) * np.where(doubled % length, 2 / length, 1 / length)
        parts = [_transform(context, np.conj(signal) * weights).real]
    else:
        result = _transform(context, np.conj(signal))
        parts = [result.real / length, result.imag / -length]
    return _as_parts([np.moveaxis(it, -1, axis) for it in parts], x)


@lowers("STFT", static=[1, 3])
def _short_time_fourier(
    context: Context,
    x: Tensor,
    frame_step: Tensor,
    window: Tensor = None,
    frame_length: Tensor = None,
    *,
    onesided: int = 1,
) -> Tensor:
    require_rank("the signal", x, 2, 3)
    signal, step = _as_complex(context, x if x.ndim == 3 else x[..., None]), only(frame_step)
    extent = signal.shape[1]
    length = extent if window is None else window.size
    length = length if frame_length is None else only(frame_length)
    require_shape("the window", window, (length,))
    if step < 1 or not 0 < length <= extent:
        raise ValueError(f"frames of {length} at steps of {step} do not fit {extent} samples")
    frames = slide(signal, 1, taps=length, count=(extent - length) // step + 1, stride=step).mT
    result = _transform(context, frames if window is None else frames * window)
    result = result[..., : length // 2 + 1 if onesided else None]
    return _as_parts([result.real, result.imag], x)


def _cosine_window(size: Tensor, periodic: int, code: int, *coefficients: float) -> Tensor:
    if (count := only(size)) < 0:
        raise ValueError(f"the size of a window must not be negative, unlike {count}")
    angles = np.arange(tabulated(count)) * (2 * np.pi) / (count if periodic else count - 1)
    terms = (np.cos(at * angles) * it for at, it in enumerate(coefficients))
    return cast(sum(terms), dtype_of(code))


@lowers("HannWindow", static=[0])
def _hann(context: Context, size: Tensor, *, output_datatype: int = 1, periodic: int = 1) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, 0.5, -0.5)


@lowers("HammingWindow", static=[0])
def _hamming(
    context: Context,
    size: Tensor,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = 1,
    periodic: int = 1,
) -> Tensor:
    alpha, beta = (alpha, beta) if context.opset >= 29 else (25 / 46, 21 / 46)
    return _cosine_window(size, periodic, output_datatype, alpha, -beta)


@lowers("BlackmanWindow", static=[0])
def _blackman(
    context: Context, size: Tensor, *, output_datatype: int = 1, periodic: int = 1
) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, 0.42, -0.5, 0.08)


@lowers("MelWeightMatrix", static=range(5))
def _mel_weights(context: Context, *inputs: Tensor, output_datatype: int = 1) -> Tensor:
    bands, length, rate, *edges = map(only, inputs)
    if min(bands, length, rate) < 1 or not 0 <= edges[0] <= edges[1] < math.inf:
        raise ValueError(f"there are no {bands} bands from {edges[0]} to {edges[1]} Hz")
    tabulated(bands * length)
    low, high = np.log1p(np.array(edges) / 700)
    hertz = 700 * np.expm1(low + np.arange(bands + 2) * (high - low) / (bands + 2))
    corners, bins = (length + 1) * hertz // rate, np.arange(length // 2 + 1)[:, None]
    if corners[-1] > len(bins):
        raise ValueError(f"{edges[1]} Hz is beyond half the sample rate of {rate}")
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(
        bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre)
    )
    weights = np.where(bins == centre, 1, np.where((bins > left) & (bins < right), slopes, 0))
    return cast(weights, dtype_of(output_datatype))
