"""Records opaque operations with declared reads and writes, and replays them as a graph."""

from anabranch.recorder._buffers import Block
from anabranch.recorder._graph import Buffer, Edge, Node
from anabranch.recorder._plan import Plan
from anabranch.recorder._recorder import Recorder
from anabranch.report import Profile

__all__ = ["Block", "Buffer", "Edge", "Node", "Plan", "Profile", "Recorder"]
