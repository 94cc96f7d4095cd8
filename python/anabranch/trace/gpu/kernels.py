"""Records launches of CuPy's `RawKernel`s, `ElementwiseKernel`s and special functions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch import devices
from anabranch.codegen.llvm.elementwise import SCIPY_SPECIAL
from anabranch.trace import fallback, scalars
from anabranch.trace.arrays import nodes
from anabranch.trace.arrays.operands import deliver, dtype_of, operand, weak_type
from anabranch.trace.gpu.twins import CuPyFunction
from anabranch.trace.record import current
from anabranch.trace.values import Kind, Scalar, Traced, TracedArray, map_leaves
from anabranch.trace.views import DType, Place, Shape, broadcast_shapes


def is_kernel(value: object) -> bool:
    return type(value) in (devices.cupy().RawKernel, devices.cupy().ElementwiseKernel)


def record(function: CuPyFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    cupy = devices.cupy()
    recorders: dict[type, Callable[..., Any]] = {
        cupy.RawKernel: _raw,
        cupy.ElementwiseKernel: _elementwise,
        cupy.ufunc: _ufunc,
    }
    return recorders[type(function.original)](function, *args, **kwargs)


def _fixed(value: Any) -> Any:
    return value.concrete("the size of a launch") if isinstance(value, Traced) else value


def _arrays(function: CuPyFunction, args: tuple[Any, ...]) -> list[TracedArray]:
    if not all(isinstance(it, TracedArray | Scalar) or scalars.is_number(it) for it in args):
        current().refuse(f"{function.__name__} is given what is neither an array nor a number")
    return [it for it in args if isinstance(it, TracedArray) and it.kind is Kind.ARRAY]


def _launch(
    function: CuPyFunction, args: tuple[Any, ...], kwargs: dict[str, Any], written: list[Any]
) -> None:
    for target in written:
        nodes.writable(target).storage.place = Place.DEVICE
    fallback.emit(function, (args, map_leaves(_fixed, kwargs)), written, [])


def _raw(function: CuPyFunction, grid: Any, block: Any, args: Any, **options: Any) -> None:
    """Nothing says which arrays it writes, so that is all but an op's read-only inputs."""
    written = [it for it in _arrays(function, tuple(args)) if it.writeable]
    _launch(function, (*map_leaves(_fixed, (grid, block)), tuple(args)), options, written)


def _elementwise(function: CuPyFunction, *args: Any, **options: Any) -> Any:
    kernel = function.original
    _arrays(function, args)
    inputs, outputs = args[: kernel.nin], list(args[kernel.nin :])
    if len(args) not in (kernel.nin, kernel.nargs):
        raise TypeError(f"{kernel.name} takes {kernel.nin} or {kernel.nargs} arguments")
    if not outputs:
        pairs = [
            (parameter, it)
            for parameter, it in zip(kernel.in_params, inputs, strict=True)
            if isinstance(it, TracedArray) and it.kind is Kind.ARRAY
        ]
        size = _fixed(options.get("size"))
        shape = broadcast_shapes([(), *(it.shape for parameter, it in pairs if not parameter.raw)])
        named = {parameter.ctype: it.dtype for parameter, it in pairs}
        dtypes = [it.dtype or named.get(it.ctype) for it in kernel.out_params]
        if size is not None or any(it is None for it in dtypes):
            current().refuse(f"{kernel.name} needs to be given its outputs")
        outputs = _allocated(shape, dtypes)
    _launch(function, (*inputs, *outputs), options, outputs)
    if kernel.no_return:
        return None
    return outputs[0] if len(outputs) == 1 and not kernel.return_tuple else tuple(outputs)


def _allocated(shape: Shape, dtypes: list[Any]) -> list[TracedArray]:
    return [TracedArray(current().allocate(shape, np.dtype(dtype))) for dtype in dtypes]


def _ufunc(function: CuPyFunction, *args: Any, out: Any = None) -> Any:
    """One that NumPy lacks. Some have a generated kernel, and the others launch CuPy's."""
    ufunc = function.original
    _arrays(function, args)
    inputs, given = args[: ufunc.nin], args[ufunc.nin :] or out
    outputs = list(given if isinstance(given, tuple) else [given][: given is not None])
    loop = _loop(function, inputs)
    dtypes = loop[ufunc.nin :]
    if function.__name__ in SCIPY_SPECIAL:
        value = nodes.cast(operand(inputs[0], loop[0]), dtypes[0])
        result = nodes.elementwise(function.__name__, [value], dtypes[0], range(value.ndim))
        return deliver(result, outputs[0], "same_kind") if outputs else TracedArray(result)
    shape = broadcast_shapes([getattr(it, "shape", ()) for it in inputs])
    outputs = outputs or _allocated(shape, dtypes)
    _launch(function, (*inputs, *outputs), {}, outputs)
    return outputs[0] if ufunc.nout == 1 else tuple(outputs)


def _loop(function: CuPyFunction, inputs: tuple[Any, ...]) -> list[DType]:
    """The dtypes of the first loop that takes the inputs, which is the one that CuPy picks."""
    strong = [dtype_of(it) for it in inputs if not weak_type(it)]
    given = [
        np.result_type(*strong, weak()) if (weak := weak_type(it)) else dtype_of(it)
        for it in inputs
    ]
    for types in function.original.types:
        codes = types.replace("->", "")
        if set(codes) <= set("?bBhHiIlLqQefdFD") and all(map(np.can_cast, given, codes)):
            return [np.dtype(code) for code in codes]
    raise TypeError(f"{function.__name__} takes no {', '.join(map(str, given))}")
