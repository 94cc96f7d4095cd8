"""`register_op`, and the op that it returns."""

import functools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np

from anabranch import devices
from anabranch._native.limits import MOST_OUTPUTS
from anabranch.decorated import Decorated
from anabranch.errors import error
from anabranch.ops import journal, registry
from anabranch.ops.declaration import Array, Declaration, Function, is_masked
from anabranch.ops.engines import ENGINES, REGISTERED
from anabranch.ops.parameters import Parameters
from anabranch.ops.rules import LayoutRule, TypeRule

_RULES = {"same": ("first", "first"), "elementwise": ("broadcast", "common")}
_LAYOUTS: dict[object, Literal["spread", "stop"]] = {"default": "spread", None: "stop"}
_BY_NAME: dict[str, "RegisteredOp"] = {}
SELF_RECORDING: set[type] = set()
"""The types of op that add themselves to a `Recorder`, by their method `_add_to`."""


class RegisteredOp(Decorated):
    """A user's op. It never changes: registering its name again makes another."""

    __module__ = "anabranch.types"

    __wrapped__: Function

    def __init__(self, declaration: Declaration, parameters: Parameters, options: Any) -> None:
        functools.update_wrapper(self, declaration.reference, updated=())
        self.name = declaration.name
        self._declaration, self._parameters, self._options = declaration, parameters, options
        self._table = registry.declare(declaration)
        _BY_NAME[self.name] = self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs, attributes = self._bind(args, kwargs)
        if any(map(devices.is_cupy, inputs)):
            return joined(self._call_on_device(inputs, attributes))
        taken = [it for it in inputs if isinstance(it, np.ndarray)]
        results = []
        for result in self._apply(inputs, attributes):
            # As under `jit`, where a write to a result could not reach anything else.
            array = np.asarray(result, order="C")
            taken.append(array.copy() if overlaps(array, taken) else array)
            results.append(taken[-1] if array.ndim else array[()])
        return joined(results)

    def _call_on_device(self, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
        op = self._declaration
        if "cuda" in op.kernels:
            defaults = self._parameters.beside(len(inputs), op.defaults)
            results = self._split(op.kernels["cuda"](*inputs, **{**defaults, **attributes}))
            return [devices.cupy().array(it, order="C") for it in results]
        copies = [devices.to_host(it) for it in inputs]
        results = self._apply(copies, attributes)
        for position in op.writes:
            devices.assign(inputs[position], copies[position])
        return [devices.to_device(np.asarray(it, order="C")) for it in results]

    def __repr__(self) -> str:
        return f"<op {self.name!r}>"

    def _decorator(self) -> Callable[[Any], Any]:
        return functools.partial(register_op, self.name, **self._options)

    def _trace(self, inputs: list[Any], attributes: dict[str, Any]) -> Any:
        """The package's own ops may record a call in their own way, and return its results."""
        return NotImplemented

    def _bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The inputs, and the attributes that are given."""
        op, inputs, given = self._declaration, list(args), dict(kwargs)
        fewest, most = op.inputs
        for name in self._parameters.positional[len(args) : fewest]:
            if name not in given:
                raise error(TypeError, f"{op.name} needs the input {name!r}")
            inputs.append(given.pop(name))
        if not fewest <= len(inputs) <= (math.inf if most is None else most):
            expected = fewest if len(inputs) < fewest else f"at most {most}"
            raise error(TypeError, f"{op.name} takes {expected} inputs, not {len(inputs)}")
        for name in given:
            if name in self._parameters.positional[: len(inputs)]:
                raise error(TypeError, f"{op.name} is given {name!r} twice")
            if not op.takes(name):
                known = ", ".join((*op.required, *op.defaults)) or "none"
                raise error(TypeError, f"{op.name} has no attribute {name!r}; it takes {known}")
        if missing := [name for name in op.required if name not in given]:
            raise error(TypeError, f"{op.name} needs the attribute {missing[0]!r}")
        return inputs, given

    def _apply(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Sequence[Any]:
        """Calls the reference, and returns an item for each output."""
        op = self._declaration

        def run() -> Sequence[Any]:
            return self._split(op.reference(*inputs, **attributes))

        return run() if op.pure else journal.call(op, inputs, run)

    def _split(self, result: Any) -> Sequence[Any]:
        """One item for each output of what the reference or a kernel has returned."""
        count = self._declaration.outputs
        items = result if count > 1 and isinstance(result, tuple | list) else [result][:count]
        if len(items) != count or any(it is None for it in items):
            found = sum(it is not None for it in items)
            raise error(ValueError, f"{self.name} declares {count} outputs, but returned {found}")
        if any(map(is_masked, items)):
            raise error(TypeError, f"{self.name} returned a masked array, whose mask would be lost")
        return items


def joined(results: Sequence[Any]) -> Any:
    return tuple(results) if len(results) > 1 else next(iter(results), None)


def overlaps(array: Array, others: Iterable[Array]) -> bool:
    return any(np.may_share_memory(array, other) for other in others)


def registered(name: str) -> RegisteredOp | None:
    return _BY_NAME.get(name)


class _Options(TypedDict, total=False):
    infer: Literal["same", "elementwise"] | Function
    outputs: int
    writes: Iterable[int | str]
    pure: bool
    cost: float
    kernels: Mapping[str, Function] | None
    layout: Literal["default"] | Function | None


@overload
def register_op(name: str, reference: Function, **options: Unpack[_Options]) -> RegisteredOp: ...
@overload
def register_op(
    name: str, reference: None = None, **options: Unpack[_Options]
) -> Callable[[Function], RegisteredOp]: ...
def register_op(
    name: str,
    reference: Function | None = None,
    *,
    infer: Literal["same", "elementwise"] | Function = "same",
    outputs: int = 1,
    writes: Iterable[int | str] = (),
    pure: bool = True,
    cost: float = 20,
    kernels: Mapping[str, Function] | None = None,
    layout: Literal["default"] | Function | None = "default",
) -> Any:
    """Declare an op, which can then be called under `jit` and named in a `Graph`.

    Args:
        name: It replaces an earlier op of this name, unless that is built in.
        reference: The definition, on NumPy arrays. Its positional parameters are the inputs and
            its keywords the attributes. Without it, `register_op` returns a decorator.
        infer: The results' types. "same" is that of the first input, and "elementwise" broadcasts
            and promotes all inputs. A function is given each input's `(shape, dtype)` and any
            attributes that it names, and returns `(shape, dtype)` for each output.
        outputs: How many arrays it returns.
        writes: The inputs that it changes in place, by position or name. It may read them all.
        pure: False if it has state or effects beyond its inputs and outputs.
        cost: Time per element of its largest operand, in additions.
        kernels: By engine, a function like the reference, whose calls are compiled. That for
            "cuda" is given CuPy arrays and may launch `RawKernel`s. Without one, a GPU uses that
            for "cpu".
        layout: "default" gives all ports one layout, and None leaves them unrelated. A function
            is given the lists of the inputs' and the outputs' layouts, to fill in.
    """
    if not isinstance(name, str):
        raise error(TypeError, f"an op's name must be a string, not {type(name).__name__}")
    if not all(part.isidentifier() for part in name.replace("::", ".").split(".")):
        raise error(ValueError, f"{name!r} cannot name an op: use identifiers, joined by dots")
    _check(callable(infer) or infer in list(_RULES), "infer", "'same', 'elementwise' or a function")
    _check(callable(layout) or layout in list(_LAYOUTS), "layout", "'default', None or a function")
    _check(type(outputs) is int and 0 <= outputs <= MOST_OUTPUTS, "outputs", "a count")
    _check(isinstance(pure, bool), "pure", "True or False")
    _check(isinstance(cost, numbers.Real) and 0 <= cost < math.inf, "cost", "a number, at least 0")
    _check(isinstance(writes, Iterable) and not isinstance(writes, str), "writes", "a list")
    options: _Options = {
        "infer": infer,
        "outputs": outputs,
        "writes": tuple(writes),
        "pure": pure,
        "cost": cost,
        "kernels": _kernels({} if kernels is None else kernels, pure),
        "layout": layout,
    }

    def register(function: Function) -> RegisteredOp:
        if not callable(function):
            raise error(TypeError, f"{name} needs a function, not {type(function).__name__}")
        parameters = Parameters.of(function)
        written = _positions(options["writes"], parameters)
        if pure and not outputs and not written:
            raise error(ValueError, f"{name} has no outputs and no writes, so it needs pure=False")
        if outputs and not callable(infer) and parameters.inputs[1] == 0:
            raise error(ValueError, f"{name} has no inputs, so infer must be a function")
        for engine, kernel in (options["kernels"] or {}).items():
            if (missing := Parameters.of(kernel).first_missing(parameters)) is not None:
                raise error(TypeError, f"the {engine} kernel of {name} must take {missing!r} too")
        declaration = Declaration(
            name,
            "composite" if kernels else "opaque",
            function,
            TypeRule(infer, parameters, outputs) if callable(infer) else _rule(infer, outputs),
            inputs=(max(parameters.inputs[0], max(written, default=-1) + 1), parameters.inputs[1]),
            outputs=outputs,
            required=parameters.required(),
            defaults=parameters.defaults(),
            takes_any_attribute=parameters.takes_any_keyword,
            layout=LayoutRule(layout) if callable(layout) else _LAYOUTS[layout],
            writes=written,
            pure=pure,
            cost=min(math.ceil(cost), 2**31),
            kernels=options["kernels"] or {},
        )
        return RegisteredOp(declaration, parameters, options)

    return register if reference is None else register(reference)


register_op.__module__ = "anabranch"


def _rule(name: str, outputs: int) -> tuple[str, str] | Function:
    return _RULES[name] if outputs else lambda inputs, attributes: []


def _check(holds: bool, option: str, expected: str) -> None:
    if not holds:
        raise error(ValueError, f"{option} must be {expected}")


def _kernels(kernels: Mapping[str, Function], pure: bool) -> dict[str, Function]:
    names = [engine.name for engine in ENGINES if not engine.hosted] + list(REGISTERED)
    _check(
        isinstance(kernels, Mapping)
        and all(it in names and callable(kernels[it]) for it in kernels),
        "kernels",
        f"a dict of functions, with keys among {names}",
    )
    _check(
        type(kernels.get("cuda")).__name__ != "RawKernel",
        "the cuda kernel",
        "a function that takes the op's inputs and launches the RawKernel, with its grid",
    )
    _check(pure or not kernels, "an op with a kernel", "pure, since a kernel has no other effects")
    return dict(kernels)


def _positions(writes: Iterable[int | str], parameters: Parameters) -> tuple[int, ...]:
    names, most = parameters.positional, parameters.inputs[1]
    positions = set()
    for entry in writes:
        position = names.index(entry) if isinstance(entry, str) and entry in names else entry
        if type(position) is not int or position not in range(2**16 if most is None else most):
            raise error(ValueError, f"writes has {entry!r}, which is not an input")
        positions.add(position)
    return tuple(sorted(positions))
