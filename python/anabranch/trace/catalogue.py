"""What is known about the NumPy functions that have no kernel.

A function that is listed nowhere is assumed to return shapes that depend on data. That is slower
to work with, and never wrong.
"""

import inspect
import math
import operator
from functools import cache
from typing import Any

import numpy as np

from anabranch.trace.arrays import operators
from anabranch.trace.arrays.operands import type_of
from anabranch.trace.values import Attribute, Kind, Method, Opaque, Traced, TracedArray, leaves


def _functions(module: object, names: str) -> set[object]:
    return {getattr(module, name) for name in names.split() if hasattr(module, name)}


def _methods(names: str) -> set[object]:
    return set(map(Method, names.split()))


@cache
def _fixed_by_shapes() -> set[object]:
    """Functions whose result's shapes and dtypes follow from those of all their arrays."""
    return (
        _functions(
            np,
            """allclose angle append argmax argmin argsort argpartition around array_equal
            array_equiv atleast_1d atleast_2d atleast_3d average block broadcast_arrays choose clip
            column_stack concatenate convolve copyto corrcoef correlate count_nonzero cov cross
            cumprod cumsum cumulative_prod cumulative_sum diff digitize dot dstack ediff1d einsum
            fix geomspace gradient hstack i0 inner interp isclose iscomplex isin isneginf isposinf
            isreal kron lexsort linspace logspace max amax mean median meshgrid min amin nan_to_num
            nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin nanpercentile
            nanprod nanquantile nanstd nansum nanvar outer partition percentile polyfit polyval prod
            ptp quantile ravel_multi_index round searchsorted select sinc sort sort_complex stack
            std sum any all take take_along_axis tensordot trapezoid unravel_index unwrap var vdot
            vstack""",
        )
        | _functions(
            np.linalg,
            """cholesky cond cross det eigh eigvalsh inv matmul matrix_norm matrix_rank multi_dot
            norm outer pinv qr slogdet solve svd svdvals tensordot tensorinv tensorsolve vecdot
            vector_norm""",
        )
        | _methods(
            """all any argmax argmin argpartition argsort choose clip conj conjugate cumprod cumsum
            dot max mean min prod round searchsorted std sum take var"""
        )
        | {divmod}
    )


@cache
def _fixed_by_first() -> set[object]:
    """The same, provided that only the first argument is traced: the others give sizes."""
    return (
        _functions(
            np,
            """array_split broadcast_to delete diag diagflat diagonal dsplit expand_dims flip
            fliplr flipud histogram histogram_bin_edges hsplit insert matrix_transpose moveaxis
            packbits pad ravel repeat reshape resize roll rollaxis rot90 split squeeze swapaxes tile
            trace tril triu unpackbits unstack vander vsplit""",
        )
        | _functions(
            np.fft,
            """fft fft2 fftn fftshift hfft ifft ifft2 ifftn ifftshift ihfft irfft irfft2 irfftn rfft
            rfft2 rfftn""",
        )
        | _functions(np.linalg, "diagonal matrix_power matrix_transpose trace")
        | _functions(np.lib.stride_tricks, "sliding_window_view")
        | _methods("diagonal flatten ravel repeat reshape squeeze swapaxes trace view")
        | {Attribute("mT"), operator.getitem, float, complex}
    )


@cache
def _ready_for_extents() -> set[object]:
    """Functions whose implementations, unlike those not listed, allow for extents that vary."""
    return (
        _functions(
            np,
            """all allclose amax amin angle any append argmax argmin argwhere around array
            asanyarray asarray ascontiguousarray asfortranarray astype atleast_1d atleast_2d
            atleast_3d average bincount broadcast_to can_cast clip column_stack common_type
            concatenate copy copyto count_nonzero cumprod cumsum cumulative_prod cumulative_sum diag
            diagonal diff dot dstack empty_like expand_dims flatnonzero flip fliplr flipud full
            full_like hstack imag inner isclose iscomplexobj isneginf isposinf isrealobj isscalar
            iterable matrix_transpose matvec max mean min moveaxis nan_to_num nancumprod nancumsum
            nanmax nanmean nanmin nanprod nanstd nansum nanvar ndim nonzero ones_like outer prod ptp
            ravel real reshape result_type roll round select shape sinc size stack std sum swapaxes
            take trace transpose trapezoid tril triu var vdot vecdot vecmat vstack where
            zeros_like""",
        )
        | _functions(np.linalg, "matmul matrix_norm matrix_transpose norm vecdot vector_norm")
        | _methods(
            """all any argmax argmin astype clip conj conjugate copy cumprod cumsum diagonal dot
            fill flatten max mean min nonzero prod ravel reshape round std sum swapaxes take trace
            transpose var"""
        )
        | set(map(Attribute, ("T", "imag", "itemsize", "mT", "real", "shape", "size")))
        | {operator.getitem, operator.setitem, divmod, len}
    )


