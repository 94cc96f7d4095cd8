"""The recorder on several threads, and generated recordings against plain serial execution."""

import signal
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import anabranch as ab

PATIENCE = 30
"""Seconds after which a meeting of threads has failed."""


def nothing(*_):
    pass


def test_streams_really_overlap_and_share_the_callers_context():
    recorder, meeting, seen = ab.Recorder(streams=4), threading.Barrier(4), []

    def meet(_):
        meeting.wait(PATIENCE)
        seen.append(np.geterr()["divide"])

    for column in np.zeros((3, 4)).T:
        recorder.add(meet, writes=[column])
    threads = threading.active_count()
    with np.errstate(divide="raise"):
        recorder.run()
    assert seen == ["raise"] * 4 and threading.active_count() == threads


@pytest.mark.parametrize(("streams", "mode"), [(1, "graph"), ("auto", "graph"), (4, "serial")])
def test_one_stream_is_the_calling_thread(streams, mode):
    recorder, threads = ab.Recorder(streams=streams), set()
    for key in range(4):
        recorder.add(lambda: threads.add(threading.get_ident()), writes=[key])
    recorder.run(mode=mode)
    assert threads == {threading.get_ident()}


def test_costs_and_labels_shape_the_streams():
    def streams(**hints):
        recorder = ab.Recorder(streams=2)
        for op in range(4):
            recorder.add(nothing, writes=[op], **{name: it[op] for name, it in hints.items()})
        return sorted(map(sorted, recorder.plan().streams))

    assert streams(cost=[1, 1, 3, 1]) == [[0, 1, 3], [2]]
    assert streams(stream=["copy", "sum", "sum", "copy"]) == [[0, 3], [1, 2]]


def test_failures_on_two_streams_are_both_reported():
    recorder, meeting = ab.Recorder(streams=2), threading.Barrier(2)

    def fail(kind):
        meeting.wait(PATIENCE)
        raise kind

    recorder.add(lambda: fail(KeyError), writes=["a"], name="first")
    recorder.add(lambda: fail(OSError), writes=["b"], name="second")
    with pytest.raises(KeyError) as caught:
        recorder.run()
    assert caught.value.__notes__[1] == "meanwhile op 1 ('second') raised OSError()"


