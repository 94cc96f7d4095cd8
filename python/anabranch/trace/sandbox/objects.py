"""Stand-ins for objects, classes, modules and functions: Python's attribute protocol, replayed
with every value lifted and every method run inside the sandbox.
"""

import enum
import functools
from abc import ABCMeta
from collections.abc import Callable
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

from anabranch import _native
from anabranch.trace.refusals import Foreign
from anabranch.trace.script import Slot
from anabranch.trace.values import BINARY_OPERATORS, COMPARISONS

if TYPE_CHECKING:
    from anabranch.trace.sandbox.lifting import Sandbox

_MISSING: Any = object()
_DESCRIPTIVE = ("__name__", "__qualname__", "__doc__", "__module__")
_HEAP_TYPE = 1 << 9
_TUPLE_READERS = ("__contains__", "__getitem__", "__iter__", "__len__")


def class_member(kind: type, name: str, after: type | None = None) -> tuple[type, Any]:
    """The class that defines a member, and the member. `after` skips classes, as `super` does."""
    bases = kind.__mro__[0 if after is None else kind.__mro__.index(after) + 1 :]
    return next(
        ((base, vars(base)[name]) for base in bases if name in vars(base)), (object, _MISSING)
    )


def _raw_member(kind: type, name: str, after: type | None) -> Any:
    return class_member(kind, name, after)[1]


