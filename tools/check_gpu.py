"""Checks the CUDA engine on a real GPU, in under 8 minutes: `python tools/check_gpu.py`.

It needs the wheel with its `cuda` extra, pytest, hypothesis and this checkout, but no network. It
runs the tests and compute-sanitizer side by side, and then the benchmarks alone. Each job is a
process with a deadline, so the others carry on past a failure, a crash or a hang. The summary is
written again after each job, and so outlives even this process.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
TESTS = ROOT / "tests" / "cuda"
SECONDS = {"machine": 20, "tests": 170, "facts": 35, "benchmarks": 230}
"""The parts, in order, and the most time that each may take."""
_NO_TESTS = 5
"""The status of pytest for a file that is skipped whole, as that of torch is without torch."""
SANITIZERS = ("memcheck", "racecheck", "synccheck")
SAMPLE = TESTS / "test_cuda_programs.py"
"""It has every kind of kernel, and no failure on purpose that a sanitizer would report."""

_MACHINE = """
import anabranch, cupy, numpy
from importlib import metadata
runtime = cupy.cuda.runtime
print("anabranch", anabranch.__version__, "- NumPy", numpy.__version__, "- CuPy", cupy.__version__)
for name in "cuda-bindings", "torch", "jax":
    print("-", name, next((it.version for it in metadata.distributions(name=name)), "is absent"))
