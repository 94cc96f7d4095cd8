"""The CUDA engine: a Plan becomes one CUDA graph over one arena.

`lowering` turns instructions into the `steps` of a graph, `replay` captures those, and `running`
is what a call goes through. Only `driver` touches the device.
"""