class Outside:
    """An object from outside, or (without a slot) one that the function has just constructed."""

    def __init__(self, sandbox: "Sandbox", value: Any, slot: Slot | None) -> None:
        self.sandbox, self.value, self.slot = sandbox, value, slot
        self.kind: type = type(value)
        self.assigned: dict[str, Any] = {}
        self.proxy: Any = None
        self._read: dict[str, Any] = {}
        self._callable: Callable[..., Any] | None = None

    @property
    def name(self) -> str:
        return self.kind.__name__ if self.slot is None else self.sandbox.name(self.slot)

    def refuse(self, action: str) -> NoReturn:
        if self.kind in (tuple, list, dict):
            self.sandbox.record.refuse(f"{self.name} has too many items to test on every call")
        self.sandbox.record.refuse(f"it {action} {self.name}, which cannot be recorded", Foreign)

    def get(self, name: str) -> Any:
        if name == "__class__":
            return self.sandbox.lift_constant(self.kind, self.kind.__name__)
        if isinstance(self.value, ModuleType):
            return self._module_member(name)
        if name.startswith("__array") and hasattr(self.kind, name):
            self.refuse("makes an array of")
        if self.slot is not None and self._is_built_in(name):
            return self.sandbox.lift_attribute(self.value, self.slot, name)
        if isinstance(self.value, type):
            return self._bound(self.value, name, None, None)
        if isinstance(_raw_member(self.kind, "__getattribute__", None), FunctionType):
            self.refuse("reads from")
        member = _raw_member(self.kind, name, None)
        if isinstance(member, property):
            return self._property(name)
        if name in self.assigned:
            return self.assigned[name]
        is_slot = isinstance(member, MemberDescriptorType) and self.kind.__flags__ & _HEAP_TYPE
        if self.slot is not None:
            stored = getattr(self.value, "__dict__", {}) if self.kind.__dictoffset__ else {}
            if (
                hasattr(self.value, name)
                if is_slot
                else name in stored and not hasattr(member, "__set__")
            ):
                if name not in self._read:
                    self._read[name] = self.sandbox.lift_attribute(self.value, self.slot, name)
                return self._read[name]
            self._require_absent(name, bool(is_slot))
        if member is not _MISSING and not is_slot:
            return self._bound(self.kind, name, None, self.proxy)
        self._require_absent_from_class(name)
        if self.defines("__getattr__"):
            return self.special("__getattr__")(name)
        if (
            class_member(self.kind, "__getattribute__")[0] is not object
            and self.slot is not None
            and hasattr(self.value, name)
        ):
            self.refuse("reads from")
        raise AttributeError(f"{self.kind.__name__!r} object has no attribute {name!r}")

    def stores(self, name: str) -> bool:
        """Whether the object from outside has the attribute as a value of its own."""
        if isinstance(_raw_member(self.kind, name, None), MemberDescriptorType):
            return self.slot is not None and hasattr(self.value, name)
        return self.slot is not None and bool(self.kind.__dictoffset__) and name in vars(self.value)

    def _property(self, name: str) -> Any:
        try:
            return self._bound(self.kind, name, None, self.proxy)
        except AttributeError:
            if not self.defines("__getattr__"):
                raise
        return self.special("__getattr__")(name)

    def _is_built_in(self, name: str) -> bool:
        """Whether reading the attribute runs no code of the user's, though it is not stored."""
        if isinstance(self.value, enum.Enum) and class_member(self.kind, name)[0] is enum.Enum:
            return name in ("name", "value")
        is_field = isinstance(self.value, tuple) and name in getattr(self.kind, "_fields", ())
        return name in _DESCRIPTIVE or (
            is_field and not isinstance(_raw_member(self.kind, name, None), property | FunctionType)
        )

    def _require_absent_from_class(self, name: str) -> None:
        tests, label = self.sandbox.tests, f"{self.kind.__name__}.{name}"
        found = tests.pure_call(hasattr, *map(tests.frame.constant, (self.kind, name)), name=label)
        tests.expect("is", found, hasattr(self.kind, name))

    def _require_absent(self, name: str, is_slot: bool) -> None:
        assert self.slot is not None
        tests, label = self.sandbox.tests, f"{self.name}.{name}"
        if is_slot:
            tests.expect(
                "is",
                tests.pure_call(hasattr, self.slot, tests.frame.constant(name), name=label),
                False,
            )
        elif self.kind.__dictoffset__:
            tests.expect("lacks", tests.attribute(self.slot, "__dict__", self.name), name)

    def _module_member(self, name: str) -> Any:
        namespace = self.sandbox.namespace(vars(self.value))
        # Asking first lets a package load a submodule lazily.
        if not namespace.has(name) and not (hasattr(self.value, name) and namespace.has(name)):
            self.sandbox.record.refuse(f"{self.name} has no global {name}")
        return namespace[name]

    def _bound(self, kind: type, name: str, after: type | None, instance: Any) -> Any:
        """A member of a class, as `instance` sees it, or the class itself if that is None."""
        sandbox, tests = self.sandbox, self.sandbox.tests
        member, label = _raw_member(kind, name, after), f"{kind.__name__}.{name}"
        constant = tests.frame.constant
        if member is _MISSING:
            sandbox.record.refuse(f"{label} does not exist")
        is_function = isinstance(member, FunctionType | _native.Dispatcher)
        is_wrapped = isinstance(member, staticmethod | classmethod | property)
        if after is None and not is_wrapped:
            slot = tests.attribute(constant(kind), name, label)
        else:
            slot = tests.pure_call(
                _raw_member, constant(kind), constant(name), constant(after), name=label
            )
        if is_wrapped:
            tests.expect("has_type", slot, type(member))
        if isinstance(member, property) and instance is not None:
            return sandbox.lift_attribute(member, slot, "fget", label)(instance)
        if type(member) is functools.cached_property and instance is not None:
            self.assigned[name] = sandbox.lift_attribute(member, slot, "func", label)(instance)
            return self.assigned[name]
        if isinstance(member, staticmethod | classmethod):
            function = sandbox.lift_attribute(member, slot, "__func__", label)
            is_static = isinstance(member, staticmethod)
            return (
                function
                if is_static
                else functools.partial(function, sandbox.lift_constant(kind, kind.__name__))
            )
        if member is object.__init__ or member is object.__setattr__:
            return member if instance is None else functools.partial(member, instance)
        if not is_function and hasattr(type(member), "__get__"):
            sandbox.record.refuse(f"it uses {label}, which cannot be recorded")
        lifted = sandbox.lift(member, slot)
        return (
            functools.partial(lifted, instance) if is_function and instance is not None else lifted
        )

    def inherited(self, name: str, after: type) -> Any:
        return self._bound(self.kind, name, after, self.proxy)

    def defines(self, name: str) -> bool:
        return isinstance(_raw_member(self.kind, name, None), FunctionType | _native.Dispatcher)

    def special(self, name: str) -> Any:
        owner = class_member(self.kind, name)[0]
        if owner is tuple and self.kind is not tuple and name in _TUPLE_READERS:
            assert self.slot is not None
            items = self.sandbox.lift_items(self.value, self.slot, lambda at: f"{self.name}[{at}]")
            return getattr(tuple(items.values()), name)
        if not self.defines(name):
            self.refuse(f"applies {name} to")
        return self._bound(self.kind, name, None, self.proxy)

    def set(self, name: str, value: Any) -> None:
        member = _raw_member(self.kind, name, None)
        if isinstance(self.value, ModuleType):
            self.sandbox.namespace(vars(self.value))[name] = value
        elif self.defines("__setattr__"):
            self.special("__setattr__")(name, value)
        elif isinstance(member, property) and member.fset is not None:
            self.sandbox.lift_constant(member.fset, f"{self.kind.__name__}.{name}")(
                self.proxy, value
            )
        elif isinstance(member, MemberDescriptorType) and self.kind.__flags__ & _HEAP_TYPE:
            self.assigned[name] = value
        elif (
            isinstance(self.value, type)
            or hasattr(member, "__set__")
            or not self.kind.__dictoffset__
        ):
            self.refuse("assigns to")
        else:
            self.assigned[name] = value

    def delete(self, name: str) -> None:
        if self.slot is None and name in self.assigned and not self.defines("__delattr__"):
            del self.assigned[name]
        else:
            self.special("__delattr__")(name)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(self.value, type):
            return self._construct(args, kwargs)
        if self._callable is None and self.slot is not None:
            self._callable = self.sandbox.callable_for(self.value, self.slot)
        if self._callable is None and not self.defines("__call__"):
            self.refuse("calls")
        return (self._callable or self.special("__call__"))(*args, **kwargs)

    def _construct(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        kind = self.value
        if kind is SimpleNamespace and not args:
            proxy = Proxy(Outside(self.sandbox, kind(), None))
            outside_of(proxy).assigned.update(kwargs)
            return proxy
        if (
            type(kind) not in (type, ABCMeta)
            or kind.__new__ is not object.__new__
            or hasattr(kind, "__del__")
        ):
            self.refuse("calls")
        instance = Outside(self.sandbox, object.__new__(kind), None)
        proxy = Proxy(instance)
        if args or kwargs or instance.defines("__init__"):
            instance.special("__init__")(*args, **kwargs)
        return proxy


class Proxy:
    """What the function holds of an `Outside`. Its `__dict__` is the assigned attributes, so that
    `object.__setattr__`, which frozen dataclasses use, works on it too.
    """

    __slots__ = ("__dict__", "_anabranch_outside")

    def __init__(self, outside: Outside) -> None:
        object.__setattr__(self, "_anabranch_outside", outside)
        outside.assigned, outside.proxy = object.__getattribute__(self, "__dict__"), self

    def __getattribute__(self, name: str) -> Any:
        return outside_of(self).get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        outside_of(self).set(name, value)

    def __delattr__(self, name: str) -> None:
        outside_of(self).delete(name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return outside_of(self).call(args, kwargs)

    def __enter__(self) -> Any:
        outside = outside_of(self)
        entered = outside.special("__enter__")()
        outside.sandbox.record.open_contexts += 1
        return entered

    def __exit__(self, *failure: Any) -> Any:
        outside = outside_of(self)
        outside.sandbox.record.open_contexts -= 1
        return outside.special("__exit__")(*failure)

    def __bool__(self) -> bool:
        outside = outside_of(self)
        for name in ("__bool__", "__len__"):
            if _raw_member(outside.kind, name, None) is not _MISSING:
                return bool(outside.special(name)())
        return True


def outside_of(proxy: Proxy) -> Outside:
    return object.__getattribute__(proxy, "_anabranch_outside")  # type: ignore[no-any-return]


def _forward(name: str, optional: bool) -> None:
    def method(proxy: Proxy, *args: Any) -> Any:
        outside = outside_of(proxy)
        owner, member = class_member(outside.kind, name)
        if optional and (
            member is _MISSING or (owner is object and name in ("__ne__", *_ORDERINGS))
        ):
            return object.__ne__(proxy, *args) if name == "__ne__" else NotImplemented
        if name in ("__eq__", "__hash__") and owner is object:
            outside.sandbox.compares_identities = True
            return member(proxy, *args)
        return outside.special(name)(*args)

    setattr(Proxy, name, method)


_ORDERINGS = ("__lt__", "__le__", "__gt__", "__ge__")
for _name in (*COMPARISONS, *(prefix + it for it in BINARY_OPERATORS for prefix in ("", "r", "i"))):
    _forward(f"__{_name}__", optional=True)
for _name in """abs complex contains delitem float format getitem hash index int invert iter
        len neg next pos repr reversed round setitem str""".split():  # noqa: SIM905
    _forward(f"__{_name}__", optional=False)
