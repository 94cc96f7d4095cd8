"""Buffers, blocks, errors and the debug mode of the recorder."""

import copy
import gc
import sys
import traceback
import tracemalloc
import types
import weakref

import numpy as np
import pytest

import anabranch as ab


def nothing(*_):
    pass


def fill(value):
    return lambda out: out.fill(value)


def depends(first, second):
    recorder = ab.Recorder()
    recorder.add(nothing, writes=[first])
    recorder.add(nothing, reads=[second])
    return bool(recorder.edges)


def refused(kind, pattern, function, *args, **kwargs):
    with pytest.raises(kind, match=pattern) as caught:
        function(*args, **kwargs)
    assert isinstance(caught.value, ab.Error)


def test_arrays_are_matched_by_their_bytes():
    raw = bytearray(192)
    x = np.frombuffer(raw).reshape(4, 6)
    records = np.frombuffer(raw, [("a", "i1"), ("b", "f8"), ("c", "V3")])
    z = x.view(complex)
    views = [x, x.T, x[::-1], x[:2], x[2:], x[:, 0], x[:, 1], x[::2, ::2], x[1::2, ::-2]]
    views += [z.real, z.imag, records["a"], records["b"], x[1, 1, ...], x[:0], x.diagonal()]
    views += [np.frombuffer(raw, "u1")[7:9], np.broadcast_to(x[3], (9, 6)), np.zeros(3)]
    for first in (view for view in views if view.flags.writeable):
        for second in views:
            assert depends(first, second) == np.shares_memory(first, second)


def test_views_take_the_kind_of_their_bytes():
    recorder, w, t = ab.Recorder(), np.zeros(4), np.zeros((2, 2))
    recorder.add(nothing, reads=[w], writes=[t[0]])
    recorder.add(nothing, writes=[t[1], w[:2]])
    recorder.add(nothing, reads=[t.T])
    kinds = [recorder.kind(it) for it in (w[::-1], w[:2], t[0], t)]
    assert kinds == ["parameter", "parameter", "intermediate", "intermediate"]
    assert [leaf.shape for leaf in recorder.leaves] == [(2,)]
    refused(KeyError, "no op declares", recorder.kind, "other")


def test_arguments():
    recorder, x, empty, seen = ab.Recorder(), np.ones(2), np.zeros((0, 3)), []
    reads = iter(["key", x, empty])
    assert recorder.add(lambda *args: seen.extend(args), reads=reads, writes=(x, (1, 2), None)) == 0
    assert seen == []
    recorder.run()
    assert [id(it) for it in seen] == [id(x), id(empty), id(x)]


def test_keys_are_matched_by_equality():
    assert depends(("layer", 1000), ("layer", int("1000"))) and depends(3, np.int64(3))
    assert not depends(-1, -2)  # Their hashes are equal.


@pytest.mark.parametrize(
    ("kind", "pattern", "options"),
    [
        (TypeError, "callable", {"fn": 3}),
        (TypeError, "hashable", {"reads": [[1]]}),
        (TypeError, "hashable", {"reads": [(np.zeros(1),)]}),
        (TypeError, "copy of an element", {"writes": [np.zeros(1)[0]]}),
        (TypeError, "reads must be a list", {"reads": np.zeros((2, 2))}),
        (TypeError, "writes must be a list", {"writes": "key"}),
        (TypeError, "writes must be a list", {"writes": {"a", "b"}}),
        (TypeError, "reads must be a list", {"reads": None}),
        (ValueError, "read-only", {"writes": [np.frombuffer(b"12345678")]}),
        (ValueError, "another recorder", {"writes": [ab.Recorder().block(1)]}),
        (TypeError, "name", {"name": 1}),
        (TypeError, "cost", {"cost": "1"}),
        (ValueError, "cost", {"cost": float("nan")}),
        (ValueError, "cost", {"cost": -1}),
        (TypeError, "stream", {"stream": []}),
    ],
)
def test_a_bad_op_is_refused_and_leaves_no_trace(kind, pattern, options):
    recorder = ab.Recorder()
    refused(kind, pattern, recorder.add, **{"fn": nothing, "writes": ["x"], **options})
    assert recorder.nodes == recorder.buffers == () and not recorder.dirty
    recorder.run()


