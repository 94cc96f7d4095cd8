"""Order, streams and memory in the pipeline. The checker proves every plan here, as everywhere."""

import os
import re
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st
from test_optimiser import generate

import anabranch as ab
from agreement import assert_agrees
from program_generator import exact_programs

A = np.random.default_rng(0).random((200, 200))


def assert_agrees_in_any_interleaving(fn, *args, runs=6, **options):
    """On the pool, and then in random legal interleavings over a poisoned arena."""
    jitted = assert_agrees(fn, *args, **options)
    for seed in range(runs // 2):
        with mock.patch.dict(os.environ, ANABRANCH_SHUFFLE=str(seed)):
            assert_agrees(fn, *args, **options)
    return jitted.explain(*args)


@settings(max_examples=settings().max_examples // 3)
@given(st.integers(0, 2**32), st.integers(1, 8), st.randoms(use_true_random=True))
def test_long_programs_on_labelled_streams(seed, streams, choose):
    source, n = generate(seed)
    head, *lines, last = source.split("\n    ")
    labelled = [f"with ab.stream('{choose.randrange(8)}'):\n        {line}" for line in lines]
    lines = [choose.choice([a, a, b]) for a, b in zip(labelled, lines, strict=True)]
    note(source := "\n    ".join([head, *lines, last]))
    exec(source, namespace := {"np": np, "ab": ab})
    arguments = np.random.default_rng(seed).integers(-9, 9, (2, n, n))
    report = assert_agrees_in_any_interleaving(
        namespace["program"], *arguments, runs=4, streams=streams
    )
    assert report.streams <= streams
    assert report.lower_bound_bytes <= report.arena_bytes


@settings(max_examples=settings().max_examples // 5)
@given(exact_programs(large=True), st.integers(2, 8))
def test_generated_programs_on_several_streams(generated, streams):
    program, arguments = generated.load()
    assert_agrees_in_any_interleaving(program, *arguments, runs=2, streams=streams)


def stencil(a):
    t = np.sqrt(np.sqrt(a) / 3)
    return (t[1:] - t[:-1]).max()


def branches(*arrays):
    return sum(stencil(array) for array in arrays)


def test_events_show_as_record_and_wait():
    def diamond(a):
        top = np.cumsum(a, 0)
        with ab.stream("side"):
            left = top.max(0)
        return left + top.min(1)

    report = assert_agrees_in_any_interleaving(diamond, A)
    assert (report.streams, report.events) == (2, 2)
    side = re.search(r'stream \d "side"\n((?:  .*\n)*)', report.listing)[1]
    assert [line.split()[0] for line in side.splitlines()] == ["wait", "launch", "record"]
    assert ab.jit(diamond, streams=1).explain(A).events == 0


def test_auto_takes_streams_only_where_they_pay():
    def scans(a, b):
        return np.cumsum(a), np.cumsum(b)

    def streams(size, threads):
        return ab.jit(scans, threads=threads).explain(np.ones(size), np.ones(size)).streams

    assert [streams(100, 2), streams(10**6, 1), streams(10**6, 2)] == [1, 1, 2]


def test_a_memory_limit_trades_concurrency_for_memory():
    arguments = [A + i for i in range(6)]
    assert ab.jit(branches, streams=6).explain(*arguments).arena_bytes >= 6 * A.nbytes
    for arrays in (1, 2, 4):
        limit = arrays * A.nbytes + 2000
        report = assert_agrees_in_any_interleaving(
            branches, *arguments, streams=6, memory_limit=limit
        )
        assert (report.arena_bytes <= limit, report.streams) == (True, arrays)


def test_a_loop_keeps_its_streams_while_they_fit_the_limit():
    def program(*arrays):
        return ab.fori_loop(0, 2, lambda i, _: branches(*(it + i for it in arrays)), sums)

    arguments = [A + i for i in range(6)]
    sums = branches(*arguments)
    for arrays, streams in ((100, 6), (2, 1)):
        limit = arrays * A.nbytes + 2000
        report = assert_agrees_in_any_interleaving(
            program, *arguments, streams=6, memory_limit=limit
        )
        assert (report.arena_bytes <= limit, report.streams) == (True, streams)


def test_invariant_work_stays_in_its_loop_if_its_result_would_not_fit():
    def program(a):
        return ab.fori_loop(0, 3, lambda i, top: top + (np.sqrt(a) * i).max(), a[0])

    assert assert_agrees_in_any_interleaving(program, A).arena_bytes >= A.nbytes
    assert assert_agrees_in_any_interleaving(program, A, memory_limit=2000).arena_bytes <= 2000


def test_a_label_can_be_entered_again():
    def program(a):
        side = ab.stream("side")
        with side, side:
            first = np.cumsum(a)
        between = np.cumsum(a[::-1])
        with side:
            return np.cumsum(first), between

    assert assert_agrees_in_any_interleaving(program, A).streams == 2


def test_an_impossible_limit_fails_before_running():
    def program(a):
        a += 1
        t = np.sqrt(np.sqrt(a) / 3)
        return t[1:] - t[:-1]

    a = A.copy()
    with pytest.raises(MemoryError, match=f"needs {A.nbytes} bytes") as raised:
        ab.jit(program, memory_limit=1000)(a)
    line = program.__code__.co_firstlineno + 2
    assert isinstance(raised.value, ab.Error)
    assert f"sqrt at {__file__}:{line}: {A.nbytes} bytes" in str(raised.value)
    np.testing.assert_array_equal(a, A)


@pytest.mark.parametrize("limit", [-1, 1.5, "1 GB", True, 2**63])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(ab.Error, match="memory_limit"):
        ab.jit(stencil, memory_limit=limit)


def test_a_kernel_writes_over_an_input_that_it_is_the_last_to_read():
    def program(a):
        product = a @ a
        return np.tanh(product - product.max()) @ a

    assert assert_agrees(program, A, exact=False).explain(A).arena_bytes <= A.nbytes + 128


def test_the_order_lowers_the_peak():
    def program(a):
        products = [a[i:] @ a for i in range(6)]
        return sum(product.max() for product in products)

    assert assert_agrees(program, A, exact=False).explain(A).arena_bytes < 2 * A.nbytes


def test_work_can_overlap_a_branch():
    def program(a, b):
        with ab.stream("side"):
            other = np.cumsum(b)
        return ab.cond(a[0, 0] > 0.5, np.cumsum, np.cumprod, a), other

    report = assert_agrees_in_any_interleaving(program, A, A + 1)
    assert (report.streams, report.events) == (2, 0)


def test_a_delayed_reader_keeps_its_temporary():
    def program(x):
        ones = np.cumsum(x) * 0 + 1
        with ab.stream("late"):
            first = np.cumsum(ones[::-1])[-1]
        twos = np.cumsum(x + 1) * 0 + 2
        return first, np.cumsum(twos[::-1])[-1]

    x = np.zeros(1000)
    assert program(x) == (1000, 2000)
    assert assert_agrees_in_any_interleaving(program, x, runs=40).streams == 2


def test_an_alias_chain_across_streams_keeps_its_root():
    def program(x):
        with ab.stream("make"):
            ones = np.cumsum(x) + 1
        with ab.stream("view"):
            view = ones[::-1]
        with ab.stream("sum"):
            total = view.reshape(10, 100).T.sum()
        return total, [np.cumsum(x + i)[::-1].copy() for i in range(3)]

    x = np.zeros(1000)
    assert program(x)[0] == 1000
    assert assert_agrees_in_any_interleaving(program, x, runs=40).streams == 3


def test_a_call_waits_for_a_side_streams_write():
    @ab.jit
    def program(large, tiny):
        with ab.stream("side"):
            large += 1
        return tiny + 1

    large = np.zeros(4_000_000)
    for call in range(1, 4):
        program(large, np.zeros(1))
        assert large[-1] == large.min() == call
    assert program.explain(large, np.zeros(1)).streams == 2
