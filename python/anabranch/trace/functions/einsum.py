"""`np.einsum`, as a sequence of contractions of two operands."""

import math
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from anabranch.trace.arrays import nodes
from anabranch.trace.arrays.operands import require_castable
from anabranch.trace.functions.common import (
    array_of,
    cast,
    common_dtype,
    composite,
    finish,
    known,
    laid_out,
)
from anabranch.trace.registry import NoKernelError
from anabranch.trace.values import TracedArray
from anabranch.trace.views import View, iteration_order

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_FIRST_ELLIPSIS_LABEL = 0x100
"""The axes under an ellipsis are labelled, from the last, with characters that are no letter."""
_NARROWEST_MATRIX, _SMALLEST_PRODUCT = 4, 512
"""Below these, a product is bound by memory or by call overhead, and is best a fused loop."""
_LARGEST_MINIATURE = 6


class _Term(NamedTuple):
    """An operand, with one distinct label for each axis."""

    window: View
    labels: str

    @property
    def extents(self) -> dict[str, int]:
        return dict(zip(self.labels, self.window.shape, strict=True))

    def aligned(self, labels: str) -> Any:
        """The array with exactly these axes. Any that it lacks or loses has extent 1."""
        extents, strides = self.extents, dict(zip(self.labels, self.window.strides, strict=True))
        shape = [extents.get(label, 1) for label in labels]
        return TracedArray(self.window.restrided(shape, [strides.get(it, 0) for it in labels]))


@composite(np.einsum)
def einsum(
    *operands: Any,
    out: Any = None,
    optimize: Any = False,
    dtype: Any = None,
    order: str = "K",
    casting: str = "safe",
) -> Any:
    subscripts, values = _separate(operands)
    arrays = [array_of(value) for value in values]
    inputs, output = _parse(subscripts, [array.ndim for array in arrays], optimize is False)
    terms = [_diagonal(array.window, labels) for array, labels in zip(arrays, inputs, strict=True)]
    extents = _extents(terms)
    summed = "".join(sorted(extents.keys() - set(output)))
    if order not in ("K", "C", "F") or (out is not None and dtype is not None):
        raise NoKernelError
    if len(terms) == 1 and not summed and out is None:
        if dtype is not None or order != "K":
            raise NoKernelError
        view = terms[0].aligned(output).window
        return arrays[0].viewed(view) if output else nodes.scalar(view)

    dtype = common_dtype(*arrays) if dtype is None else nodes.supported(dtype)
    for array in arrays:
        require_castable(array.dtype, dtype, casting)
        if optimize is not False and array.dtype != dtype and array.dtype.kind in "biu":
            raise NoKernelError  # NumPy's own path decides which steps wrap around.
    if optimize is False:
        layout, is_array = _plain_layout(terms, output, summed), False
    else:
        layout, is_array = _optimized_layout(subscripts, arrays, optimize)
    if order != "K":
        layout = sorted(layout, reverse=order == "F")

    working = [_prepared(term, dtype) for term in terms]
    whole = _contract_all(working, "".join(output[axis] for axis in layout), extents)
    result = whole.aligned(output)
    if len(terms) == 1 and whole.window.storage is terms[0].window.storage:
        result = TracedArray(nodes.copy(result.window, order=layout))
    if dtype.kind in "fc" and all(extents[label] == 1 for label in summed) and optimize is False:
        result = result + 0.0  # NumPy adds each product to zero, which makes -0.0 positive.
    result = laid_out(cast(result, dtype), layout)
    return TracedArray(result.window) if is_array and out is None else finish(result, out)


def _plain_layout(terms: Sequence[_Term], output: str, summed: str) -> list[int]:
    """The result's axes, outermost first, as one loop nest over all labels would visit them."""
    labels = output + summed
    axes = iteration_order([term.aligned(labels).window for term in terms], len(labels))
    return [axis for axis in axes if axis < len(output)]


def _optimized_layout(subscripts: str, arrays: list[Any], optimize: Any) -> tuple[list[int], bool]:
    """The result's axes, outermost first, and whether it is an array even without any.

    Both are side effects of NumPy's path, so that is followed on miniatures of the operands.
    """
    hollow = [np.broadcast_to(0.0, array.shape) for array in arrays]
    path, _ = np.einsum_path(subscripts, *hollow, optimize=optimize)
    # NumPy sorts some axes by extent, so the miniatures keep that order where they can afford to.
    large = sorted({extent for array in arrays for extent in array.shape if extent > 1})
    small = {extent: min(2 + rank, _LARGEST_MINIATURE) for rank, extent in enumerate(large)}
    miniatures = []
    for array in arrays:
        order = array.window.memory_order()
        shape = [small.get(array.shape[axis], array.shape[axis]) for axis in order]
        miniatures.append(np.zeros(shape, np.float32).transpose(np.argsort(order)))
    example = np.einsum(subscripts, *miniatures, optimize=path)
    layout = sorted(range(example.ndim), key=lambda axis: -example.strides[axis])
    return layout, isinstance(example, np.ndarray)


