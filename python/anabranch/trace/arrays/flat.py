"""`array.flat`, as far as it is used for indexing."""

from typing import Any, NoReturn

import numpy as np

from anabranch.trace.arrays.operands import type_of
from anabranch.trace.record import current
from anabranch.trace.values import Opaque, TracedArray, apply


def _refuse(*_: object) -> NoReturn:
    current().refuse("it uses an array's flat for more than plain indexing")


class Flat:
    def __init__(self, array: TracedArray) -> None:
        self._array = array

    __iter__ = __eq__ = __ne__ = __repr__ = __getattr__ = _refuse

    def _line(self, index: Any) -> Any:
        if isinstance(index, Opaque) or type_of(index) in (type(None), tuple, list, bool, np.bool):
            _refuse()
        return apply(np.reshape, self._array, -1)

    def __getitem__(self, index: Any) -> Any:
        return self._line(index)[index].copy()

    def __setitem__(self, index: Any, value: Any) -> None:
        line = self._line(index)
        if line.window.storage is not self._array.window.storage or isinstance(value, Opaque):
            _refuse()
        # NumPy cycles through values of any other shape, instead of broadcasting them.
        if (shape := apply(np.shape, value)) and (
            isinstance(selected := line[index], Opaque) or selected.shape != shape
        ):
            _refuse()
        line[index] = value
