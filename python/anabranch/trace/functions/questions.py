"""Questions about shapes and types, which are answered while tracing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch.trace.functions.common import known
from anabranch.trace.registry import NoKernelError, implements
from anabranch.trace.values import Scalar, TracedArray, map_leaves


def _example(leaf: Any) -> Any:
    """A value of the same type, shape and dtype, which takes no memory."""
    if isinstance(leaf, TracedArray):
        zeros = np.broadcast_to(np.zeros((), leaf.dtype), leaf.shape)
        return leaf.kind.present(zeros)
    return leaf.value if isinstance(leaf, Scalar) else leaf


def _asked_of_examples(question: Callable[..., Any]) -> Callable[..., Any]:
    def answer(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = map_leaves(_example, (args, kwargs))
        return question(*args, **kwargs)

    return answer


for _question in (
    *(np.shape, np.ndim, np.isscalar, np.iterable, np.iscomplexobj, np.isrealobj),
    *(np.result_type, np.can_cast, np.common_type),
):
    implements(_question, run_time_ints=True)(_asked_of_examples(_question))


@implements(np.size, run_time_ints=True)
def size(a: Any, axis: Any = None) -> Any:
    return np.size(map_leaves(_example, a), known(axis))


@implements(np.min_scalar_type)
def min_scalar_type(a: Any, /) -> Any:
    if not isinstance(a, TracedArray) or not a.ndim:  # A scalar's value decides.
        raise NoKernelError
    return a.dtype
