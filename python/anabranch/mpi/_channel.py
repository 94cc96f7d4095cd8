"""Carries out collectives one after another, while the caller computes.

They travel in batches. Before a batch moves, one tiny all-reduce shows whether every rank has the
same. So ranks that disagree get an error, where MPI would hang or add up unrelated bytes. Where a
batch ends depends on the program alone and never on timing, so sums repeat bit for bit.
"""

import itertools
import threading
import time
from collections import deque
from collections.abc import Generator
from typing import Any

import numpy as np

from anabranch.errors import error
from anabranch.mpi import _host
from anabranch.mpi._operations import EXIT, Transfer, disagreement, fingerprint

BUCKET_BYTES = 256 << 10
"""All-reduces wait for company until they come to this, or until one is needed."""
_PAUSE = 500e-6
"""Seconds between the background thread's looks at MPI, which moves data only when it is asked."""
_IDLE_LOOKS = 20
"""It then sleeps until it is woken, which costs the waker more than a short step takes."""

Steps = Generator[Any, None, None]
"""Yields MPI requests, and is resumed when each has completed."""


class Channel:
    def __init__(self, communicator: Any, has_threads: bool) -> None:
        self._communicator, self._has_threads = communicator, has_threads
        self.rank, self.size = communicator.Get_rank(), communicator.Get_size()
        self.failure: BaseException | None = None
        """Once it is set, the ranks are out of step for good."""
        self._bucket: list[Transfer] = []
        self._bucket_bytes = 0
        self._batches: deque[list[Transfer]] = deque()
        self._steps: Steps | None = None
        self._request: Any = None
        self._queueing, self._driving = threading.Lock(), threading.Lock()
        self._has_work = threading.Event()
        self._thread: threading.Thread | None = None
        self._devices: Any = None

    def start(self, transfer: Transfer, in_background: bool = True) -> None:
        with self._queueing:
            if self.failure is not None:
                return  # The wait raises.
            self._bucket.append(transfer)
            self._bucket_bytes += transfer.data.nbytes
            if transfer.operation.name == "all_reduce" and self._bucket_bytes < BUCKET_BYTES:
                return
            self._close_bucket()
        if in_background and self._has_threads:
            with self._driving:
                self._advance()
            if self._thread is None:
                name = "anabranch-communication"
                self._thread = threading.Thread(target=self._work, name=name, daemon=True)
                self._thread.start()
            if not self._has_work.is_set():
                self._has_work.set()

    def finish(self, transfer: Transfer) -> Any:
        """Drives the channel from this thread, which has nothing better to do."""
        with self._queueing:
            if transfer in self._bucket:
                self._close_bucket()
        with self._driving:
            for turn in itertools.count():
                if transfer.is_done or self.failure is not None:
                    break
                self._advance()
                if turn > 10_000:  # The wait is a long one, so the core is better lent out.
                    time.sleep(_PAUSE)
        if not transfer.is_done:
            raise error(RuntimeError, str(self.failure) or "a collective was interrupted")
        return transfer.data

    def _close_bucket(self) -> None:
        self._batches.append(self._bucket)
        self._bucket, self._bucket_bytes = [], 0

    def _work(self) -> None:
        while self._has_work.wait():
            idle = 0
            while idle < _IDLE_LOOKS:
                time.sleep(_PAUSE)
                idle = 0 if self._batches else idle + 1
                if self._batches and self._driving.acquire(blocking=False):
                    try:
                        self._advance()
                    finally:
                        self._driving.release()
            self._has_work.clear()
            if self._batches:
                self._has_work.set()

    def _advance(self) -> None:
        """Goes as far as it can without waiting."""
        while self._batches and (self._request is None or self._request.Test()):
            if self.failure is not None:
                self._batches.clear()
                return
            try:
                self._steps = self._steps or self._carry_out(self._batches[0])
                self._request = next(self._steps, None)
            except BaseException as cause:
                self.failure, self._request = cause, None
                self._batches.clear()
                if not isinstance(cause, Exception):
                    raise
            if self._request is None and self.failure is None:
                self._steps = None
                self._batches.popleft()

    def _carry_out(self, batch: list[Transfer]) -> Steps:
        while batch and self.failure is None:
            count = yield from self._agree(batch)
            agreed, batch = batch[:count], batch[count:]
            if on_host := [it for it in agreed if not it.operation.on_device]:
                yield from _host.move(self._communicator, on_host)
            if on_device := [it for it in agreed if it.operation.on_device]:
                from anabranch.mpi._device import Devices

                self._devices = self._devices or Devices(
                    self._communicator, on_device[0].data.device
                )
                self._devices.move(on_device)
            for transfer in agreed:
                transfer.is_done = True

    def _agree(self, batch: list[Transfer]) -> Generator[Any, None, int]:
        """How many at the front of the batch every rank has. Ranks may cut batches differently."""
        operations, program = tuple(it.operation for it in batch), batch[0].program
        shared, balance = fingerprint(operations, self.rank)
        mine = (shared + (program or 0)) % 2**64
        totals = np.array([mine, balance], np.uint64)
        yield _host.add_up(self._communicator, totals)
        if totals.tolist() == [mine * self.size % 2**64, 0]:
            return len(batch)
        # Every rank has seen the difference, so all are here, and this blocks only briefly.
        programs, lists = zip(*self._communicator.allgather((program, operations)), strict=True)
        for parts in zip(*lists, strict=False):
            if (reason := disagreement(list(parts))) is not None:
                raise RuntimeError(f"the ranks' collectives differ: {reason}")
        known = {it: rank for rank, it in reversed(list(enumerate(programs))) if it is not None}
        if len(known) > 1:
            first, second, *_ = sorted(known.values())
            raise RuntimeError(
                f"the ranks' collectives differ: the compiled calls of rank {first} and rank "
                f"{second} both have {operations[0].shared} here, but not the same others"
            )
        return min(map(len, lists))

    def close(self) -> None:
        """Meets the other ranks at their ends, or tells them that this one has left early."""
        if self.failure is None:
            self.start(last := Transfer(EXIT, np.empty(0)), in_background=False)
            self.finish(last)
