"""The planning algorithms alone, on bare arrays. Nodes are 0..n-1; edges are (m, 2) integers."""

from anabranch.plan._sorting import toposort

__all__ = [
    "toposort",
]
