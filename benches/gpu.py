"""jit on a GPU, beside CuPy, torch.compile and JAX: `python -m benches.gpu`.

Each contender has a process of its own. They compile side by side, and are then timed one at a
time, in batches that end with a wait for the device. A peer that is not installed is left out.
"""

import argparse
import json
import statistics
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from benches import gpu_programs as programs
from benches.gpu_contenders import COMPILERS, EAGER, ONE_STREAM, OURS
from benches.gpu_worker import COPY, MARK, READY, work
from benches.suite.program import Program
from benches.tables import Target, format_ratio, format_seconds, print_table, print_targets

Outcomes = dict[str, dict[str, dict[str, Any]]]
"""By contender and program."""

_SHARE_FOR_COMPILING = 0.75
_SHARE_FOR_BEGINNING = 0.55


class Worker:
    def __init__(self, contender: str) -> None:
        command = [sys.executable, *sys.orig_argv[1:], "--worker", contender]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, text=True, errors="replace", **pipes)
        self.outcomes: dict[str, dict[str, Any]] = defaultdict(dict)
        self._ready = threading.Event()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        for line in self.process.stdout or ():
            if MARK in line:
                fields = json.loads(line.partition(MARK)[2])
                self.outcomes[fields["program"]].update(fields)
                if fields["program"] == READY:
                    self._ready.set()
        self._ready.set()

    def wait_until_ready(self, deadline: float) -> None:
        if not self._ready.wait(deadline - time.monotonic()):
            self.process.kill()

    def take_turn(self, seconds: float) -> None:
        assert self.process.stdin is not None
        self.process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        self.process.kill()
        self._reader.join(1)


def run(contenders: Sequence[str], seconds: float) -> Outcomes:
    start = time.monotonic()
    workers = {name: Worker(name) for name in contenders}
    for worker in workers.values():
        worker.wait_until_ready(start + _SHARE_FOR_COMPILING * seconds)
    for number, worker in enumerate(workers.values()):
        worker.take_turn((start + seconds - time.monotonic()) / (len(workers) - number))
    return {name: worker.outcomes for name, worker in workers.items()}


def quickest(outcomes: Outcomes, contenders: Sequence[str], program: Program) -> float | None:
    found = (outcomes[it][program.name].get("seconds") for it in contenders if it in outcomes)
    return min(filter(None, found), default=None)


def speedups(outcomes: Outcomes, peers: Sequence[str], among: Sequence[Program]) -> list[float]:
    pairs = ((quickest(outcomes, peers, it), quickest(outcomes, [OURS], it)) for it in among)
    return [theirs / ours for theirs, ours in pairs if theirs and ours]


def share_of_copy(outcomes: Outcomes, contender: str, program: Program) -> float | None:
    """It counts each byte of the arguments and the results once."""
    ours, copy = outcomes[contender][program.name], outcomes[EAGER][COPY]
    if "seconds" not in ours or "seconds" not in copy:
        return None
    return ours["bytes"] / ours["seconds"] / (copy["bytes"] / copy["seconds"])


def targets(outcomes: Outcomes) -> Iterator[Target]:
    def least(text: str, values: list[Any], wanted: int, limit: float, shown: Any) -> Target:
        if len(values) < wanted or None in values:
            return Target(text, "not all measured", False)
        return Target(text, ", ".join(map(shown, values)), min(values) >= limit)

    group = programs.LAUNCH_BOUND
    gains = speedups(outcomes, [EAGER], group)
    yield least("10x CuPy on each launch-bound program", gains, len(group), 10, format_ratio)
    shares = [share_of_copy(outcomes, OURS, it) for it in programs.BANDWIDTH_BOUND]
    yield least("85% of copy bandwidth on each large kernel", shares, 1, 0.85, "{:.0%}".format)
    for package, peers in COMPILERS.items():
        gains = speedups(outcomes, peers, programs.ALL)
        text = f"Ahead of {package} in geometric mean, over {len(gains)} programs"
        yield least(text, gains and [statistics.geometric_mean(gains)], 1, 1, format_ratio)
    gains = speedups(outcomes, [ONE_STREAM], [programs.BRANCHY])
    yield least("1.3x from streams on the branchy network", gains, 1, 1.3, format_ratio)
    host = outcomes[OURS][programs.ONE_KERNEL.name].get("host")
    shown = "not measured" if host is None else format_seconds(host)
    yield Target("Under 15 µs of host time per call", shown, host is not None and host < 15e-6)


def report(outcomes: Outcomes, names: Sequence[str]) -> bool:
    """Whether anabranch ran every program, and got it right."""

    def cell(fields: dict[str, Any], key: str) -> str:
        missing = "failed" if "failure" in fields else "not reached"
        return format_seconds(fields[key]) if key in fields else missing

    for title, key in ("Per call", "seconds"), ("On the host", "host"), ("First", "first_call"):
        rows = ([name, *(cell(it[name], key) for it in outcomes.values())] for name in names)
        print_table((title, *outcomes), rows)
    if "seconds" in (copy := outcomes[EAGER][COPY]):
        print(f"A copy moves {copy['bytes'] / copy['seconds'] / 1e9:,.0f} GB/s.\n")
    print_targets(targets(outcomes))
    for contender, found in outcomes.items():
        for name in (name for name in found if "failure" in found[name]):
            print(f"- {contender} failed on {name}: {found[name]['failure']}")
    return all("seconds" in outcomes[it][name] for it in (OURS, ONE_STREAM) for name in names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", default=[it.name for it in programs.ALL])
    parser.add_argument("--seconds", type=float, default=240, help="the most time in all")
    parser.add_argument("--small", action="store_true", help="only show that it all works")
    parser.add_argument("--alone", action="store_true", help="leave torch and JAX out")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.programs) - {it.name for it in programs.ALL}:
        parser.error(f"there is no program {min(unknown)}")
    if options.worker:
        size = "small" if options.small else "large"
        return work(options.worker, options.programs, size, _SHARE_FOR_BEGINNING * options.seconds)
    packages = [] if options.alone else filter(find_spec, COMPILERS)
    contenders = [OURS, ONE_STREAM, EAGER, *(it for name in packages for it in COMPILERS[name])]
    sys.exit(not report(run(contenders, options.seconds), options.programs))


if __name__ == "__main__":
    main()
