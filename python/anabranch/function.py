"""`jit`, and the function object that it returns."""

import functools
import sys
import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from anabranch import _native, _pickles
from anabranch.decorated import Decorated
from anabranch.errors import FallbackWarning, error
from anabranch.files import AnyPath
from anabranch.naming import describe
from anabranch.options import (
    Options,
    checked_options,
    integer,
    is_switched_on,
)
from anabranch.patience import Patience
from anabranch.report import Fallback, Profile, Report
from anabranch.report.profile import measure, time_call
from anabranch.trace.compiler import compile_call
from anabranch.trace.conversion.excerpts import excerpts_for
from anabranch.trace.programs import Notes, plain_program

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")

_REMEMBERED_RETRACES = 100


@dataclass(frozen=True, kw_only=True)
class CacheInfo:
    __module__ = "anabranch.types"

    hits: int
    misses: int
    size: int
    max_size: int
    retraces: tuple[str, ...]
    """Why each trace after the first was needed, for the latest hundred."""


class JittedFunction(_native.Dispatcher, Decorated, Generic[P, R]):
    """A function with a cache of plans. A call that finds one never enters Python code here."""

    __module__ = "anabranch.types"

    __wrapped__: Callable[P, R]

    def __init__(self, function: Callable[P, R], options: Options, cache_size: int) -> None:
        # The attributes of any other callable are its state, of which a copy would go stale.
        updated = ("__dict__",) if isinstance(function, FunctionType) else ()
        functools.update_wrapper(self, function, updated=updated)
        self._options, self._cache_size = options, cache_size
        self._warned: set[str] = set()
        self.cache_clear()

    if TYPE_CHECKING:

        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(
        self: "JittedFunction[Concatenate[Any, Q], R]", instance: object, owner: type
    ) -> "JittedFunction[Q, R]": ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _BoundFunction(self, instance)

    def __repr__(self) -> str:
        return f"<jitted {self.__wrapped__!r}>"

    def _decorator(self) -> Callable[[Any], Any]:
        options = asdict(self._options) | {"cache_size": self._cache_size}
        options["reference"] = options.pop("engine") == "reference"
        del options["device"]
        return unpickler(self.__wrapped__, options)

    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> Report:
        """The report on the plan for these arguments. Nothing is run."""
        fitting = (it for it in list(self._programs) if it.misfit(args, kwargs) is None)
        notes: Notes = (next(fitting, None) or self._miss(args, kwargs)).notes
        report = notes.report
        return replace(report, fallbacks=list(report.fallbacks), loops=list(report.loops))

    def profile(self, /, *args: Any, runs: int = 10, warm_up: int = 5, **kwargs: Any) -> Profile:
        """Call it `warm_up` times, and then time each instruction over `runs` more calls."""
        code = getattr(self.__wrapped__, "__code__", None)
        own = (
            code.co_varnames[len(args) : code.co_argcount + code.co_kwonlyargcount] if code else ()
        )
        if taken := sorted({"runs", "warm_up"}.intersection(own)):
            advice = "pass it by position, or bind it with functools.partial"
            raise error(TypeError, f"profile takes the keyword {taken[0]!r} for itself: {advice}")
        return measure(lambda: [time_call(self, args, kwargs)[1]], runs, warm_up)

    def cache_info(self) -> CacheInfo:
        return CacheInfo(
            hits=self._hits,
            misses=self._misses,
            size=len(self._programs),
            max_size=self._cache_size,
            retraces=tuple(self._retraces),
        )

    def cache_clear(self) -> None:
        """Forget all plans and counts, and free the arenas."""
        self._programs.clear()
        self._free_arenas()
        self._workspaces: dict[int, list[Any]] = {}
        self._hits = self._misses = 0
        self._retraces: deque[str] = deque(maxlen=_REMEMBERED_RETRACES)
        self._int_values: dict[str, set[int]] = {}
        self._patience = Patience()
        self._may_guess = True
        self._plain: _native.Program | None = None
        """Takes the calls that fit no plan while tracing is paused. It is never in the cache."""

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> _native.Program:
        """Compile a program for a call that fits none. Threads that miss together each do."""
        if self._plain is not None and self._patience.is_paused(args):
            return self._plain
        function, reason = self.__wrapped__, self._reason(args, kwargs)
        program = compile_call(
            function,
            args,
            kwargs,
            self._options,
            self._int_values,
            self._object_to,
            self._workspaces,
            self._may_guess,
        )
        refusal: Fallback | None = program.notes.refusal
        if refusal is not None:
            self._object_to(refusal)
        self._misses += 1
        if reason is not None:
            self._retraces.append(reason)
        if program.misfit(args, kwargs) is not None:
            return self._pause(refusal or self._refusal("its inputs change while it is traced"))
        if self._patience.is_spent_by_refusals(refusal is not None) and refusal is not None:
            self._pause(refusal)
        self._programs.insert(0, program)
        if len(self._programs) > self._cache_size:
            self._evict(args, reason)
        return program

    def _stop_guessing(self, reason: str) -> None:
        """A run has found a guess wrong and has been undone. The call is about to start again."""
        self._may_guess = False
        self._programs[:] = [it for it in list(self._programs) if not it.notes.has_guesses]
        self._retraces.append(reason)

    def _evict(self, args: tuple[Any, ...], reason: str | None) -> None:
        del self._programs[self._cache_size :]
        self._free_arenas()  # They may have grown for the plan that just left.
        if self._patience.is_spent_by_evictions(args, self._hits):
            refusal = self._refusal(f"it is traced again and again, lately because {reason}")
            if self._options.strict:
                self._warn(refusal, "is slow", RuntimeWarning)
            else:
                self._pause(refusal)

    def _pause(self, refusal: Fallback) -> _native.Program:
        self._object_to(refusal)
        self._patience.pause()
        self._plain = plain_program(self.__wrapped__, refusal)
        return self._plain

    def _reason(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> str | None:
        """What keeps the call from the program that it gets furthest in."""
        misfits = [
            (position, it)
            for it in list(self._programs)
            if (position := it.misfit(args, kwargs)) is not None
        ]
        if not misfits:
            return None
        position, program = max(misfits, key=lambda entry: (entry[0] < 0, entry[0]))
        notes: Notes = program.notes
        return notes.tests.explain(position, args, kwargs)

    def _refusal(self, reason: str) -> Fallback:
        name, location = describe(self.__wrapped__)
        return Fallback(op=name, reason=reason, location=location)

    def _object_to(self, refusal: Fallback) -> None:
        if self._options.strict:
            raise error(
                RuntimeError, f"{refusal.op} cannot be compiled: {refusal.reason}", refusal.location
            )
        self._warn(refusal, "runs as plain Python", FallbackWarning)

    def _warn(self, refusal: Fallback, outcome: str, category: type[Warning]) -> None:
        if refusal.location not in self._warned:
            message = f"{refusal.location}: {refusal.op} {outcome}: {refusal.reason}"
            warnings.warn(message, category, stacklevel=caller_level())
            self._warned.add(refusal.location)


def unpickler(plain: Callable[..., Any], options: dict[str, Any]) -> Callable[[Any], Any]:
    """It can be pickled, and jits the unpickled function with these keywords."""
    restore, arguments = _pickles.reduced("function", options, excerpts_for(plain))
    return functools.partial(restore, *arguments)


def caller_level() -> int:
    """The `stacklevel` of the nearest frame outside the package."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("anabranch."):
        level, frame = level + 1, frame.f_back
    return level


class _BoundFunction(functools.partial[Any]):
    """A jitted method of one instance. Unlike `MethodType`, it passes the instance to `explain`."""

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.func, name)
        return (
            MethodType(member, self.args[0])
            if name in ("explain", "profile", "__wrapped__")
            else member
        )


@overload
def jit(
    fn: Callable[P, R],
    *,
    strict: bool = ...,
    threads: int | None = ...,
    streams: int | str = ...,
    memory_limit: int | None = ...,
    check: bool = ...,
    reference: bool = ...,
    cache_size: int = ...,
    tf32: bool = ...,
    dump: AnyPath | None = ...,
) -> JittedFunction[P, R]: ...
@overload
def jit(
    fn: None = None,
    *,
    strict: bool = ...,
    threads: int | None = ...,
    streams: int | str = ...,
    memory_limit: int | None = ...,
    check: bool = ...,
    reference: bool = ...,
    cache_size: int = ...,
    tf32: bool = ...,
    dump: AnyPath | None = ...,
) -> Callable[[Callable[P, R]], JittedFunction[P, R]]: ...
def jit(
    fn: Callable[P, R] | None = None,
    *,
    strict: bool = False,
    threads: int | None = None,
    streams: int | str = "auto",
    memory_limit: int | None = None,
    check: bool = False,
    reference: bool = False,
    cache_size: int = 64,
    tf32: bool = False,
    dump: AnyPath | None = None,
) -> Any:
    """Run a NumPy or CuPy function as a fused, planned graph, with the same results and effects.

    Args:
        fn: The function. Without it, `jit` returns a decorator.
        strict: Raise instead of running plain Python when the function cannot be recorded.
        threads: The most threads to use. By default, as many as the process may use.
        streams: The most streams that a plan may have, or "auto". With "auto" it has one, and
            one per label, unless more are expected to pay.
        memory_limit: The most bytes in the arena. The plan gives up concurrency to fit, or
            raises MemoryError before anything runs.
        check: Also run the plain function on every call, and raise at a difference.
        reference: Run the recorded ops one by one in NumPy, instead of as generated kernels.
        cache_size: The most plans to keep.
        tf32: On a GPU, let products of float32 matrices round their operands to 10 bits.
        dump: A folder, to which each new plan writes its graph after every pass.
    """
    options = checked_options(strict, threads, check, reference, streams, memory_limit, tf32, dump)
    cache_size = integer("cache_size", cache_size, 1)

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        if not callable(function):
            raise error(TypeError, f"jit needs a function, not {type(function).__name__}")
        if is_switched_on("ANABRANCH_DISABLE"):
            return function
        return JittedFunction(function, options, cache_size)

    return decorate if fn is None else decorate(fn)


jit.__module__ = "anabranch"