def test_bad_options():
    recorder = ab.Recorder()
    refused(ValueError, "streams", ab.Recorder, streams=0)
    refused(ValueError, "streams", ab.Recorder, streams="many")
    refused(TypeError, "streams", ab.Recorder, streams=True)
    refused(ValueError, "memory_limit", ab.Recorder, memory_limit=-1)
    refused(ValueError, "mode", recorder.run, mode="parallel")
    refused(ValueError, "shape", recorder.block, (2, -1))
    refused(TypeError, "shape", recorder.block, 2.5)
    refused(TypeError, "plain bytes", recorder.block, 2, object)
    refused(ValueError, "device", recorder.block, 2, device="tpu")
    refused(MemoryError, "too large", recorder.block, (2**40, 2**40))
    refused(TypeError, "no memory of its own", np.asarray, recorder.block(2))
    refused(TypeError, "copied", copy.copy, recorder)
    recorder.add(nothing, writes=[recorder.block(2**55, np.uint8)])
    refused(MemoryError, "too large", recorder.add, nothing, writes=[recorder.block(2**53)])
    refused(MemoryError, "no memory for", recorder.run)


def test_it_plans_again_only_after_a_change():
    recorder, x = ab.Recorder(), np.zeros(1)
    recorder.add(np.add, reads=[x, np.ones(1)], writes=[x])
    plans = recorder.plan(), recorder.plan(mode="serial")
    assert recorder.dirty
    for mode in ("graph", "serial", "graph"):
        recorder.run(mode=mode)
    assert x == 3 and not recorder.dirty
    assert recorder.plan() is plans[0] and recorder.plan(mode="serial") is plans[1]
    recorder.add(np.negative, reads=[x], writes=[x])
    assert recorder.dirty
    recorder.run(mode="serial")
    recorder.run()
    assert x == 3 and recorder.plan().order == (0, 1)
    recorder.reset()
    recorder.run()
    assert x == 3 and recorder.nodes == () and not recorder.dirty


def test_reading_bytes_never_written_is_an_error():
    recorder = ab.Recorder()
    block = recorder.block((6, 2), name="t")
    refused(ValueError, "'t'.*never written", recorder.add, nothing, reads=[block], writes=[block])
    for part in (block[4:], block[1], block[2:3]):
        recorder.add(nothing, writes=[part])
    recorder.add(nothing, reads=[block[1:3], block.reshape(-1)[8:], block[-1][0]])
    for part in (block, block[:2], block[2:5], block[3][1]):
        refused(ValueError, r"reads\[1\].*never written", recorder.add, nothing, reads=["k", part])
    recorder.add(nothing, writes=[block[0], block[3]])
    recorder.add(nothing, reads=[block])
    recorder.reset()
    refused(ValueError, "never written", recorder.add, nothing, reads=[block])


@pytest.mark.parametrize("debug", [False, True])
def test_parts_of_a_block(debug):
    recorder = ab.Recorder(debug=debug)
    block = recorder.block((3, 2), np.int16, keep=True)
    for value, row in enumerate(block):
        recorder.add(fill(value), writes=[row])
    recorder.add(nothing, writes=[block[3:], recorder.block((0, 2)), recorder.block(())])
    assert recorder.edges == ()
    recorder.run()
    assert recorder.read(block.reshape(2, 3)).tolist() == [[0, 0, 1], [1, 2, 2]]
    assert recorder.read(block[1:]).dtype == np.int16
    for index in (3, (slice(None), 0), slice(None, None, 2), True, [0]):
        refused(IndexError, "index", block.__getitem__, index)
    refused(ValueError, "reshape", block.reshape, 4)


def test_kept_blocks():
    recorder, x = ab.Recorder(), np.ones(100)
    kept, partial = recorder.block(100, keep=True), recorder.block(2, keep=True)
    scratch = recorder.block(100)
    recorder.add(np.negative, reads=[x], writes=[kept])
    recorder.add(fill(7), writes=[partial[0]])
    recorder.sync()
    recorder.add(fill(9), writes=[scratch])
    refused(ValueError, "until a run", recorder.read, kept)
    recorder.run()
    first = recorder.read(kept)
    x += 1
    recorder.run()
    assert (first == -1).all() and (recorder.read(kept) == -2).all()
    assert recorder.read(partial[0]) == 7
    refused(ValueError, "never wrote", recorder.read, partial)
    refused(ValueError, "keep=True", recorder.read, scratch)
    refused(ValueError, "another recorder", ab.Recorder().read, kept)


def record_pairs(recorder):
    """Eight independent producers of 8000 bytes, and then their consumers."""
    blocks = [recorder.block(1000, name=f"t{i}") for i in range(8)]
    for block in blocks:
        recorder.add(fill(1), writes=[block])
    for block in blocks:
        recorder.add(nothing, reads=[block])
    return recorder