def takes_extents(function: Any) -> bool:
    return function in _ready_for_extents() or _ufunc_of(function) is not None


def picks_elements(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether no vector in the result is longer than all the arguments together."""
    return function in _PICKS and _named(function, args, kwargs).get("axis") is None


def has_fixed_type(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether the result's dtype and number of axes follow from those of the arguments."""
    if function in _SIZED_BY_VALUES or function is operator.getitem:
        return True
    is_known = _ufunc_of(function) is not None or function in _fixed_by_shapes()
    return is_known and has_fixed_shape(function, args, kwargs)


def may_return_view(function: Any) -> bool:
    """Whether a trial at one size cannot tell if the result is a view at another."""
    return function in _VIEWS_BY_SHAPE


_PICKS = _functions(
    np,
    """compress delete extract intersect1d setdiff1d setxor1d union1d unique unique_all
    unique_counts unique_inverse unique_values""",
) | _methods("compress")
_SIZED_BY_VALUES = _functions(
    np, "arange bincount compress delete empty eye insert linspace ones repeat unique zeros"
) | _methods("astype copy repeat")
_VIEWS_BY_SHAPE = _functions(np, "ravel reshape squeeze") | _methods("ravel reshape squeeze view")
_WRITES_FIRST = (
    _functions(np, "copyto fill_diagonal place put put_along_axis putmask")
    | _methods("fill partition put sort")
    | {operator.setitem}
)
_COPIES = _functions(
    np,
    """allclose append array_equal average bincount choose clip column_stack compress concatenate
    convolve corrcoef correlate cov cross delete digitize dot dstack extract full full_like hstack
    inner insert interp intersect1d isclose isin kron lexsort outer percentile polyfit polyval
    quantile repeat roll searchsorted select setdiff1d setxor1d stack take take_along_axis
    tensordot tile trapezoid union1d vdot vstack where""",
) | {np.linalg.solve, *_methods("clip compress dot repeat searchsorted take")}
_INTEGER_MATHS = _functions(math, "ceil comb factorial floor gcd isqrt lcm perm prod trunc")
_LOOKUPS = _functions(np, "digitize interp isin searchsorted") | _methods("searchsorted")
"""Every integer that these take is data, never a size."""
_ALWAYS_HAVE_AXES = _functions(
    np,
    """append argsort argwhere bincount concatenate cumsum flatnonzero hstack ravel repeat setdiff1d
    sort stack union1d vstack""",
) | _methods("argsort cumsum flatten ravel repeat")
_SIZE_PARAMETERS = {"axis", "axes", "n", "num", "deg", "bins", "shape", "dims", "keepdims"}
_DECLINED = _methods("byteswap dump dumps resize setfield setflags tofile") | {
    Attribute(name) for name in ("base", "ctypes", "data", "flags", "flat")
}


def _ufunc_of(function: Any) -> np.ufunc | None:
    candidates = (function, operators.UFUNCS.get(function), getattr(function, "__self__", None))
    return next((it for it in candidates if isinstance(it, np.ufunc)), None)


def only_writes(function: Any) -> bool:
    """Whether it updates its first argument and returns None."""
    return function in _WRITES_FIRST or (
        _ufunc_of(function) is not None and function.__name__ == "at"
    )


def declined_feature(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    """What keeps a call from being recorded, as the object of "it uses"."""
    if function in _DECLINED:
        # These expose or change more of an array than its elements.
        return f"an array's {function.name}"
    if kwargs.get("writeable"):
        return "a writeable view whose elements overlap"
    for name, value in _named(function, args, kwargs).items():
        if isinstance(value, TracedArray | Opaque) and _is_switch(function, name):
            return f"a value from an array as the argument {name}"
    return None


def _is_switch(function: Any, name: str) -> bool:
    """Whether a parameter can decide what the result consists of, or whether it is a view."""
    if name == "n":
        return function in (np.diff, np.linalg.matrix_power)
    is_flag = (it.name == name and type(it.default) is bool for it in _parameters(function))
    return name != "where" and any(is_flag)


def _parameters(function: Any) -> list[inspect.Parameter]:
    try:
        known = getattr(np, function.name) if isinstance(function, Method) else function
        return list(inspect.signature(known).parameters.values())
    except (AttributeError, TypeError, ValueError):
        return []


def _named(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    names = [it.name for it in _parameters(function) if it.kind < it.VAR_POSITIONAL]
    return dict(zip(names, args, strict=False)) | kwargs


def _positional_outputs(function: Any) -> slice:
    """Where `out` stands among the arguments of a ufunc, of its method or of its operator."""
    if isinstance(function, np.ufunc):
        return slice(function.nin, None)
    position = {"reduce": 3, "accumulate": 3, "reduceat": 4}.get(function.__name__)
    return slice(0) if position is None else slice(position, position + 1)


def written_arguments(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    if function in operators.IN_PLACE:
        first = args[0]
        return [first] if isinstance(first, TracedArray) and first.kind is Kind.ARRAY else []
    if _ufunc_of(function) is not None and not only_writes(function):
        outputs = (args[_positional_outputs(function)], kwargs.get("out"))
        return [leaf for leaf in leaves(outputs) if leaf is not None]
    named = _named(function, args, kwargs)
    if only_writes(function) or (function is np.nan_to_num and not named.get("copy", True)):
        return [args[0] if args else next(iter(kwargs.values()))]
    return [leaf for leaf in leaves(named.get("out")) if leaf is not None]


def has_fixed_shape(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if function in operators.UFUNCS:
        # Between Python numbers, even the type of the result can depend on the values.
        return any(issubclass(type_of(it), np.ndarray | np.generic) for it in args)
    if getattr(function, "__module__", None) == "math":
        return function not in _INTEGER_MATHS
    if isinstance(function, np.ufunc) or function in _LOOKUPS:
        return True
    named = _named(function, args, kwargs)
    # Bins can be given as a rule for their number, and a full fit has residuals only at full rank.
    if isinstance(named.get("bins"), str) or named.get("full"):
        return False
    # An integer scalar from an array could be an axis or a count.
    sizes = [leaf for name in _SIZE_PARAMETERS & named.keys() for leaf in leaves(named[name])]
    others = [leaf for leaf in leaves((args[1:], kwargs)) if isinstance(leaf, TracedArray)]
    if any(
        isinstance(it, TracedArray) and it.dtype.kind in "biu" and not it.shape
        for it in [*others, *sizes]
    ):
        return False
    if _ufunc_of(function) is not None or function in _fixed_by_shapes():
        return not any(isinstance(it, TracedArray) and it.dtype.kind in "biu" for it in sizes)
    gives_sizes = any(it.dtype.kind in "biu" for it in others)
    return function in _fixed_by_first() and not gives_sizes


def returns_no_view(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether the result is sure not to alias a traced array, without trying the call."""
    if function is operator.getitem and isinstance(args[0], TracedArray):
        index = args[1]
        items = index if isinstance(index, tuple) else (index,)
        by_array = any(_has_axes(item) for item in items)
        return by_array or (
            len(items) == args[0].ndim and all(isinstance(it, Traced | int) for it in items)
        )
    return (
        function is operator.getitem
        or only_writes(function)
        or function in _COPIES
        or _ufunc_of(function) is not None
    )


def _has_axes(value: object) -> bool:
    return (
        value.has_axes
        if isinstance(value, Opaque)
        else isinstance(value, TracedArray) and value.ndim > 0
    )


def keeps_axes(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether the result is sure to be an array with at least one axis."""
    if function is operator.getitem:
        items = args[1] if isinstance(args[1], tuple) else (args[1],)
        return _has_axes(args[0]) and any(isinstance(it, slice) or _has_axes(it) for it in items)
    if function in _ALWAYS_HAVE_AXES:
        return True
    ufunc = operators.UFUNCS.get(function, function)
    is_map = isinstance(ufunc, np.ufunc) and ufunc.signature is None and ufunc.nout == 1
    return (is_map or function in _methods("astype copy")) and any(map(_has_axes, args))


def view_is_writeable(name: str) -> bool:
    return name not in ("broadcast_to", "diag", "diagonal", "sliding_window_view")


def blames_arguments(cause: Exception, real: bool) -> bool:
    """Whether a trial's error is the user's, rather than due to dummy or read-only arrays."""
    if "read-only" in str(cause) or "writeable" in str(cause) or isinstance(cause, TypeError):
        return False
    words = ("shape", "dimension", "axis", "square", "same length")
    return real or (isinstance(cause, ValueError) and any(word in str(cause) for word in words))
