"""The state of the simulated GPUs, and the work that they have yet to do."""

import itertools
import random
import threading
import weakref
from collections import Counter
from dataclasses import dataclass

from cuda.bindings import driver as bindings


class Violation(AssertionError):
    """What a GPU would fault on, or leave undefined."""


@dataclass
class Settings:
    seed: int = 0
    devices: int = 2
    memory: int = 8 << 30
    driver_version: int = 13_000
    bindings_version: int = bindings.CUDA_VERSION
    has_algorithms: bool = True
    """Whether cuBLASLt finds one for each product."""
    checks_signatures: bool = False


class Work:
    """`steps()` does it, and yields wherever other work may come between."""

    def __init__(self, steps, after):
        self.steps, self.after = steps, [it for it in after if it is not None]


def once(action, *arguments):
    def steps():
        action(*arguments)
        yield

    return steps


class Machine:
    def __init__(self):
        self.lock = threading.RLock()
        self.thread = threading.local()
        self._handles = itertools.count(0x1000, 0x10)
        self._objects = weakref.WeakValueDictionary()
        self.pending = {}
        """The work that has not run, as an ordered set."""
        self.on_idle = []
        self.on_activity = []
        self.reset(Settings())

    def reset(self, settings):
        self.settings, self.random = settings, random.Random(settings.seed)
        self.counts, self.signatures_checked = Counter(), set()
        self.pending.clear()

    @property
    def device(self):
        return getattr(self.thread, "device", 0)

    def register(self, value):
        self._objects[handle := next(self._handles)] = value
        return handle

    def find(self, handle, kind):
        if not isinstance(found := self._objects.get(int(handle)), kind):
            raise Violation(f"{int(handle):#x} is not a live {kind.__name__}")
        return found

    def attend(self):
        for callback in self.on_activity:
            callback()

    def complete(self, last):
        """Do this work and all that it follows, and nothing else."""
        needed, unseen = {}, list(last)
        while unseen:
            if (work := unseen.pop()) in self.pending and work not in needed:
                needed[work] = None
                unseen += work.after
        for work in needed:
            del self.pending[work]
        for _ in self.interleave(list(needed)):
            pass
        for work in needed:
            work.steps = work.after = None
        if not self.pending:
            for callback in self.on_idle:
                callback()

    def finish(self):
        with self.lock:
            self.attend()
            self.complete(list(self.pending))

    def interleave(self, works):
        """Run them in a random order that keeps to their `after`, as far as that is among them."""
        followers, blockers = {work: [] for work in works}, Counter()
        for work in works:
            for earlier in dict.fromkeys(it for it in work.after if it in followers):
                followers[earlier].append(work)
                blockers[work] += 1
        running = [(work, work.steps()) for work in works if not blockers[work]]
        # Fair choices alone would never let one branch get far ahead of another.
        position, patience = 0, self.random.choice((0.0, 0.9))
        while running:
            if position >= len(running) or self.random.random() >= patience:
                position = self.random.randrange(len(running))
            work, steps = running[position]
            if next(steps, StopIteration) is not StopIteration:
                yield
                continue
            del running[position]
            position = len(running)
            for follower in followers[work]:
                blockers[follower] -= 1
                if not blockers[follower]:
                    running.append((follower, follower.steps()))
            position += self.random.random() >= patience


machine = Machine()
