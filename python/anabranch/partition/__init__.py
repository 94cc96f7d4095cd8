"""Shares a graph out among engines. `rust/core/src/partition` has the algorithms.

| Module | Does |
|---|---|
| `engine` | What an engine is, the built-in ones, and the register |
| `offers` | Asks the engines which nodes they take, and at what cost |
| `assignment` | Gives each node an engine and a partition, and knows why |
| `parts` | One partition and its graph |
| `partitioning` | All partitions of a graph: splitting, rewriting and merging back |
"""

from anabranch.partition.engine import Engine, register_engine
from anabranch.partition.partitioning import Partitioning
from anabranch.partition.parts import Partition

__all__ = ["Engine", "Partition", "Partitioning", "register_engine"]
