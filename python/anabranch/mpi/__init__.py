"""Collectives among the processes of an MPI job: over MPI for host arrays, over NCCL for CuPy's.

Importing this joins the job, so every rank has to. With one process it needs no MPI.

| Module | Does |
|---|---|
| `_operations` | What each collective means, and checks of its arguments |
| `_ops` | Declares them as ops |
| `_recording` | Turns one into a start and a wait, for a plan or a recorder |
| `_transfers` | Begins and ends one on real arrays |
| `_channel` | Sends them in order and in batches, once all ranks agree |
| `_host`, `_device` | Move the bytes |
| `_job` | Joins the job, and ends it when a rank fails |
"""

from anabranch.mpi._ops import all_gather, all_reduce, broadcast, exchange, rank, size

__all__ = ["all_gather", "all_reduce", "broadcast", "exchange", "rank", "size"]
