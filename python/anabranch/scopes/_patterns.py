"""Patterns of scopes, checked and put into the form that Rust reads."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from anabranch.errors import error
from anabranch.graph import arguments
from anabranch.options import integer

Count: TypeAlias = int | tuple[int, int]
Batch: TypeAlias = "Pattern | Sequence[Pattern]"
Patterns: TypeAlias = "Pattern | Sequence[Pattern | Sequence[Batch]]"
Alternatives: TypeAlias = list[list[list[tuple[Any, ...]]]]

_ABSENT = -1


class Pattern:
    """The features that a scope must have, all of them.

    Args:
        ops: How many nodes of each op lie in it, at any depth. 0 or -1 forbids the op.
            `(num, step)` asks for at least one, and for a count that is `num` modulo `step`.
        attributes: By op, the values of attributes. Some node of that op, directly in the scope,
            must have each.
        suffix: Its last name.
        mask: A part of the last name of some scope below it.
        sub_types: How many scopes below it were given each sub type by earlier batches.
        sub_type: What the scopes that match are stamped with.
    """

    __slots__ = ("_fields", "_given")

    def __init__(
        self,
        *,
        ops: Mapping[str, Count] | None = None,
        attributes: Mapping[str, Mapping[str, bool | int | float | str]] | None = None,
        suffix: str = "",
        mask: str = "",
        sub_types: Mapping[str, Count] | None = None,
        sub_type: str = "",
    ) -> None:
        values = [
            (text("an op", op), text("an attribute's name", key), _attribute(key, value))
            for op, each in arguments.dictionary(attributes or {}, "attributes").items()
            for key, value in arguments.dictionary(each, f"the attributes of {op}").items()
        ]
        self._fields = (
            text("sub_type", sub_type),
            _counts("ops", ops),
            values,
            _counts("sub_types", sub_types),
            text("suffix", suffix),
            text("mask", mask),
        )
        given = {"ops": ops, "attributes": attributes, "suffix": suffix, "mask": mask}
        given |= {"sub_types": sub_types, "sub_type": sub_type}
        self._given = ", ".join(f"{key}={value!r}" for key, value in given.items() if value)

    def __repr__(self) -> str:
        return f"Pattern({self._given})"


def text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise error(TypeError, f"{what} must be a str, not {type(value).__name__}")
    return value


def _attribute(key: str, value: object) -> object:
    if not isinstance(value, int | float | str):
        kind = type(value).__name__
        raise error(TypeError, f"the attribute '{key}' must be a number or a str, not {kind}")
    return value


def _counts(what: str, counts: Mapping[str, Count] | None) -> list[tuple[str, int, int]]:
    fields = []
    for name, count in arguments.dictionary(counts or {}, what).items():
        num, step = count if isinstance(count, tuple) and len(count) == 2 else (count, 0)
        step = integer(f"the step of {name}", step)
        num = integer(f"the count of {name}", num, 0 if step else _ABSENT)
        if 0 < step <= num:
            raise error(ValueError, f"no count of {name} is {num} modulo {step}")
        fields.append((text(f"a key of {what}", name), max(num, 0), step))
    return fields


def alternatives(patterns: Patterns) -> Alternatives:
    """At each of the three levels, a pattern stands for a list of itself alone."""

    def items(level: Any) -> Sequence[Any]:
        if isinstance(level, Pattern):
            return [level]
        if not isinstance(level, list | tuple):
            raise error(TypeError, f"expected a Pattern or a list, not {type(level).__name__}")
        if not level:
            raise error(ValueError, "a list of patterns cannot be empty")
        return level

    def fields(pattern: object) -> tuple[Any, ...]:
        if not isinstance(pattern, Pattern):
            raise error(TypeError, f"a batch holds Patterns, not {type(pattern).__name__}")
        return pattern._fields

    return [[[*map(fields, items(batch))] for batch in items(it)] for it in items(patterns)]
