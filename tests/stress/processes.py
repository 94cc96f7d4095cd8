"""Runs tests in processes of their own, so that a crash or a hang fails only that test."""

import faulthandler
import functools
import os
import signal
import subprocess
import sys
import traceback

import pytest

IS_FULL = os.environ.get("HYPOTHESIS_PROFILE") == "full"
SECONDS = 3600 if IS_FULL else 300
"""Only to end a hang."""

marks = [
    pytest.mark.generated,
    pytest.mark.skipif(sys.platform != "linux", reason="needs /proc, fork and glibc"),
]


def start(function, *arguments, **variables):
    """Call a module's function in a new interpreter. Its arguments are written out by `repr`."""
    script = f"""
import faulthandler, inspect, warnings, anabranch, {function.__module__} as module
faulthandler.enable()
warnings.simplefilter("error", anabranch.FallbackWarning)
inspect.unwrap(module.{function.__name__})(*{arguments!r})
"""
    own = {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | own | variables,
        capture_output=True,
        text=True,
        timeout=SECONDS,
        check=False,
    )


def run(function, *arguments, **variables):
    done = start(function, *arguments, **variables)
    print(done.stdout)
    assert done.returncode == 0, done.stderr


def isolated(**variables):
    """The test runs in a new interpreter, with these environment variables."""

    def decorate(test):
        @functools.wraps(test)
        def outside(**arguments):
            run(test, *arguments.values(), **variables)

        return outside

    return decorate


def in_child(work, *arguments):
    """Run it in a forked child, and return the number that it returns, or 0 for None."""
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        status = 255
        try:
            faulthandler.register(signal.SIGALRM, chain=True)
            signal.alarm(SECONDS // 5)
            status = work(*arguments) or 0
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert 0 <= status < 255, f"{work.__name__}{arguments} ended with {status}"
    return status


def address_space():
    with open("/proc/self/statm") as figures:
        return int(figures.read().split()[0]) * os.sysconf("SC_PAGESIZE")


def cap_memory(headroom):
    """Let the process map so many bytes more, or with None as many as it may."""
    import resource

    most = resource.getrlimit(resource.RLIMIT_AS)[1]
    limit = most if headroom is None else address_space() + headroom
    resource.setrlimit(resource.RLIMIT_AS, (limit, most))