def _separate(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts as a string, also if they were given as lists between the arrays."""
    if isinstance(operands[0], str):
        return operands[0].replace(" ", ""), operands[1:]

    def spell(labels: Any) -> str:
        items = known(list(labels))
        if not all(it is Ellipsis or it in range(len(_LETTERS)) for it in items):
            raise NoKernelError
        return "".join("..." if it is Ellipsis else _LETTERS[it] for it in items)

    output = "->" + spell(operands[-1]) if len(operands) % 2 else ""
    return ",".join(map(spell, operands[1::2])) + output, operands[:-1:2]


def _parse(subscripts: str, ranks: list[int], is_strict: bool) -> tuple[list[str], str]:
    """The labels of each operand's axes and of the result's."""
    try:
        np.einsum(subscripts, *(np.zeros((1,) * rank) for rank in ranks))
    except ValueError:
        if is_strict:
            raise
        raise NoKernelError from None  # With `optimize`, NumPy accepts more.

    def expand(labels: str, count: int) -> str:
        hidden = (chr(_FIRST_ELLIPSIS_LABEL + at) for at in reversed(range(count)))
        return labels.replace("...", "".join(hidden))

    left, arrow, output = subscripts.partition("->")
    inputs = left.split(",")
    counts = [rank - len(it.replace("...", "")) for it, rank in zip(inputs, ranks, strict=True)]
    if not arrow:
        uses = Counter(left)
        output = "..." + "".join(letter for letter in _LETTERS if uses[letter] == 1)
    return list(map(expand, inputs, counts)), expand(output, max(counts))


def _diagonal(window: View, labels: str) -> _Term:
    extents: dict[str, int] = {}
    strides: dict[str, int] = {}
    for label, extent, stride in zip(labels, window.shape, window.strides, strict=True):
        if extents.setdefault(label, extent) != extent:
            raise ValueError(f"dimensions for collapsing index '{label}' don't match")
        strides[label] = strides.get(label, 0) + stride
    return _Term(window.restrided([*extents.values()], [*strides.values()]), "".join(extents))


def _extents(terms: Sequence[_Term]) -> dict[str, int]:
    extents: dict[str, int] = {}
    for term in terms:
        for label, extent in term.extents.items():
            if extents.get(label, 1) == 1:
                extents[label] = extent
            elif extent not in (1, extents[label]):
                shapes = " ".join(str(it.window.shape) for it in terms)
                raise ValueError(f"operands could not be broadcast together with shapes {shapes}")
    return extents


def _prepared(term: _Term, dtype: Any) -> _Term:
    """The term in the working dtype, without the axes along which it is broadcast."""
    labels = "".join(label for label, extent in term.extents.items() if extent != 1)
    window = nodes.cast_view(term.aligned(labels).window, dtype)
    return _Term(nodes.cast_view(window, nodes.accumulator(dtype)), labels)


def _among(labels: Iterable[str], wanted: Iterable[str]) -> str:
    kept = set(wanted)
    return "".join(label for label in dict.fromkeys(labels) if label in kept)


def _keeping(term: _Term, needed: str) -> _Term:
    """The term summed over the other labels."""
    if not (axes := tuple(at for at, label in enumerate(term.labels) if label not in needed)):
        return term
    total = TracedArray(term.window).sum(axes, term.window.dtype)
    return _Term(total.window, _among(term.labels, needed))


def _contract_all(terms: list[_Term], output: str, extents: dict[str, int]) -> _Term:
    """Always contract the pair with the smallest result, and leave outer products for last."""

    def needed(*taken: int) -> str:
        return output + "".join(it.labels for at, it in enumerate(terms) if at not in taken)

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        first, second = (set(terms[at].labels) for at in pair)
        size = math.prod(extents[label] for label in (first | second) & set(needed(*pair)))
        return bool(first and second and not first & second), size

    terms = [_keeping(term, needed(at)) for at, term in enumerate(terms)]
    while len(terms) > 1:
        first, second = min(combinations(range(len(terms)), 2), key=cost)
        terms[first] = _contract(terms[first], terms[second], needed(first, second), extents)
        del terms[second]
    return terms[0]


def _contract(a: _Term, b: _Term, needed: str, extents: dict[str, int]) -> _Term:
    shared = _among(a.labels, b.labels)
    batch, summed = _among(needed, shared), _among(shared, set(shared) - set(needed))
    rows, columns = (_among(needed, set(term.labels) - set(shared)) for term in (a, b))
    m, n, k = (math.prod(extents[it] for it in labels) for labels in (rows, columns, summed))
    if min(m, n) < _NARROWEST_MATRIX or k == 1 or m * n * k < _SMALLEST_PRODUCT:
        labels = _among(needed, a.labels + b.labels) + summed
        return _keeping(_Term((a.aligned(labels) * b.aligned(labels)).window, labels), needed)
    if needed.index(columns[-1]) < needed.index(rows[-1]):
        # The transposed product is closer to the layout that is wanted.
        a, b, rows, columns, m, n = b, a, columns, rows, n, m
    stack = [extents[label] for label in batch]
    left = a.aligned(batch + rows + summed).reshape([*stack, m, k])
    right = b.aligned(batch + summed + columns).reshape([*stack, k, n])
    labels = batch + rows + columns
    return _Term((left @ right).reshape([extents[label] for label in labels]).window, labels)
