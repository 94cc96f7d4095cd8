"""Carries out collectives one after another, while the caller computes.

They travel in batches. Before a batch moves, one tiny all-reduce shows whether every rank has the
same. So ranks that disagree get an error, where MPI would hang or add up unrelated bytes. Where a
batch ends depends on the program alone and never on timing, so sums repeat bit for bit.
"""

import threading
import time
from array import array
from collections import deque
from collections.abc import Generator
from typing import Any

import numpy as np

from anabranch.errors import error
from anabranch.mpi import _host
from anabranch.mpi._operations import EXIT, Operation, Transfer, disagreement, fingerprint

BUCKET_BYTES = 256 << 10
"""All-reduces and exchanges wait for company until they come to this, or until one is needed."""
_SOCIABLE = ("all_reduce", "exchange")
_EAGER_LOOKS = 10_000
"""After so many the wait is a long one, and the core is better lent out."""
_PAUSE = 500e-6
"""Seconds between the background thread's looks at MPI, which moves data only when it is asked."""
_IDLE_LOOKS = 20
"""It then sleeps until it is woken, which costs the waker more than a short step takes."""

Steps = Generator[list[Any], None, None]
"""Yields MPI requests, and is resumed when they have completed."""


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
        self._requests: list[Any] | None = None
        self._queueing, self._driving = threading.Lock(), threading.Lock()
        self._has_work = threading.Event()
        self._thread: threading.Thread | None = None
        self._devices: Any = None

    def start(self, transfer: Transfer, in_background: bool = True, is_last: bool = False) -> None:
        """`is_last` says that no company is to be expected."""
        operation = transfer.operation
        with self._queueing:
            if self.failure is not None:
                return  # The wait raises.
            if operation.name == "exchange" and not operation.on_device:
                _host.send(self._communicator, transfer)
            self._bucket.append(transfer)
            self._bucket_bytes += transfer.data.nbytes
            if not is_last and operation.name in _SOCIABLE and self._bucket_bytes < BUCKET_BYTES:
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

    def finish(self, transfer: Transfer) -> None:
        """Drives the channel from this thread, which has nothing better to do."""
        with self._queueing:
            if transfer in self._bucket:
                self._close_bucket()
        with self._driving:
            looks = 0
            while not transfer.is_done and self.failure is None:
                self._advance()
                if (looks := looks + 1) > _EAGER_LOOKS:
                    time.sleep(_PAUSE)
        if not transfer.is_done:
            raise error(RuntimeError, str(self.failure) or "a collective was interrupted")

    def _close_bucket(self) -> None:
        self._batches.append(self._bucket)
        self._bucket, self._bucket_bytes = [], 0

    def _work(self) -> None:
        while self._has_work.wait() and self.failure is None:
            idle = 0
            while idle < _IDLE_LOOKS and self.failure is None:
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
        """Goes as far as it can without waiting.

        After a failure the batches are kept, since MPI may still use their arrays.
        """
        while self._batches and self.failure is None:
            if self._requests and not _host.are_done(self._requests):
                return
            try:
                self._steps = self._steps or self._carry_out(self._batches[0])
                self._requests = next(self._steps, None)
                if self._requests is None:
                    self._steps = None
                    self._batches.popleft()
            except BaseException as cause:
                self.failure = cause
                if not isinstance(cause, Exception):
                    raise

    def _carry_out(self, batch: list[Transfer]) -> Steps:
        while batch:
            operations, program = tuple([it.operation for it in batch]), batch[0].program
            shared, balance = fingerprint(operations, self.rank)
            mine = (shared + (program or 0)) % 2**64
            totals = array("Q", (mine, balance))
            yield [_host.add_up(self._communicator, totals)]
            if totals[0] == mine * self.size % 2**64 and totals[1] == 0:
                agreed, batch = batch, []
            else:
                count = self._count_shared(operations, program)
                agreed, batch = batch[:count], batch[count:]
            on_host = [it for it in agreed if not it.operation.on_device]
            yield from _host.move(self._communicator, on_host)
            if len(on_host) < len(agreed):
                self._move_on_device([it for it in agreed if it.operation.on_device])
            for transfer in agreed:
                transfer.is_done = True

    def _move_on_device(self, transfers: list[Transfer]) -> None:
        from anabranch.mpi._device import Devices

        self._devices = self._devices or Devices(self._communicator, transfers[0].data.device)
        self._devices.move(transfers)

    def _count_shared(self, operations: tuple[Operation, ...], program: int | None) -> int:
        """How many at the front of a batch every rank has. Ranks may cut batches differently."""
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
