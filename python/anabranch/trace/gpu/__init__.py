"""Tracing on a CUDA device, with CuPy's meaning of each operation.

CuPy follows NumPy, so its functions are recorded as their NumPy twins (`twins`), and `dialect`
makes up for the differences. `inputs` lifts device arrays, `kernels` records hand-written kernels,
and `calls` runs what has no kernel. The package is imported when a trace first meets CuPy.
"""
