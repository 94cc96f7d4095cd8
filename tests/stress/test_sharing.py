"""Threads, forks and Ctrl-C, at any moment of compiling or running."""

import itertools
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import workloads
from numpy.testing import assert_array_equal
from processes import IS_FULL, in_child, isolated, marks
from workloads import USES, integers

import anabranch as ab
from anabranch.concurrency import silenced

pytestmark = marks


def together(work, threads=8):
    start = threading.Barrier(threads)

    def started(thread):
        start.wait()
        work(thread)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(started, range(threads)))


@isolated()
def test_eight_threads_share_one_function_and_one_program():
    """From the first call on, and with more shapes than the caches hold."""
    weights = integers(90, 90)

    def network(x, total):
        for _ in range(5):
            total += (x @ weights).max(axis=0)
        return np.sort(x, axis=0) * 2

    jitted, program = ab.jit(network, cache_size=2), workloads.layer(weights, cache_size=2)
    filters = list(warnings.filters)

    def work(thread):
        for turn in range(2000 if IS_FULL else 12):
            x = integers(
                (3, 40, 700)[(thread + turn // 50) % 3] if turn % 50 < 2 else 700, 90, seed=thread
            )
            ours, theirs = np.zeros((2, 90))
            assert_array_equal(jitted(x, ours), network(x, theirs))
            assert_array_equal(ours, theirs)
            assert_array_equal(program.run({"x": x})[0], -(x @ weights))

    sys.setswitchinterval(1e-4)
    together(work)
    together(lambda thread: [USES[(thread + it) % 4](it) for it in range(40 if IS_FULL else 1)])
    assert warnings.filters == filters


def test_a_trace_silences_only_its_own_thread_and_only_for_a_while():
    filters, first, second = list(warnings.filters), silenced(), silenced()
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        warnings.warn("not an error here", ab.FallbackWarning, stacklevel=1)
        with pytest.raises(ab.FallbackWarning):
            other.submit(warnings.warn, "an error there", ab.FallbackWarning).result()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        other.submit(second.__exit__, None, None, None).result()
    assert warnings.filters == filters


def at_moment(moment, action, work, *arguments):
    """Do the action at the nth place where the work could lose the GIL or get a signal. Returns
    how many such places there were."""
    count = 0

    def watch(frame, event, _):
        nonlocal count
        if event in ("call", "c_return") and (count := count + 1) == moment:
            action()

    sys.setprofile(watch)
    try:
        work(*arguments)
    finally:
        sys.setprofile(None)
    return count


def moments(use, numbers, count):
    """Spread over one use, which has to compile."""
    use(next(numbers))
    places = at_moment(0, None, use, next(numbers))
    return np.linspace(1, places, count + 2, dtype=int)[1:-1].tolist()


@isolated()
def test_ctrl_c_at_any_moment():
    numbers, interrupted = itertools.count(100), 0
    for use in USES:
        for moment in moments(use, numbers, 300 if IS_FULL else 3):
            number = next(numbers)
            try:
                at_moment(moment, lambda: signal.raise_signal(signal.SIGINT), use, number)
            except KeyboardInterrupt:
                interrupted += 1
            # A lock that this thread had kept would stop only another.
            together(lambda _, use=use, number=number: use(number), threads=1)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert interrupted >= (1000 if IS_FULL else 8)


@isolated()
def test_ctrl_c_in_the_middle_of_products():
    x, weights = integers(300, 300), integers(300, 300, seed=1)
    graph = ab.Graph()
    product = graph.add("matmul", [fed := graph.input("x"), graph.constant(weights)])
    graph.outputs = [graph.add("negative", [product])]
    # Without a write to `x` that depends on the product, the steps would have nothing to repeat.
    zeros = graph.add("multiply", [product, graph.constant(0.0)])
    graph.targets = [graph.add("assign_add", [fed, zeros])]
    program = ab.compile(graph)

    @ab.jit(strict=True)
    def repeated(x, total, count):
        for _ in range(int(count)):
            total += x @ weights
            x[0] = 1

    signal.signal(signal.SIGALRM, signal.default_int_handler)
    x[0], endless = 1, 2**50
    runs = (
        lambda count: repeated(x, np.zeros_like(x), np.array(count)),
        lambda count: program.run({"x": x}, steps=count),
    )
    for run in runs * (50 if IS_FULL else 1):
        run(2)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            run(endless)
        repeated(x, total := np.zeros_like(x), np.array(3))
        assert_array_equal(total, 3 * x @ weights)
        assert_array_equal(program.run({"x": x})[0], -(x @ weights))


@isolated()
def test_fork_while_another_thread_is_at_any_moment():
    def fork_at(moment, use, number):
        reached, forked = threading.Event(), threading.Event()

        def pause():
            reached.set()
            # A fork waits for a kernel that is being compiled.
            forked.wait(0.05)

        def work():
            try:
                at_moment(moment, pause, use, number)
            finally:
                reached.set()

        with ThreadPoolExecutor(1) as other:
            working = other.submit(work)
            reached.wait()
            in_child(use, number)
            forked.set()
            working.result()

    numbers = itertools.count(3000)
    for use in USES:
        for moment in moments(use, numbers, 100 if IS_FULL else 2):
            fork_at(moment, use, next(numbers))


@isolated()
def test_fork_while_another_thread_packs_a_constant():
    x, weights = integers(8, 1500), integers(1500, 1500)
    expected = -(x @ weights)

    def check(program):
        assert_array_equal(program.run({"x": x})[0], expected)

    for _ in range(50 if IS_FULL else 3):
        (program := workloads.layer(weights)).explain({"x": x})
        # This thread gets the GIL back when the other lets go of it to run the plan.
        (other := threading.Thread(target=check, args=[program])).start()
        in_child(check, program)
        other.join()