print("- driver", runtime.driverGetVersion())
print("- card:", runtime.getDeviceProperties(runtime.getDevice())["name"].decode())
"""
_RESULT = re.compile(r"^(\S+::.*?) (PASSED|FAILED|ERROR|SKIPPED)\b", re.MULTILINE)
_STARTED = re.compile(r"^(\S+::\S+) *(?:$|Fatal|Timeout)", re.MULTILINE)
_MOST_LINES = 12


class Job(NamedTuple):
    name: str
    command: Sequence[str]
    is_quoted: bool = False
    """Whether its output goes into the summary, and not only into the log."""


class Outcome(NamedTuple):
    job: Job
    verdict: str
    seconds: float
    output: str
    errors: str = ""


def run(job: Job, deadline: float, environment: dict[str, str]) -> Outcome:
    if not job.command:
        return Outcome(job, "skipped", 0, "")
    if (start := time.monotonic()) >= deadline:
        return Outcome(job, "not reached", 0, "")
    # Files, since a pipe would stay open for as long as any grandchild lives.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                job.command,
                cwd=ROOT,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )
        except OSError as cause:
            return Outcome(job, f"could not start: {cause}", 0, "")
        try:
            status = process.wait(deadline - start)
            verdict = (
                f"crashed by signal {-status}" if status < 0 else "failed" if status else "passed"
            )
            if status == _NO_TESTS and "pytest" in job.command:
                verdict = "skipped"
        except subprocess.TimeoutExpired:
            verdict = "ran out of time"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        texts = []
        for file in (output, errors):
            file.seek(0)
            texts.append(file.read().decode(errors="replace"))
    return Outcome(job, verdict, time.monotonic() - start, *texts)


def details(outcome: Outcome) -> list[str]:
    """The lines that say what went wrong."""
    text = f"{outcome.output}\n{outcome.errors}"
    lines = re.findall(r"^(?:FAILED|ERROR|=========) .*", text, re.MULTILINE)
    lines += (f"it stopped in {name}" for name in _STARTED.findall(outcome.output)[-1:])
    return [line[:300] for line in lines[:_MOST_LINES] or text.strip().splitlines()[-3:]]


def summary(outcomes: Sequence[Outcome], rehearses: bool) -> str:
    cards = (card for it in outcomes for card in re.findall(r"- card: (.*)", it.output))
    card = "the simulator, whose figures mean nothing" if rehearses else next(cards, "no GPU")
    lines = [f"# anabranch on {card}", ""]
    lines += ["| Job | Verdict | Tests | Seconds |", "|---|---|---|---|"]
    for it in outcomes:
        counts = Counter(result.lower() for _, result in _RESULT.findall(it.output))
        tests = ", ".join(f"{count} {result}" for result, count in counts.items())
        lines.append(f"| {it.job.name} | {it.verdict} | {tests} | {it.seconds:.0f} |")
    for it in outcomes:
        parts = [it.output.strip()] if it.job.is_quoted else []
        if it.verdict != "passed" and (wrong := details(it)):
            parts.append("\n".join(["```text", *wrong, "```"]))
        if any(parts):
            lines += ["", f"## {it.job.name}", "", "\n\n".join(filter(None, parts))]
    return "\n".join(lines) + "\n"


def jobs(part: str, seconds: float, rehearses: bool) -> list[Job]:
    python = [sys.executable]
    module = [*python, str(TESTS / "simulated.py")] if rehearses else [*python, "-m"]
    small = ["--small"] if rehearses else []
    if part == "machine":
        return [Job(part, [*python, "-c", _MACHINE], True)]
    if part == "facts":
        return [Job(part, [*module, "benches.gpu_facts", *small], True)]
    if part == "benchmarks":
        return [Job(part, [*module, "benches.gpu", f"--seconds={seconds - 10}", *small], True)]
    pytest = [*python, "-m", "pytest", "-v", "--tb=short", "-p", "no:cacheprovider"]
    pytest += ["-o", "faulthandler_timeout=60"]
    beside = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin", "compute-sanitizer")
    sanitizer = [shutil.which(beside.name) or str(beside), "--error-exitcode=1"]
    # The engine provokes some errors of the API on purpose, to find out what can be captured.
    sanitizer.append("--report-api-errors=no")
    found = [Job(it, [*sanitizer, f"--tool={it}", *pytest, str(SAMPLE)]) for it in SANITIZERS]
    # A fault on the device spoils its whole process, so each file has its own.
    files = [*sorted(TESTS.glob("test_*.py")), ROOT / "tests" / "pytorch" / "test_torch_cuda.py"]
    uses_gpu = (it for it in files if it.stem != "test_cuda_shim")
    return [*(Job(it.stem, [*pytest, str(it)]) for it in uses_gpu), *found, collectives(rehearses)]


def collectives(rehearses: bool) -> Job:
    """On one rank for each GPU, but two at most."""
    script = [sys.executable, str(ROOT / "tests" / "machines" / "with_nccl.py")]
    if not (shutil.which("mpiexec") and find_spec("mpi4py")):
        return Job("collectives, which need mpiexec and mpi4py", [])
    ranks = min(len(list(Path("/dev").glob("nvidia[0-9]*"))), 2) or 1
    return Job("collectives", ["mpiexec", "-n", str(ranks), *script, *["--imitate"] * rehearses])


def check(parts: dict[str, tuple[float, list[Job]]], folder: Path, rehearses: bool) -> bool:
    """Whether every job passed. `parts` has the seconds and the jobs of each."""
    mode = "ANABRANCH_SIMULATE" if rehearses else "ANABRANCH_REQUIRE_GPU"
    environment = os.environ | {mode: "1", "PYTHONUNBUFFERED": "1", "COLUMNS": "250"}
    # Open MPI would refuse to start in a container, where the user is root.
    environment |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    folder.mkdir(parents=True, exist_ok=True)
    outcomes: list[Outcome] = []
    lock = Lock()

    def do(job: Job, deadline: float) -> None:
        outcome = run(job, deadline, environment)
        with lock, (folder / "log.txt").open("a" if outcomes else "w", encoding="utf-8") as log:
            outcomes.append(outcome)
            print(f"{job.name}: {outcome.verdict}", flush=True)
            log.write(f"##### {job.name}: {outcome.verdict}\n{outcome.output}\n{outcome.errors}\n")
            (folder / "summary.md").write_text(summary(outcomes, rehearses), encoding="utf-8")

    for seconds, some in parts.values():
        deadlines = [time.monotonic() + seconds] * len(some)
        with ThreadPoolExecutor(max(os.cpu_count() or 1, 2)) as pool:
            list(pool.map(do, some, deadlines))
    print(f"\n{summary(outcomes, rehearses)}\nThis summary and the whole log are in {folder}")
    return all(outcome.verdict in ("passed", "skipped") for outcome in outcomes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "target" / "gpu-check")
    parser.add_argument("--only", nargs="+", choices=list(SECONDS), default=list(SECONDS))
    parser.add_argument("--rehearse", action="store_true", help="on the simulator, at tiny sizes")
    options = parser.parse_args()
    parts = {
        part: (seconds, jobs(part, seconds, options.rehearse))
        for part, seconds in SECONDS.items()
        if part in options.only
    }
    sys.exit(not check(parts, options.out, options.rehearse))


if __name__ == "__main__":
    main()
