"""Records opaque operations with declared reads and writes, and replays them as a graph."""

from anabranch.recorder._recorder import Recorder

__all__ = ["Recorder"]
