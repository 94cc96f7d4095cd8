"""Joins the MPI job, and makes sure that no rank is left waiting for one that has gone."""

import atexit
import importlib.util
import os
import sys
import time
from types import TracebackType
from typing import TYPE_CHECKING, Any

from anabranch.errors import Error, error

if TYPE_CHECKING:
    from anabranch.mpi._channel import Channel

_LAUNCHED = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_LAST_WORDS = 0.5
"""Seconds for the launcher to pass on a rank's output, which an abort would cut off."""
_INSTALL = "pip install 'anabranch[mpi]'"


def join() -> "Channel | None":
    """None if this process is alone."""
    counts = (os.environ.get(name, "") for name in _LAUNCHED)
    launched = next((int(count) for count in counts if count.isdecimal()), 1)
    try:
        if launched == 1 and importlib.util.find_spec("mpi4py") is None:
            return None
        from mpi4py import MPI
    except (ImportError, RuntimeError) as cause:  # mpi4py raises the second if it finds no MPI.
        if launched == 1:
            return None
        message = f"{launched} processes were started, but MPI cannot be loaded: {_INSTALL}"
        raise error(ImportError, message) from cause
    if not MPI.Is_initialized():
        MPI.Init_thread()
        atexit.register(lambda: None if MPI.Is_finalized() else MPI.Finalize())
    if MPI.COMM_WORLD.Get_size() == 1:
        if launched > 1:
            raise error(
                RuntimeError,
                f"{launched} processes were started, but each is alone: the launcher belongs to "
                "another MPI than the one that mpi4py has loaded",
            )
        return None
    from anabranch.mpi._channel import Channel

    channel = Channel(MPI.COMM_WORLD.Dup(), MPI.Query_thread() == MPI.THREAD_MULTIPLE)
    _watch(MPI, channel)
    return channel


def _watch(mpi: Any, channel: "Channel") -> None:
    process, report = os.getpid(), sys.excepthook

    def abort(reason: str) -> None:
        print(f"anabranch: rank {channel.rank} {reason}; ending the job", file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(_LAST_WORDS)
        mpi.COMM_WORLD.Abort(1)

    def is_in_job() -> bool:
        return os.getpid() == process and not mpi.Is_finalized()

    def on_exception(
        kind: type[BaseException], value: BaseException, traceback: TracebackType | None
    ) -> None:
        report(kind, value, traceback)
        if is_in_job():
            abort(f"failed with {kind.__name__}: {value}")

    def on_exit() -> None:
        try:
            if is_in_job():
                channel.close()
        except Error as cause:
            abort(f"has ended too early: {cause}")

    sys.excepthook = on_exception
    atexit.register(on_exit)
