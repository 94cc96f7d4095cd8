"""The run-time half of an opaque call: its arguments put back together, its results checked."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np

from anabranch.errors import error
from anabranch.trace.probe import Arguments
from anabranch.trace.script import Layout
from anabranch.trace.values import Kind, Traced, TracedArray, is_traced, leaves, map_leaves
from anabranch.trace.views import Array

Getter = Callable[[tuple[Any, ...]], Any]


class Invocation:
    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        operands: list[Traced],
        results: list[Layout | None] | None,
        location: str,
    ) -> None:
        """`operands` are the stand-ins among the arguments, in the order in which the executor
        passes their values. `results` has the layout of each leaf of the result that becomes a
        buffer; without it the result is kept as an object.
        """
        self._function, self._results, self._location = function, results, location
        getters = {id(it): _operand_getter(it, at) for at, it in enumerate(operands)}
        self._args = [_getter(argument, getters) for argument in arguments[0]]
        self._kwargs = {name: _getter(value, getters) for name, value in arguments[1].items()}
        self._first_array = sum(not isinstance(it, TracedArray) for it in operands)
        self._only_result = results[0] if results and len(results) == 1 else None
        self._takes_operands = (
            not self._kwargs
            and [*map(id, arguments[0])] == [*map(id, operands)]
            and all(map(_is_passed_as_it_is, operands))
        )

    def __call__(self, *operands: Any) -> Any:
        if self._takes_operands:
            result = self._function(*operands)
        else:
            kwargs = self._kwargs and {name: get(operands) for name, get in self._kwargs.items()}
            result = self._function(*[get(operands) for get in self._args], **kwargs)
        if self._results == []:
            return []
        if self._only_result is not None and type(result) is np.ndarray:
            return [self._buffer(result, self._only_result)]
        found = leaves(result) if isinstance(result, tuple | list) else (result,)
        if self._results is not None:
            pairs = zip(self._results, found, strict=False)
            return [self._buffer(leaf, layout) for layout, leaf in pairs if layout is not None]
        # The Plan reuses the bytes that it lent, so nothing may go on pointing at them.
        lent = operands[self._first_array :]
        for leaf in found:
            is_view = isinstance(leaf, np.ndarray) and leaf.base is not None
            if is_view and any(np.may_share_memory(leaf, array) for array in lent):
                raise error(
                    RuntimeError, "the call returned a view of its argument", self._location
                )
        return result

    def _buffer(self, value: Any, layout: Layout) -> Array:
        """The value as an array that the Plan may own. Usually it already is one."""
        array = np.asarray(value)
        if array.shape != layout.shape or array.dtype != layout.dtype:
            message = "the shape or dtype of the result depends on data"
            raise error(RuntimeError, message, self._location)
        if array.base is None and array.strides == layout.strides and array.flags.behaved:
            return array
        buffer: Array = np.ndarray(layout.shape, layout.dtype, strides=layout.strides)
        buffer[...] = array
        return buffer


def _is_passed_as_it_is(operand: Traced) -> bool:
    return not isinstance(operand, TracedArray) or (
        operand.kind is Kind.ARRAY and operand.dtype.isnative
    )


def _operand_getter(operand: Any, position: int) -> Getter:
    if _is_passed_as_it_is(operand):
        return itemgetter(position)
    dtype, kind = operand.dtype, operand.kind
    return lambda operands: kind.present(operands[position].view(dtype))


def _getter(argument: Any, getters: dict[int, Getter]) -> Getter:
    if isinstance(argument, Traced):
        return getters[id(argument)]
    if not is_traced(argument):
        constant = map_leaves(lambda it: it.copy() if isinstance(it, np.ndarray) else it, argument)
        return lambda _: constant
    template = map_leaves(lambda leaf: _getter(leaf, getters), argument)
    return lambda operands: map_leaves(lambda get: get(operands), template)
