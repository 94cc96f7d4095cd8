"""What it takes to declare an op or an engine. `rust/core/src/ops` evaluates the rules."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

DTYPE_CODES = "?bhilqBHILQefdFD"
DTYPE_NAMES: dict[np.dtype[Any], str] = {
    np.dtype(code): np.dtype(code).name for code in DTYPE_CODES
}
"""The dtypes of the IR. Looking a name up here is far quicker than asking the dtype."""

Array = np.ndarray[Any, Any]
Function = Callable[..., Any]
Signature = tuple[tuple[str, ...], str]
Class = Literal[
    "elementwise", "view", "reduce", "scan", "gather", "scatter", "matmul", "composite", "opaque"
]


@dataclass(frozen=True, eq=False)
class Declaration:
    name: str
    kind: Class
    reference: Function
    """The definition, called as `reference(*inputs, **attributes)` on arrays."""
    rule: tuple[str, str] | Function | None = None
    """The names of a shape rule and a dtype rule, or `rule(types, attributes) -> types`."""
    inputs: tuple[int, int | None] = (1, 1)
    """The fewest and the most."""
    outputs: int = 1
    required: tuple[str, ...] = ()
    """The attributes that have no default."""
    defaults: dict[str, Any] = field(default_factory=dict)
    takes_any_attribute: bool = False
    layout: Literal["spread", "stop"] | Function = "spread"
    """A function is called as `layout(inputs, outputs, attributes) -> (inputs, outputs)`."""
    writes: tuple[int, ...] = ()
    """The inputs that it changes in place."""
    pure: bool = True
    cost: int = 1
    """Time per element, in additions."""
    kernels: Mapping[str, Function] = field(default_factory=dict)
    """By engine, a function like the reference whose NumPy calls become that engine's code."""
    signatures: Callable[[], list[Signature]] = list
    """The dtypes for which nodes of the IR apply it. Listed late, to keep the import quick."""
    loop: Function | None = None
    """How the reference engine applies it there: `loop(*arguments, out=result)`."""
    bakes_literal: bool = False
    """Whether a literal last argument makes for better code than a run-time one."""

    def takes(self, attribute: str) -> bool:
        return self.takes_any_attribute or attribute in self.required or attribute in self.defaults


class KernelEngine(NamedTuple):
    name: str
    cost: int
    """A node that the requested engine declines goes to the cheapest one that takes it."""
    hosted: bool
    """Whether its nodes run one by one in Python."""
    takes: Callable[[str, Signature | None], bool]
    """Whether it has a kernel for an op with these dtypes, or, given None, with any."""
    uses_matrix_library: bool = False
    is_gpu: bool = False


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    """The IR has this dtype besides those above, for GPUs. Asking does not import `ml_dtypes`."""
    return dtype.kind == "V" and dtype.type.__name__ == "bfloat16"


def with_bfloat16(signatures: list[Signature]) -> list[Signature]:
    """The signatures, and then those that have float16 again with bfloat16 in its place."""

    def twin(dtype: str) -> str:
        return "bfloat16" if dtype == "float16" else dtype

    twins = [(tuple(map(twin, inputs)), twin(output)) for inputs, output in signatures]
    return list(dict.fromkeys(signatures + twins))


def is_masked(value: object) -> bool:
    """Without importing `numpy.ma`, which is slow."""
    return isinstance(value, np.ndarray) and hasattr(value, "mask")


def built_in(
    name: str, kind: Class, reference: Function, rule: tuple[str, str], **rest: Any
) -> Declaration:
    """An op whose reference can be traced, and so is its kernel too."""
    return Declaration(name, kind, reference, rule, kernels={"cpu": reference}, **rest)
