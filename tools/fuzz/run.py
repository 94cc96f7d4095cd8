"""Fuzzes the text-form parser or the saved-file reader, guided by coverage of the Rust and Python.

    pip install --group fuzz
    python tools/fuzz/run.py text --seconds 600
    python tools/fuzz/run.py saved --seconds 600

Anything but a result or an `ab.Error` is a finding, and so are a slow input and a huge allocation.
It stops at the first, and leaves it in target/fuzz. Name that file to run it again. Linux only.
"""

import argparse
import ctypes
import importlib.util
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import atheris

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "target" / "fuzz"
EXTENSION = FOLDER / "release" / "lib_native.so"
MOST_SECONDS_PER_INPUT = 3
MOST_BYTES = 2 << 30


def build() -> None:
    """The extension with libFuzzer's counters, and with every assertion on."""
    counters = ("level=3", "inline-8bit-counters", "pc-table", "trace-compares")
    flags = [
        "-Cpasses=sancov-module",
        *(f"-Cllvm-args=-sanitizer-coverage-{it}" for it in counters),
    ]
    settings = {"lto": "off", "opt-level": 1, "debug-assertions": True, "overflow-checks": True}
    options = [f"profile.release.{key}={json.dumps(value)}" for key, value in settings.items()]
    link = "-Clink-arg=" + importlib.util.find_spec("atheris.core_with_libfuzzer").origin
    for package, own in (("core", flags), ("bindings", [*flags, link])):
        options.append(f"profile.release.package.anabranch-{package}.rustflags={json.dumps(own)}")
    command = ["cargo", "build", "--release", "--locked", "-p", "anabranch-bindings"]
    command += ["-Zprofile-rustflags", "--target-dir", str(FOLDER)]
    command += [f"--config={it}" for it in options]
    variables = {
        "PYO3_PYTHON": sys.executable,
        "PYO3_BUILD_EXTENSION_MODULE": "1",
        "RUSTC_BOOTSTRAP": "1",  # Flags for single packages are not stable in cargo yet.
    }
    subprocess.run(command, cwd=ROOT, env=os.environ | variables, check=True)


def load_extension() -> None:
    """In place of the installed one."""
    # The extension brings in libFuzzer, which looks for a mutator only as it is loaded.
    ctypes.CDLL(
        importlib.util.find_spec("atheris.custom_mutator").origin, os.RTLD_GLOBAL | os.RTLD_LAZY
    )
    specification = importlib.util.spec_from_file_location("anabranch._native", EXTENSION)
    module = sys.modules[specification.name] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)


def within_budget(target: Callable[[bytes], None], seconds: float) -> Callable[[bytes], None]:
    """Budgets are in CPU time, so that a busy machine neither shortens a run nor fails it."""
    start, inputs = None, 0

    def attempt(data: bytes) -> None:
        nonlocal start, inputs
        began = time.process_time()
        target(data)
        if (taken := time.process_time() - began) > MOST_SECONDS_PER_INPUT:
            raise TimeoutError(f"{len(data)} bytes took {taken:.0f} s")
        start, inputs = start or began, inputs + 1
        if began - start > seconds:
            print(f"No finding in {inputs:,} inputs and {seconds:.0f} s of CPU time", flush=True)
            os._exit(0)

    return attempt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("target", choices=["text", "saved", "planned"])
    parser.add_argument("inputs", nargs="*", help="findings to run again")
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time")
    options = parser.parse_args()
    build()
    corpus = FOLDER / options.target
    flags = [
        f"-artifact_prefix={corpus}-",
        "-max_len=4096",
        "-timeout=120",
        "-report_slow_units=120",
    ]
    atheris.Setup(
        [sys.argv[0], *flags, *(options.inputs or [str(corpus)])],
        within_budget(lambda data: target.attempt(data), options.seconds),
        custom_mutator=lambda data, most, seed: targets.mutate(data, seed, atheris.Mutate)[:most],
    )
    load_extension()
    with atheris.instrument_imports(include=["anabranch"], enable_loader_override=False):
        import targets

    target = targets.TARGETS[options.target]
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
