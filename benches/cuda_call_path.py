"""Measure what a cached GPU call costs in Python and Rust. It needs no GPU, and uses none.

The plan is captured in the simulator. Then each function of CUDA is replaced by a built-in that
does nothing, and CuPy's pool by one that hands out the same block.
"""

import itertools
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import anabranch as ab
from anabranch import devices
from benches.overheads import scale_and_add
from benches.tables import format_seconds, print_table
from benches.timing import time_interleaved


def relax(u: Any) -> None:
    u[1:-1] = 0.5 * (u[2:] + u[:-2])


def main() -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests" / "cuda"))
    from cuda.bindings import driver
    from simulator import simulate

    with simulate():
        import cupy

        x, y = (devices.to_device(np.ones(8)) for _ in range(2))
        step, scale, factors = ab.jit(relax), ab.jit(scale_and_add), itertools.count(0.5)
        with (
            patch.multiple(cupy.cuda.runtime, graphLaunch=max, eventRecord=max, getDevice=int),
            patch.object(driver, "cuGraphExecKernelNodeSetParams", lambda *_: (0,)),
        ):
            step(x)
            block = scale(x, y, 0.5).data
            calls = {
                "In place, on the same array": lambda: step(x),
                "Two arrays, a new scalar and a result": lambda: scale(x, y, next(factors)),
            }
            with (
                patch.object(cupy.cuda.runtime, "setDevice", abs),
                patch.object(cupy.cuda, "get_current_stream", {0: cupy.cuda.Stream.null}.get),
                cupy.cuda.using_allocator({x.nbytes: block}.get),
            ):
                seconds = time_interleaved(calls, batch=1000)
    rows = ([name, format_seconds(time)] for name, time in seconds.items())
    print_table(["Call", "Host time without CUDA's own"], rows)


if __name__ == "__main__":
    main()
