"""Benchmarks. Run them from the repository root, as in `python -m benches.programs`."""

import os

# These pin OpenBLAS to kernels that may be slower than the host's own, which would flatter us.
# OpenBLAS reads them when NumPy loads, and this package is imported before any of its modules.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