def test_graph_mode_reorders_to_save_memory():
    recorder = record_pairs(ab.Recorder())
    graph, serial = recorder.plan(), recorder.plan(mode="serial")
    assert graph.arena_bytes == graph.lower_bound_bytes == 8000
    assert serial.arena_bytes == serial.block_bytes == 64000


def test_memory_limit():
    assert record_pairs(ab.Recorder(streams=8)).plan().arena_bytes == 64000
    recorder = record_pairs(ab.Recorder(streams=8, memory_limit=16000))
    assert recorder.plan().arena_bytes <= 16000
    recorder.run()
    refused(MemoryError, "needs 64000 bytes.*'t0'.*8000 bytes", recorder.run, mode="serial")
    assert "needs 8000 bytes" in str(record_pairs(ab.Recorder(memory_limit=1)))


def test_release_gives_the_arena_back():
    recorder = ab.Recorder()
    recorder.add(fill(1), writes=[recorder.block(10**6, np.uint8)])
    tracemalloc.start()
    try:
        recorder.run()
        held = tracemalloc.get_traced_memory()[0]
        recorder.release()
        assert held - tracemalloc.get_traced_memory()[0] >= 10**6
    finally:
        tracemalloc.stop()
    recorder.run()


@pytest.mark.parametrize("options", [{}, {"streams": 3}, {"debug": True}])
@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyboardInterrupt, StopIteration])
def test_an_op_that_raises(options, kind):
    recorder, log, failures = ab.Recorder(**options), [], [kind("mine")] * 2

    def fragile():
        if failures:
            raise failures.pop()

    recorder.add(lambda: log.append("before"), writes=["a"], stream=0)
    recorder.add(fragile, reads=["a"], writes=["b"], name="divide", stream=1)
    recorder.add(lambda: log.append("after"), reads=["b"], stream=2)
    for _ in range(2):
        with pytest.raises(kind) as caught:
            recorder.run()
        assert type(caught.value) is kind and str(caught.value) == "mine"
        assert caught.value.__notes__ == ["raised in op 1 ('divide') of a Recorder"]
        assert traceback.extract_tb(caught.tb)[-1].name == "fragile"
    recorder.run()
    assert log == ["before"] * 3 + ["after"]


@pytest.mark.parametrize("streams", [1, 2])
@pytest.mark.parametrize("method", ["run", "sync", "reset", "release"])
def test_an_op_may_look_at_its_recorder_but_not_change_it(method, streams):
    recorder, seen = ab.Recorder(streams=streams), []
    recorder.add(lambda: seen.append(str(recorder)), writes=["a"], stream=0)
    recorder.add(getattr(recorder, method), reads=["a"], stream=1)
    refused(RuntimeError, "while it is running", recorder.run)
    assert len(seen) == 1 and recorder.sync() == 2


def test_a_key_may_use_the_recorder_while_it_is_hashed():
    class Key:
        def __hash__(self):
            recorder.sync()
            return 0

    recorder = ab.Recorder()
    assert recorder.add(nothing, writes=[Key()]) == len(recorder.nodes) - 1 > 0


def test_cycles_are_collected():
    class Model:
        def step(self, x):
            pass

    model, x = Model(), np.zeros(1)
    model.recorder = ab.Recorder()
    model.recorder.add(model.step, reads=[x], writes=[model], stream=model)
    model.recorder.run()
    assert model.recorder.edges == () and len(model.recorder.nodes) == 1
    alive = weakref.ref(x)
    del model, x
    gc.collect()
    assert alive() is None


def test_debug_mode_catches_undeclared_writes():
    x = np.zeros(4)

    def run(op, writes):
        recorder = ab.Recorder(debug=True)
        recorder.add(op, reads=["key", x], writes=writes, name="sly")
        recorder.run()

    for op, writes in [
        (fill(0), []),
        (lambda _: x[::2].fill(1), []),
        (lambda whole, half: whole.fill(2), [x[:2]]),
    ]:
        refused(ValueError, "'sly'.*declared only as read", run, op, writes)
    run(lambda whole, half: half.fill(np.nan), [x[:2]])
    run(lambda same, out: np.add(same, 1, out=same), [x])
    assert np.array_equal(x, [np.nan, np.nan, 3, 3], equal_nan=True) and x.flags.writeable
    recorder = ab.Recorder(debug=True)
    recorder.add(nothing, reads=[x])
    recorder.add(lambda: x.fill(5), writes=["key"])
    refused(ValueError, "array#0 is declared only as read", recorder.run)


