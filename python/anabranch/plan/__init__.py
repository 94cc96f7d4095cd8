"""The planning algorithms alone, on bare arrays. Nodes are 0..n-1; edges are (m, 2) integers."""

from anabranch.plan._checking import check
from anabranch.plan._packing import pack
from anabranch.plan._partitioning import partition
from anabranch.plan._scheduling import schedule, streams
from anabranch.plan._sorting import order, toposort

__all__ = [
    "check",
    "order",
    "pack",
    "partition",
    "schedule",
    "streams",
    "toposort",
]

for _name in __all__:
    globals()[_name].__module__ = __name__
