"""What `explain` and `profile` return.

| Module | Does |
|---|---|
| `summary` | The report, and its text |
| `sections` | A plan's instructions, streams and arena, as data for the two below |
| `page`, `dot` | The report as HTML and for Graphviz |
| `profile` | Measured times, and their Chrome trace |
"""

from anabranch.report.profile import Profile
from anabranch.report.summary import Boundary, Fallback, Loop, RefusedFusion, Report, ScopeFusion

__all__ = ["Boundary", "Fallback", "Loop", "Profile", "RefusedFusion", "Report", "ScopeFusion"]
