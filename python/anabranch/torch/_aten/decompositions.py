"""The decompositions of torch's that end in ops which are mapped."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.utils._pytree import tree_leaves

from anabranch.torch._aten.translation import check_tensor, compiled_for, overloads
from anabranch.torch._aten.values import UnmappedError

_DECOMPOSED = """
    native_layer_norm_backward
    _softmax_backward_data _log_softmax_backward_data tanh_backward sigmoid_backward gelu_backward
    silu_backward leaky_relu_backward hardtanh_backward native_dropout_backward
    mse_loss mse_loss_backward addcmul addcdiv
"""


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = get_decompositions(overloads(_DECOMPOSED))
    return {op: partial(_where_mapped, function) for op, function in table.items()}


def _where_mapped(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """torch would run the pieces more slowly than the whole, and round each of them."""
    try:
        for leaf in tree_leaves((args, kwargs)):
            if isinstance(leaf, torch.Tensor):
                check_tensor(leaf, compiled_for([leaf]))
    except UnmappedError:
        return NotImplemented
    return function(*args, **kwargs)
