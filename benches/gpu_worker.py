"""One contender's process: it compiles and checks its programs, waits for its turn, and times them.

Each outcome is printed at once as a line of JSON, so a crash loses only what had not been done.
"""

import json
import statistics
import sys
import time
import traceback
from typing import Any

import numpy as np

from anabranch import devices
from benches import gpu_programs
from benches.contenders import agrees, with_numpy
from benches.gpu_contenders import CONTENDERS, EAGER, Prepared
from benches.suite.program import Program

MARK = "outcome: "
READY = "ready"
COPY = "copy"

_ROUNDS = 7
_BATCH_SECONDS = 0.02
_MOST_QUEUED = 200
"""With many more, the driver's queue would fill, and the host's time be the device's."""


def tell(program: str, **fields: Any) -> None:
    print(f"{MARK}{json.dumps({'program': program, **fields})}", flush=True)


def prepare(contender: str, program: Program, size: str) -> Prepared:
    arguments, start = program.arguments(size), time.perf_counter()
    prepared = CONTENDERS[contender](program, arguments)
    found = [prepared.to_host(it) for it in prepared.call()]
    first_call = time.perf_counter() - start
    expected = with_numpy(program, program.arguments(size))()
    if not all(agrees(ours, theirs) for ours, theirs in zip(found, expected, strict=True)):
        raise AssertionError("the result is not NumPy's")
    moved = sum(np.asarray(it).nbytes for it in (*arguments, *expected))
    tell(program.name, first_call=first_call, bytes=moved)
    return prepared


def prepare_copy(size: str) -> Prepared:
    """The yardstick of bandwidth: one copy from device memory to device memory."""
    device = devices.driver().connect(devices.driver().current_ordinal())
    count, stream = 2**28 if size == "large" else 64, device.current_stream()
    target, source = device.allocate(count), device.allocate(count)
    tell(COPY, bytes=2 * count)
    return Prepared(
        lambda: device.copy(target.ptr, source.ptr, count, stream),
        lambda _: stream.synchronize(),
        np.asarray,
    )


def time_batch(prepared: Prepared, calls: int) -> tuple[float, float]:
    """Per call, the seconds until all were queued, and until all were done."""
    start = time.perf_counter()
    for _ in range(calls):
        last = prepared.call()
    queued = time.perf_counter()
    prepared.finish(last)
    return (queued - start) / calls, (time.perf_counter() - start) / calls


def measure(name: str, prepared: Prepared, size: str) -> None:
    if size == "small":
        batches = [time_batch(prepared, 1)]
    else:
        time_batch(prepared, 5)  # Some record their graphs only in the second or third call.
        calls = min(max(int(_BATCH_SECONDS / time_batch(prepared, 3)[1]), 3), _MOST_QUEUED)
        batches = [time_batch(prepared, calls) for _ in range(_ROUNDS)]
    host, seconds = map(statistics.median, zip(*batches, strict=True))
    tell(name, host=host, seconds=seconds)


def work(contender: str, names: list[str], size: str, seconds: float) -> None:
    """No program is begun after `seconds`."""
    deadline, prepared = time.monotonic() + seconds, {}

    def attempt(name: str, action: Any, *arguments: Any) -> Any:
        try:
            return action(*arguments)
        except Exception as failure:
            traceback.print_exc()
            tell(name, failure=f"{type(failure).__name__}: {failure}".splitlines()[0][:200])

    if contender == EAGER:
        prepared[COPY] = attempt(COPY, prepare_copy, size)
    for program in gpu_programs.ALL:
        if program.name in names and time.monotonic() < deadline:
            prepared[program.name] = attempt(program.name, prepare, contender, program, size)
    tell(READY)
    sys.stdin.readline()
    for name, it in prepared.items():
        if it is not None:
            attempt(name, measure, name, it, size)
