"""Threads, fork and Ctrl-C. Whatever could hang or needs a fresh pool runs in a subprocess."""

import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anabranch as ab
from agreement import assert_agrees

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and sets affinity")
on_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and timers")

PRELUDE = """
import os, signal, threading, time
from pathlib import Path
import numpy as np
import anabranch as ab

def pair(x, y):
    with ab.stream("left"):
        left = np.sqrt(x).sum()
    with ab.stream("right"):
        right = (y * y).sum()
    return left + right

ones = np.ones(200_000)

def works(jitted):
    return jitted(ones, ones) == 400_000

def endless(x):
    return ab.while_loop(lambda x: x[0] > 0, lambda x: x + 1, x)

def endless_beside(x):
    with ab.stream("brief"):
        brief = x * 2
    with ab.stream("endless"):
        return brief, endless(x)

def workers():
    '''The state of each thread but this one. NumPy's are turned off.'''
    this = str(threading.get_native_id())
    tasks = [task for task in Path("/proc/self/task").iterdir() if task.name != this]
    return [(task / "stat").read_text().rsplit(")")[-1].split()[0] for task in tasks]

def wait_for(condition):
    while not condition():
        time.sleep(0.001)

def succeeds_in_child(check):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(0 if check() else 1)
    return os.waitpid(child, 0)[1] == 0

def interrupts(jitted, *arguments, handler=signal.default_int_handler):
    assert not jitted.explain(*arguments).fallbacks
    def in_run(number, frame):
        # Any other frame belongs to compiling, which is not what is being tested.
        if frame.f_code is interrupts.__code__ or frame.f_code is threading.main_thread.__code__:
            signal.setitimer(signal.ITIMER_REAL, 0)
            handler(number, frame)
    signal.signal(signal.SIGALRM, in_run)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    try:
        jitted(*arguments)
    except KeyboardInterrupt:
        return True
    return False
"""


def command(script):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]


def run(script):
    """A hang fails by the timeout."""
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        command(script), env=environment, capture_output=True, text=True, timeout=120, check=False
    )
    assert done.returncode == 0, done.stderr


def branches(x, y, matrix):
    with ab.stream("kernel"):
        x += np.sqrt(y)
        total = x.max()
    with ab.stream("product"):
        square = matrix @ matrix
    with ab.stream("host"):
        ordered = np.sort(y)
    return ab.fori_loop(0, 3, lambda _, state: state + total, square), ordered[:5] + total


def branch_arguments(seed=0):
    random = np.random.default_rng(seed)
    return *random.random((2, 100_000)), random.integers(9, size=(150, 150)).astype(float)


@pytest.mark.parametrize("threads", [1, 2, 8])
def test_any_number_of_threads_runs_any_number_of_streams(threads):
    assert ab.jit(branches, threads=threads).explain(*branch_arguments()).streams >= 3
    assert_agrees(branches, *branch_arguments(), threads=threads)


def test_concurrent_calls_share_a_plan_with_streams():
    jitted = ab.jit(branches, strict=True)

    def call(seed):
        np.testing.assert_equal(jitted(*branch_arguments(seed)), branches(*branch_arguments(seed)))

    with ThreadPoolExecutor(4) as callers:
        list(callers.map(call, range(24)))


def test_the_first_failure_in_program_order_is_reported_from_any_stream():
    def lookups(table, many, few, target):
        with ab.stream("slow"):
            first = table[many]
        with ab.stream("quick"):
            second = table[few]
            target += 1
        return first, second

    jitted, table, target = ab.jit(lookups, strict=True), np.arange(10.0), np.zeros(3)
    many, few = np.zeros(300_000, int), np.array([77])
    many[-1] = 55
    for _ in range(20):
        with pytest.raises(IndexError, match="index 55 "):
            jitted(table, many, few, target)
    assert not target.any()
    many[-1], few[0] = 5, 7
    assert [result[-1] for result in jitted(table, many, few, target)] == [5, 7]


def test_shuffled_runs_agree(monkeypatch):
    monkeypatch.setenv("ANABRANCH_SHUFFLE", "3")
    jitted, expected = ab.jit(branches, strict=True), branches(*branch_arguments())
    for _ in range(20):
        np.testing.assert_equal(jitted(*branch_arguments()), expected)


