"""The bytes that a strided array covers."""

from collections.abc import Sequence


def byte_span(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> tuple[int, int]:
    """The offset of the first element from the lowest byte, and the length of the span."""
    if 0 in shape:
        return 0, 0
    travels = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return -sum(travel for travel in travels if travel < 0), sum(map(abs, travels)) + itemsize