def test_ctrl_c_waits_for_running_ops_and_starts_no_more():
    recorder, log, interrupted = ab.Recorder(streams=2), [], threading.Event()

    def handler(*_):
        interrupted.set()
        raise KeyboardInterrupt

    def slow():
        if not interrupted.is_set():
            time.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            interrupted.wait(PATIENCE)
            time.sleep(0.05)
        log.append("slow")

    recorder.add(nothing, writes=["a"], stream="caller")
    recorder.add(slow, reads=["a"], writes=["b"], stream="other")
    recorder.add(lambda: log.append("after"), reads=["b"], stream="caller")
    assert recorder.plan().streams == ((0, 2), (1,))
    previous = signal.signal(signal.SIGINT, handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            recorder.run()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert log == ["slow"]
    recorder.run()
    assert log == ["slow", "slow", "after"]


def test_several_threads_may_record_and_look():
    recorder, counts, one = ab.Recorder(), np.zeros(4), np.ones(1)

    def record(cell):
        for step in range(200):
            recorder.add(np.add, reads=[cell, one], writes=[cell])
            if step % 20 == 0:
                assert len(recorder.plan().order) > step and str(recorder)

    threads = [threading.Thread(target=record, args=[counts[i : i + 1]]) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    recorder.run()
    assert counts.tolist() == [200] * 4


BLOCK_LENGTHS = (3, 8, 8, 20, 40)
slices = st.builds(
    slice, st.none() | st.integers(0, 5), st.none() | st.integers(0, 6), st.sampled_from([1, 2, -1])
)
views = st.tuples(st.just("view"), st.integers(0, 1), st.sampled_from(["u1", "u4"]), slices, slices)
parts = st.tuples(st.just("block"), st.integers(0, 4), st.sampled_from([(0, 99), (0, 2), (2, 99)]))
keys = st.tuples(st.just("key"), st.integers(0, 2))
buffers = st.lists(st.one_of(views, parts, parts, keys), max_size=3)
ops = st.tuples(
    buffers, buffers, st.sampled_from([None, 1e-6, 1.0]), st.sampled_from([None, None, "a", "b"])
)


class World:
    """Arrays, a number behind each key, and whatever stands for the blocks."""

    def __init__(self, blocks):
        self.arrays = [np.arange(36, dtype="u4").reshape(6, 6) * (7 + i) for i in range(2)]
        self.cells, self.blocks, self.seen = [0, 0, 0], blocks, {}

    def resolve(self, buffer):
        match buffer:
            case ("view", number, dtype, rows, columns):
                return self.arrays[number].view(dtype)[rows, columns]
            case ("block", number, (start, stop)):
                return self.blocks[number][start:stop]
        return buffer

    def op(self, number, reads, writes, pause):
        """Every write depends on all that was read. A sync reads the world."""
        count = sum(it[0] != "key" for it in reads)

        def run(*arrays):
            seen = [it.tobytes() for it in arrays[:count]]
            seen += [self.cells[it[1]] for it in reads if it[0] == "key"]
            self.seen[number] = seen if reads or writes else self.state()
            value = hash((number, *seen)) % 251
            pause()
            for array in arrays[count:]:
                array[...] = value + np.arange(array.size).reshape(array.shape)
            for key in (it for it in writes if it[0] == "key"):
                self.cells[key[1]] = value

        return run

    def state(self):
        return [array.tobytes() for array in self.arrays], list(self.cells), dict(self.seen)


@given(
    program=st.lists(ops, max_size=24),
    streams=st.integers(1, 8),
    kept=st.sets(st.integers(0, 4)),
    limit=st.sampled_from([None, 512]),
    debug=st.sampled_from([False, False, False, True]),
    random=st.randoms(use_true_random=True),
)
def test_any_recording_equals_serial_execution(program, streams, kept, limit, debug, random):
    recorder = ab.Recorder(streams=streams, memory_limit=limit, debug=debug)
    actual = World([recorder.block(n, "u4", keep=i in kept) for i, n in enumerate(BLOCK_LENGTHS)])
    expected = World([np.zeros(n, "u4") for n in BLOCK_LENGTHS])
    written = World([np.zeros(n, bool) for n in BLOCK_LENGTHS])

    def is_unwritten(buffer):
        return buffer[0] == "block" and not written.resolve(buffer).all()

    def pause():
        time.sleep(random.choice([0, 0, 2e-4]))

    calls = []
    for number, (reads, writes, cost, stream) in enumerate(program):
        for buffer in filter(is_unwritten, reads):
            with pytest.raises(ab.Error, match="never written"):
                recorder.add(nothing, reads=[actual.resolve(buffer)])
        reads = [buffer for buffer in reads if not is_unwritten(buffer)]
        for buffer in filter(is_unwritten, writes):
            written.resolve(buffer)[:] = True
        recorder.add(
            actual.op(number, reads, writes, pause),
            reads=map(actual.resolve, reads),
            writes=map(actual.resolve, writes),
            cost=cost,
            stream=stream,
        )
        arrays = [expected.resolve(it) for it in reads + writes if it[0] != "key"]
        calls.append((expected.op(number, reads, writes, nothing), arrays))

    for mode in ("graph", "serial", "graph"):
        actual.seen.clear()
        expected.seen.clear()
        recorder.run(mode=mode)
        for op, arrays in calls:
            op(*arrays)
        assert actual.state() == expected.state()
        for number in (it for it in kept if written.blocks[it].all()):
            assert np.array_equal(recorder.read(actual.blocks[number]), expected.blocks[number])
    assert len(recorder.plan().streams) <= streams