@pytest.mark.parametrize("seed", ["yes", "-1", "1.5", str(2**64)])
def test_a_bad_shuffle_seed_is_refused(monkeypatch, seed):
    monkeypatch.setenv("ANABRANCH_SHUFFLE", seed)
    with pytest.raises(ValueError, match="ANABRANCH_SHUFFLE") as caught:
        ab.jit(lambda x: x + 1)(np.ones(3))
    assert isinstance(caught.value, ab.Error)


@on_linux
def test_workers_keep_to_the_limits_and_sleep_when_idle():
    run("""
        assert works(ab.jit(pair, threads=1)) and workers() == []
        assert works(ab.jit(pair, threads=2)) and len(workers()) <= 1
        assert works(ab.jit(pair, threads=200))
        assert len(workers()) < len(os.sched_getaffinity(0))
        wait_for(lambda: set(workers()) <= {"S"})
    """)


@on_linux
def test_a_forked_child_starts_workers_within_its_own_limits():
    run("""
        jitted = ab.jit(pair)
        assert works(jitted)
        hired = len(workers())
        assert succeeds_in_child(lambda: works(jitted) and len(workers()) == hired)

        def on_one_processor():
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            return works(jitted) and workers() == []

        assert succeeds_in_child(on_one_processor)
    """)


@on_posix
def test_fork_while_another_thread_is_in_mid_run():
    run("""
        jitted, done = ab.jit(pair), threading.Event()
        assert works(jitted)

        def keep_calling():
            while not done.is_set():
                jitted(ones, ones)

        threading.Thread(target=keep_calling, daemon=True).start()
        assert all(succeeds_in_child(lambda: works(jitted)) for _ in range(20))
        done.set()
    """)


@on_posix
def test_signals_stop_long_runs_and_leave_everything_usable():
    run("""
        def empty_body(flag):
            return ab.while_loop(lambda flag: flag, lambda flag: flag, flag)

        def streams_in_loop(x):
            return ab.while_loop(lambda x: x[0] > 0, lambda x: x + 1 / pair(x, x), x)

        def huge_kernel(x):
            return np.sin(x[:, None] + x).sum()

        cases = [
            (empty_body, np.array(True)),
            (endless, np.ones(4)),
            (endless_beside, np.ones(4)),
            (streams_in_loop, np.ones(4)),
            (huge_kernel, np.ones(50_000)),
        ]
        for threads, nests in ((1, "1"), (None, "1"), (1, "0"), (None, "0")):
            os.environ["ANABRANCH_NESTS"] = nests
            for function, argument in cases:
                jitted = ab.jit(function, strict=True, threads=threads)
                assert interrupts(jitted, argument), function
        assert works(ab.jit(pair))
        jitted = ab.jit(endless_beside, strict=True)
        assert interrupts(jitted, np.ones(4))
        assert jitted(-np.ones(4))[1][0] == -1
    """)


@on_posix
def test_a_signal_handler_may_call_in_and_may_fork():
    run("""
        jitted, parent = ab.jit(pair), os.getpid()

        def call_and_fork(number, frame):
            assert works(jitted)
            if child := os.fork():
                assert os.waitpid(child, 0)[1] == 0
                raise KeyboardInterrupt
            # A child that lost no thread carries on with the loop, until this.
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.alarm(1)

        try:
            assert interrupts(ab.jit(endless_beside), np.ones(4), handler=call_and_fork)
        except ab.Error as error:
            assert os.getpid() != parent and "forked" in str(error)
        assert works(jitted)
    """)


@on_posix
def test_ctrl_c_ends_a_process_in_an_endless_loop():
    script = """
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def count(x):
            def step(x):
                x += 1
                return x
            return ab.while_loop(lambda x: x[0] >= 0, step, x)

        def announce():
            wait_for(lambda: x[0] > 0)
            print("looping", flush=True)

        x = np.zeros(1)
        threading.Thread(target=announce, daemon=True).start()
        ab.jit(count, strict=True)(x)
    """
    with subprocess.Popen(
        command(script), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stdout.readline() == "looping\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")
        finally:
            process.kill()
