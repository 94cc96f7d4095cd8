"""Decides which of a function's loops and branches become regions.

Each is tried as one. If the trace is then refused, the site that is to blame gets a mark, and the
function is traced again from the start: a trace has no effects, so none is repeated or lost. Python
itself runs a marked site, which unrolls a loop.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from anabranch.trace.refusals import Foreign, OverBudget, Raises, Unrecordable
from anabranch.trace.views import Region

_MOST_TINY_TRIPS = 4
"""A loop of at most so many iterations is unrolled, for the sake of fusion."""
_MOST_COPIES = 32
"""Of one body, in a nest of such loops."""
_MANY_MARKS = 8
"""Each mark costs a new trace. After so many, short loops are unrolled without being tried."""


class Site(NamedTuple):
    """A loop or a branch in the source."""

    file: str
    line: int
    column: int
    kind: str
    carried: tuple[str, ...] = ()
    scratch: tuple[str, ...] = ()
    """The variables that it assigns: those that are read later, and the others."""
    foreign: tuple[str, ...] = ()
    """Those of them that are nonlocal."""
    stepped: tuple[str, ...] = ()
    """Those that it updates, as by `+=`."""
    stop: str | None = None
    """The flag that ends a loop early."""
    overwritten: tuple[str, ...] = ()
    """The carried variables that every iteration assigns before it reads them."""

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def is_loop(self) -> bool:
        return self.kind in ("for", "while")


Causes = frozenset[Site | None]
"""The sites that keep a value from being known while tracing. None stands for the caller's data."""


class Sites:
    """Lasts for all the traces of one call."""

    def __init__(self) -> None:
        self._marks: dict[Site, str] = {}
        self._peeled: set[Site] = set()
        self._not_tiny: set[Site] = set()
        self._pardoned: set[Site] = set()
        self.start()

    def start(self) -> None:
        self.outcomes: dict[tuple[Site, str | None], None] = {}
        """Each loop that was reached, with the reason if it was unrolled."""
        self.open: list[tuple[Site, Region]] = []
        """Those being recorded, each with the region around it."""
        self.unsettled: set[Site] = set()
        """The loops that change the type or shape of a variable."""
        self.places: dict[Site, list[Any]] = {}
        """What each was found to assign to, in objects from outside the function."""
        self.structures: dict[object, dict[str, Any]] = {}
        """By loop, those of the tuples that it leaves in variables that were not bound."""
        self.unconverted: dict[str, str] = {}
        """The lines of functions that run as they are, each with the reason."""
        self.unrolling: list[Site] = []
        self.causes: Causes = frozenset()
        """Of the value that the trace needed and could not have."""
        self._copying: list[tuple[Site, int]] = []
        self._failures: dict[BaseException, list[Site]] = {}
        self._insisted: dict[BaseException, Site] = {}
        self._has_changed = False

    def mark(self, site: Site) -> str | None:
        """Why Python has to run it, if it does."""
        return self._marks.get(site)

    def is_peeled(self, site: Site) -> bool:
        """Whether the first iteration is to be recorded ahead of the loop."""
        return site in self._peeled

    @property
    def most_tiny_trips(self) -> int:
        return _MOST_TINY_TRIPS if len(self._marks) < _MANY_MARKS else _MOST_COPIES

    def is_tiny(self, site: Site, trips: int) -> bool:
        return trips <= 1 or (trips <= self.most_tiny_trips and site not in self._not_tiny)

    def note(self, site: Site, why_unrolled: str | None) -> None:
        self.outcomes[site, why_unrolled] = None

    def may_go_on(self, trips: int | None) -> bool:
        """Whether a tiny loop, or a rolled one, may start inside the tiny ones being unrolled."""
        around = [it for it in self._copying if it[1] > 1]
        if trips is not None:
            fits = trips * math.prod(count for _, count in around) <= _MOST_COPIES
            around = [] if fits else around[:1]
        self._not_tiny.update(site for site, _ in around)
        self._has_changed |= bool(around)
        return not around

    @contextmanager
    def copying(self, site: Site, trips: int) -> Iterator[None]:
        self._copying.append((site, trips))
        try:
            yield
        finally:
            self._copying.pop()

    @contextmanager
    def recording(self, site: Site, region: Region) -> Iterator[None]:
        self.open.append((site, region))
        try:
            yield
        except BaseException as failure:
            self._failures.setdefault(failure, [it for it, _ in self.open])
            raise
        finally:
            self.open.pop()

    @contextmanager
    def insisting(self, site: Site) -> Iterator[None]:
        """Around what asks for the values that steer a marked site."""
        try:
            yield
        except BaseException as failure:
            self._insisted.setdefault(failure, site)
            raise

    def reconsider(self, failure: BaseException, reason: str) -> bool:
        """Change what may have made a trace fail. Tells whether there was anything."""
        around = self._failures.get(failure) or self._failures.get(failure.__cause__ or failure, [])
        if self._has_changed:
            return True
        if None in self.causes or isinstance(failure, OverBudget):
            return False
        if failure in self._insisted:
            reason = self._marks[self._insisted[failure]]
        if self._add_marks((it for it in self.causes if it is not None), reason):
            return True
        if isinstance(failure, Foreign):
            # Unless a branch skips it, no way of running the loops gets past it.
            return self._add_marks([it for it in around if not it.is_loop][-1:], reason)
        if unsettled := self.unsettled.intersection(around) - self._peeled:
            self._peeled |= unsettled
            return True
        if around:
            self._pardon(reason)
            return self._add_marks(around[-1:], reason)
        # What a loop has left behind may be at fault, unless the function itself gave up.
        may_be_stand_in = isinstance(failure.__cause__, TypeError | AttributeError | NameError)
        rolled = (site for site, why in self.outcomes if why is None)
        return (may_be_stand_in or not isinstance(failure, Raises | Exception)) and self._add_marks(
            rolled, reason
        )

    def _add_marks(self, sites: Iterable[Site], reason: str) -> bool:
        new = {it: reason for it in sites if it not in self._marks}
        self._marks |= new
        return bool(new)

    def _pardon(self, reason: str) -> None:
        """Unrolling an inner loop has not helped, so it gets one more chance."""
        for site in self._marks.keys() - self._pardoned:
            if self._marks[site] == reason and site.is_loop:
                self._pardoned.add(site)
                del self._marks[site]

    def explain(self, failure: Unrecordable) -> str:
        """The reason for a last refusal, with that for the mark that led to it."""
        reason, obstacle = failure.reason, self.unconverted.get(failure.location)
        if obstacle and (isinstance(failure, OverBudget) or reason.startswith("a condition")):
            return f"{reason}, and the function's loops and branches stay Python's: {obstacle}"
        marked = [it for it in self.unrolling if it in self._marks]
        site = marked[0] if marked and isinstance(failure, OverBudget) else None
        if (site := self._insisted.get(failure, site)) is None or self._marks[site] == reason:
            return reason
        subject = "loop cannot stay rolled" if site.is_loop else "branch cannot be recorded"
        return f"{reason}, and at line {site.line} the {subject}: {self._marks[site]}"