def test_debug_mode_poisons_blocks_and_notices_a_view_that_outlives_one():
    recorder, held, copies = ab.Recorder(debug=True), [], []
    block = recorder.block(2, name="t")
    recorder.add(lambda out: out[:1].fill(1), writes=[block])
    recorder.add(lambda it: (copies.append(it.copy()), held.append(it[:1])), reads=[block])
    refused(ValueError, "view of <block 't'.*after its last use", recorder.run)
    assert np.array_equal(copies[0], [1, np.nan], equal_nan=True) and np.isnan(held[0])


class DeviceArray:
    """A mock of a CuPy array: the interface and the device, over made-up addresses."""

    def __init__(self, address, shape, strides=None, device=0, read_only=False):
        self.device = types.SimpleNamespace(id=device)
        self.__cuda_array_interface__ = {
            "version": 3,
            "typestr": "<f4",
            "data": (address, read_only),
            "shape": shape,
            "strides": strides,
        }


def test_mock_device_arrays_are_matched_by_device_and_bytes():
    whole, column = DeviceArray(4096, (8, 8)), DeviceArray(4100, (8,), (32,))
    assert depends(whole, column) and depends(whole, DeviceArray(4096 + 252, ()))
    assert not depends(whole, DeviceArray(4096 + 256, ()))
    assert not depends(column, DeviceArray(4096, (8,), (32,)))
    assert not depends(whole, DeviceArray(4096, (8, 8), device=1))
    assert depends(whole, DeviceArray(4096, (8, 8), device=None))
    managed = np.zeros(4)
    assert depends(managed, DeviceArray(managed.ctypes.data, (2,)))
    add = ab.Recorder().add
    refused(ValueError, "read-only", add, nothing, writes=[DeviceArray(8, (), read_only=True)])
    refused(TypeError, "malformed", add, nothing, reads=[DeviceArray(8, (2, 2), (4,))])
    for shape in [(-1,), (2**62,), (2**70,)]:
        refused(ValueError, "fit no memory", add, nothing, reads=[DeviceArray(8, shape)])


def test_blocks_on_mock_devices(monkeypatch):
    allocations, current = [], [0]

    class Device:
        def __init__(self, number):
            self.id = current[-1] if number is None else number

        def __enter__(self):
            current.append(self.id)

        def __exit__(self, *_):
            current.pop()

    class Memory:
        """Not a NumPy array, but its slices are."""

        def __init__(self, nbytes, dtype):
            allocations.append((current[-1], nbytes))
            self.bytes = np.empty(nbytes, dtype)

        def __getitem__(self, index):
            return self.bytes[index]

    recorder, out = ab.Recorder(), np.zeros(64)
    monkeypatch.setitem(sys.modules, "cupy", None)
    refused(ImportError, "CuPy", recorder.block, 1, device="cuda")
    mock = types.SimpleNamespace(cuda=types.SimpleNamespace(Device=Device), empty=Memory)
    monkeypatch.setitem(sys.modules, "cupy", mock)
    a, b, c = (recorder.block(64, device=device) for device in ("cuda", "cuda:1", "cpu"))
    recorder.add(fill(2), writes=[a])
    for source, target in [(a, b), (b, c), (c, out)]:
        recorder.add(np.square, reads=[source], writes=[target])
    recorder.run()
    assert (out == 256).all() and allocations == [(0, 512), (1, 512)]
    assert recorder.plan().arena_bytes == 3 * 512


def test_ops_on_mock_devices_stay_on_the_first_stream():
    recorder = ab.Recorder(streams=4)
    for op in range(6):
        recorder.add(nothing, writes=[DeviceArray(64 * op, (1,)) if op > 2 else op], stream=op % 2)
    assert recorder.plan().streams[0] == (3, 4, 5)


@pytest.mark.parametrize("shape", ["columns", "readers", "both", "prefixes", "stencil", "syncs"])
def test_edges_stay_linear(shape):
    n = 20_000
    recorder, x = ab.Recorder(), np.zeros((2, n))
    row = x[0]
    ops, most = {
        "columns": (lambda i: ([], [x[:, i]]), 0),
        "readers": (lambda i: ([x], [x] if i == n - 1 else []), n),
        "both": (lambda i: ([], [x[:, i]]) if i < n // 2 else ([x], []), 20 * n),
        "prefixes": (lambda i: ([row[:i]], [row[i, ...]]), 40 * n),
        "stencil": (lambda i: ([row[i % 9 : i % 9 + 3]], [row[i % 9 + 1, ...]]), 6 * n),
        "syncs": (lambda i: ([], [i] if i % 100 else []), 2 * n),
    }[shape]
    for i in range(n):
        reads, writes = ops(i)
        recorder.add(nothing, reads=reads, writes=writes)
    recorder.run()
    assert sum(len(node.successors) for node in recorder.nodes) <= most
