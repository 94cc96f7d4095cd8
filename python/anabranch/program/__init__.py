"""Makes a program of a graph, and runs it.

| Module | Does |
|---|---|
| `preparation` | Takes a graph through the scope passes and the engines |
| `composites` | Defines the ops that the built-in passes make |
| `delegation` | Hands partitions to other engines |
| `foreign` | Runs a partition that such an engine has compiled |
| `steps` | Takes from a graph the nodes that have to run, in order |
| `feeds` | Checks a run's feeds against the graph's inputs |
| `operators` | Says what a program needs of ONNX's operators |
| `constants` | Folds those on constants |
| `evaluation` | Says what the steps mean, on real arrays or on the tracer's stand-ins |
| `recording` | Evaluates them on stand-ins, which gives the same record as `jit` makes |
| `foreign_calls` | Records a partition as one opaque call |
| `graph_function` | Makes of a graph the function that is traced |
| `tracing` | Fixes feeds that decide shapes, and hands constants to a plan |
| `stages` | Runs a graph as several plans, where one cannot hold it |
| `saving` | Writes it to a file, and reads it back |
| `program` | The program that `compile` returns |
"""

from anabranch.program.program import Program, declared_inputs, has_unknown_ops

__all__ = ["Program", "declared_inputs", "has_unknown_ops"]
