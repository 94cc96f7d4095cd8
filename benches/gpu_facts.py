"""What the CUDA engine assumes of a GPU and its driver: `python -m benches.gpu_facts`."""

import argparse
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import anabranch as ab
from anabranch.devices import cupy, to_device, to_host
from benches.tables import format_seconds, print_table

_SPIN = """
extern "C" __global__ void spin(float* x, long long turns) {
    for (float value = *x; turns > 0; --turns) *x = value = value * 0.5f + 1.0f;
}
"""


def seconds_of(call: Callable[[], object]) -> float:
    """The least of a few calls after the first two, each with a wait for the device."""
    times = []
    for _ in range(5):
        start = time.perf_counter()
        call()
        cupy().cuda.get_current_stream().synchronize()
        times.append(time.perf_counter() - start)
    return min(times[2:])


def require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


def count_up(x: Any, limit: Any) -> Any:
    return ab.while_loop(lambda it: it[0] < limit, lambda it: it + 1, x)


def setter(repeats: int) -> str:
    """The driver resolves `cudaGraphSetConditional` without cudadevrt"""
    function, x = ab.jit(count_up, strict=True), to_device(np.zeros(4))
    require(to_host(function(x, 7.0))[0] == 7, "the loop went wrong")
    require(not (found := function.explain(x, 7.0).fallbacks), str(found))
    return "yes"


def loop_cost(repeats: int) -> str:
    """An iteration of a WHILE node with a tiny body takes"""
    function, x = ab.jit(count_up, strict=True), to_device(np.zeros(4))
    long, short = (seconds_of(lambda n=n: function(x, n)) for n in (repeats + 1.0, 1.0))
    return format_seconds((long - short) / repeats)


def branch_cost(repeats: int) -> str:
    """The same with a branch in the body"""

    def body(x: Any) -> Any:
        return ab.cond(x[1] > 0, lambda: x + 1, lambda: x + 2)

    function = ab.jit(lambda x, n: ab.while_loop(lambda it: it[0] < n, body, x), strict=True)
    x = to_device(np.ones(4))
    long, short = (seconds_of(lambda n=n: function(x, n)) for n in (repeats + 2.0, 2.0))
    return format_seconds((long - short) / repeats)


def products_in_loops(repeats: int) -> str:
    """cuBLASLt can be captured into the body of a loop, and uses no TF32 unasked"""

    def power(a: Any, n: Any) -> Any:
        return ab.fori_loop(0, n, lambda _, it: it @ a, a)

    a = np.random.default_rng(0).standard_normal((128, 128), np.float32) / np.float32(11)
    exact, errors = power(a.astype(float), 3), []
    for tf32 in (False, True):
        function = ab.jit(power, strict=True, tf32=tf32)
        found = to_host(function(to_device(a), np.int64(3)))
        errors.append(np.abs(found - exact).max() / np.abs(exact).max())
        require(not function.explain(to_device(a), np.int64(3)).fallbacks, "the graph is split")
    require(errors[0] < 1e-5, f"the error is {errors[0]:.1e}")
    return f"yes: errors of {errors[0]:.1e}, and {errors[1]:.1e} with `tf32`"


def rounding(repeats: int) -> str:
    """Kernels keep subnormals, contract no products, and divide exactly"""

    def arithmetic(x: Any, y: Any) -> tuple[Any, ...]:
        return x * y + x, x / y, np.sqrt(x), x * 2.0**-20 * 2.0**-120

    for dtype in (np.float32, np.float64):
        x, y = np.random.default_rng(0).uniform(0.1, 2, (2, 4096)).astype(dtype)
        found = ab.jit(arithmetic, strict=True)(to_device(x), to_device(y))
        same = list(map(np.array_equal, map(to_host, found), arithmetic(x, y)))
        require(all(same), f"{np.dtype(dtype)}: {same}")
    return "yes"


def concurrency(repeats: int) -> str:
    """Of 2, 4, 8 and 16 independent branches of a graph, so many run at once"""
    spin, times = cupy().RawKernel(_SPIN, "spin"), {}
    for count in (1, 2, 4, 8, 16):
        recorder = ab.Recorder(streams=count)
        for _ in range(count):
            cell = to_device(np.zeros(1, np.float32))
            recorder.add(lambda x: spin((1,), (1,), (x, np.int64(100 * repeats))), writes=[cell])
        times[count] = seconds_of(recorder.run)
    return ", ".join(f"{count * times[1] / times[count]:.1f}" for count in list(times)[1:])


def refused_capture(repeats: int) -> str:
    """A call that CuPy cannot capture leaves the stream usable"""
    x, seen, recorder = to_device(np.ones(4)), [], ab.Recorder()
    recorder.add(lambda it: seen.append(float(to_host(it).sum())), reads=[x])
    with warnings.catch_warnings(action="ignore", category=ab.FallbackWarning):
        for _ in range(3):
            recorder.run()
    require(seen == [4, 4, 4] and len(recorder.fallbacks) == 1, f"{seen}, {recorder.fallbacks}")
    return "yes"


FACTS = setter, loop_cost, branch_cost, products_in_loops, rounding, concurrency, refused_capture


def rows(repeats: int, failures: list[Exception]) -> Iterator[tuple[str, str]]:
    for fact in FACTS:
        try:
            yield str(fact.__doc__), fact(repeats)
        except Exception as failure:
            traceback.print_exc()
            failures.append(failure)
            yield str(fact.__doc__), f"**no**: {failure!r}"[:300]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="only show that it all works")
    failures: list[Exception] = []
    print_table(("Assumption", "Found"), rows(2 if parser.parse_args().small else 2000, failures))
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
