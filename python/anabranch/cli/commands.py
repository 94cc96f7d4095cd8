"""Each command gives its result twice: as fields for JSON, and as text."""

import statistics
import time
import zipfile
from argparse import Namespace
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from anabranch import files
from anabranch.cli import feeds as inputs
from anabranch.cli import machine
from anabranch.cli.progress import doing
from anabranch.compiling import compile as compile_model
from anabranch.compiling import load
from anabranch.errors import error
from anabranch.options import integer
from anabranch.program import Program, declared_inputs, saving
from anabranch.report.profile import printable

Result = tuple[dict[str, Any], str]

_BENCH_SECONDS, _FEWEST_RUNS, _MOST_SHOWN = 2.0, 5, 8
_USER_DEFINED = 2


def info(arguments: Namespace) -> Result:
    facts = machine.describe()
    return facts, machine.to_text(facts)


def run(arguments: Namespace) -> Result:
    if (arguments.output or "").lower().endswith(".npy"):
        raise error(ValueError, f"the outputs make a .npz file, which {arguments.output} is not")
    program = _open(arguments)
    feeds = _feeds(program, arguments, makes_up=False)
    with doing("running"):
        results = dict(zip(_output_names(program), map(_on_host, program.run(feeds)), strict=True))
    if arguments.output is not None:
        with files.replacing(arguments.output) as file, zipfile.ZipFile(file, "w") as archive:
            for name, array in results.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, _storable(array), allow_pickle=False)
    outputs, lines = [], []
    for name, array in results.items():
        outputs.append({"name": name, "dtype": str(array.dtype), "shape": array.shape})
        values = " ".join(map(str, array.flat[:_MOST_SHOWN])) + " ..." * (array.size > _MOST_SHOWN)
        lines.append(printable(f"{name}  {array.dtype}{list(array.shape)}  {values}"))
    lines += [f"wrote {arguments.output}"] * (arguments.output is not None)
    return {"outputs": outputs, "file": arguments.output}, "\n".join(lines)


def explain(arguments: Namespace) -> Result:
    program = _open(arguments, dump=arguments.dump)
    feeds = _feeds(program, arguments)
    with doing("planning"):
        report = program.explain(feeds)
    if arguments.output is not None:
        report.save(arguments.output)
    counts = "name kernels partitions streams events arena_bytes lower_bound_bytes".split()  # noqa: SIM905
    lists = ("fallbacks", "refused_fusions", "scope_fusions", "loops", "boundaries")
    fields = {name: getattr(report, name) for name in counts}
    fields |= {name: [*map(asdict, getattr(report, name))] for name in lists}
    return fields, str(report) if arguments.output is None else f"wrote {arguments.output}"


def bench(arguments: Namespace) -> Result:
    runs = arguments.runs if arguments.runs is None else integer("--runs", arguments.runs, 1)
    start = time.perf_counter()
    program = _open(arguments)
    loading = time.perf_counter() - start
    feeds = _feeds(program, arguments)

    def timed() -> float:
        start = time.perf_counter()
        for result in program.run(feeds):
            if arguments.device != "cpu":
                _on_host(result)
        return time.perf_counter() - start

    with doing("compiling"):
        first = timed()
    with doing("timing"):
        for _ in range(arguments.warm_up):
            timed()
        times: list[float] = []
        deadline = time.perf_counter() + _BENCH_SECONDS
        while len(times) < (runs or _FEWEST_RUNS) or (not runs and time.perf_counter() < deadline):
            times.append(timed())
    seconds = {"load": loading, "first run": first, "median": statistics.median(times)}
    seconds |= {"fastest": min(times), "slowest": max(times)}
    fields: dict[str, Any] = {f"{it.replace(' ', '_')}_seconds": seconds[it] for it in seconds}
    fields["runs"] = len(times)
    lines = [f"{name:<11}{1e3 * value:>12.3f} ms" for name, value in seconds.items()]
    lines.append(f"{'runs':<11}{len(times):>12}")
    if arguments.profile or arguments.trace is not None:
        with doing("profiling"):
            profile = program.profile(feeds, runs=min(len(times), 100), warm_up=1)
        if arguments.trace is not None:
            profile.save(arguments.trace)
        if arguments.profile:
            fields |= {"ops": profile.by_op(), "scopes": profile.by_scope()}
            fields["streams"] = profile.by_stream()
            lines += "", str(profile)
    return fields, "\n".join(lines)


def compile(arguments: Namespace) -> Result:
    program, output = _open(arguments), Path(arguments.output)
    if arguments.feed or arguments.shape:
        with doing("compiling"):
            program.explain(_feeds(program, arguments))
    with doing("saving"):
        program.save(output)
    size = output.stat().st_size
    return {"file": str(output), "bytes": size}, f"wrote {output}, {size:,} bytes"


def _open(arguments: Namespace, **options: Any) -> Program:
    for output in filter(None, (getattr(arguments, it, None) for it in ("output", "trace"))):
        with suppress(OSError):
            if Path(output).samefile(arguments.model):
                raise error(ValueError, f"{output} is the model itself")
    options |= {"device": arguments.device, "threads": arguments.threads}
    is_saved = saving.is_saved(arguments.model) or arguments.model.endswith(".anabranch")
    with doing("loading"):
        return (load if is_saved else compile_model)(arguments.model, **options)


def _feeds(program: Program, arguments: Namespace, makes_up: bool = True) -> dict[str, Any]:
    return inputs.gather(declared_inputs(program), arguments.feed, arguments.shape, makes_up)


def _output_names(program: Program) -> list[str]:
    given = program.output_names
    return [f"{name}#{at}" if name in given[:at] else name for at, name in enumerate(given)]


def _on_host(value: Any) -> Any:
    array = value if isinstance(value, np.ndarray) else getattr(value, "get", None)
    if array is None or isinstance(value, dict):
        raise error(TypeError, f"an output is a {type(value).__name__}, which needs the Python API")
    array = array() if callable(array) else array
    return array.astype(str) if array.dtype == object else array


def _storable(array: Any) -> Any:
    """A .npy file cannot name bfloat16 or the narrower types. Each of their values is a float32."""
    return array.astype(np.float32) if array.dtype.isbuiltin == _USER_DEFINED else array
