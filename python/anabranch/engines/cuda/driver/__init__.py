"""Every call that touches a GPU. CuPy does what it can, and cuda.bindings and cuBLASLt the rest.

Nothing here decides anything, and each failure becomes an `ab.Error`.
"""

from anabranch.engines.cuda.driver.blas import Matrix, Product
from anabranch.engines.cuda.driver.device import (
    Device,
    DeviceArray,
    Memory,
    Stream,
    connect,
    current_ordinal,
    names,
)
from anabranch.engines.cuda.driver.graphs import Arguments, Capture, Executable, Graph, Handles
from anabranch.engines.cuda.driver.stopwatch import Stopwatch
from anabranch.engines.cuda.driver.tenancy import Stage, Tenancy

__all__ = [
    "Arguments",
    "Capture",
    "Device",
    "DeviceArray",
    "Executable",
    "Graph",
    "Handles",
    "Matrix",
    "Memory",
    "Product",
    "Stage",
    "Stopwatch",
    "Stream",
    "Tenancy",
    "connect",
    "current_ordinal",
    "names",
]
