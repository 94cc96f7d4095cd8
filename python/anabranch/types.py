"""The types of what anabranch returns, for annotations and `isinstance`.

Their constructors are private, and later releases may give them more members.
"""

from anabranch.function import CacheInfo, JittedFunction
from anabranch.graph import LayoutConflict, Layouts, Node, Port
from anabranch.ops.rules import ArrayType
from anabranch.ops.user import RegisteredOp
from anabranch.partition import Partition
from anabranch.plan._packing import Packing
from anabranch.plan._scheduling import Arena, Schedule, Streams
from anabranch.program import Program
from anabranch.recorder._buffers import Block
from anabranch.recorder._graph import RecordedBuffer, RecordedEdge, RecordedOp
from anabranch.recorder._plan import RecorderPlan
from anabranch.report import Boundary, Fallback, Loop, Profile, RefusedFusion, Report, ScopeFusion
from anabranch.scopes._results import ScopeMatch
from anabranch.scopes._tree import Scope

__all__ = [
    "Arena",
    "ArrayType",
    "Block",
    "Boundary",
    "CacheInfo",
    "Fallback",
    "JittedFunction",
    "LayoutConflict",
    "Layouts",
    "Loop",
    "Node",
    "Packing",
    "Partition",
    "Port",
    "Profile",
    "Program",
    "RecordedBuffer",
    "RecordedEdge",
    "RecordedOp",
    "RecorderPlan",
    "RefusedFusion",
    "RegisteredOp",
    "Report",
    "Schedule",
    "Scope",
    "ScopeFusion",
    "ScopeMatch",
    "Streams",
]
