"""Questions about shapes and types, which are answered while tracing."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from anabranch.trace.arrays import sizes
from anabranch.trace.extents import widest
from anabranch.trace.functions.common import known
from anabranch.trace.registry import NoKernelError, implements
from anabranch.trace.values import Scalar, TracedArray, leaves, map_leaves
from anabranch.trace.views import Shape


def _example(leaf: Any) -> Any:
    """A value of the same type, shape and dtype, which takes no memory."""
    if isinstance(leaf, TracedArray):
        zeros = np.broadcast_to(np.zeros((), leaf.dtype), widest(leaf.shape))
        return leaf.kind.present(zeros)
    return leaf.value if isinstance(leaf, Scalar) else leaf


def _asked_of_examples(question: Callable[..., Any]) -> Callable[..., Any]:
    def answer(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = map_leaves(_example, (args, kwargs))
        return question(*args, **kwargs)

    return answer


for _question in (
    *(np.ndim, np.isscalar, np.iterable, np.iscomplexobj, np.isrealobj),
    *(np.result_type, np.can_cast, np.common_type),
):
    implements(_question, run_time_ints=True)(_asked_of_examples(_question))


def _shape(a: Any) -> Shape:
    if isinstance(a, TracedArray):
        return a.shape
    if any(isinstance(it, TracedArray) and it.window.varies for it in leaves(a)):
        raise NoKernelError
    return tuple(np.shape(map_leaves(_example, a)))


@implements(np.shape, run_time_ints=True)
def shape(a: Any) -> tuple[Any, ...]:
    return tuple(map(sizes.number, _shape(a)))


@implements(np.size, run_time_ints=True)
def size(a: Any, axis: Any = None) -> Any:
    extents = _shape(a)
    axes = range(len(extents)) if axis is None else normalize_axis_tuple(known(axis), len(extents))
    return sizes.count(tuple(extents[it] for it in axes))


@implements(np.min_scalar_type)
def min_scalar_type(a: Any, /) -> Any:
    if not isinstance(a, TracedArray) or not a.ndim:  # A scalar's value decides.
        raise NoKernelError
    return a.dtype
