"""A failed allocation, or a cache folder that is of no use, leaves a working process."""

import errno
import os
import resource
import tempfile
from pathlib import Path

import numpy as np
import pytest
import workloads
from numpy.testing import assert_array_equal
from processes import IS_FULL, cap_memory, in_child, isolated, marks
from workloads import integers

import anabranch as ab
from kernel_counts import statistics

pytestmark = marks
NOBODY = 65534
MB = 1 << 20
NODES = 300_000 if IS_FULL else 30_000


def survives(headroom, work, *arguments):
    """Returns 1 if the work was refused, which it then does without the cap."""
    cap_memory(headroom)
    try:
        return work(*arguments)
    except MemoryError:
        cap_memory(None)
    work(*arguments)
    return 1


def refusals(work, *arguments, most=400 * MB):
    """Tries ever more memory, until the work gets by."""
    headroom, count = 0, 0
    while in_child(survives, headroom, work, *arguments):
        headroom, count = (
            int(headroom * (1.3 if IS_FULL else 8)) + (MB // 4 if IS_FULL else 6 * MB),
            count + 1,
        )
        assert headroom < 8 * most, f"{work.__name__} is refused however much there is"
    print(f"{work.__name__}: refused {count} times, and got by with {headroom // MB} MB")
    return count


def chain(count):
    return np.column_stack([np.arange(count - 1), np.arange(1, count)])


def edit_a_graph():
    graph = ab.Graph()
    graph.add_many(NODES, ["Data"] + ["negative"] * (NODES - 1), chain(NODES))
    graph.sort("dfs")
    graph.infer()
    assert ab.Graph.parse(str(graph)) == graph.copy()


def add_nodes():
    graph = ab.Graph()
    node = graph.input("x")
    for number in range(NODES):
        node = graph.add("negative", [node], name=f"n{number}")


def plan_arrays():
    edges, ones, numbers = chain(NODES), np.ones(NODES, int), np.arange(NODES)
    assert_array_equal(ab.plan.toposort(NODES, edges), numbers)
    assert_array_equal(ab.plan.order(NODES, edges, ones), numbers)
    assert len(ab.plan.streams(NODES, edges).streams) == 1
    assert ab.plan.pack(numbers, numbers + 2, ones).size == 2


def record_ops():
    recorder, done = ab.Recorder(), []
    for number in range(NODES):
        recorder.add(lambda: done.append(1), writes=[number % 100])
    recorder.run()
    assert len(done) == NODES


def trace_a_long_function():
    def program(x):
        for _ in [None] * (NODES // 10):
            x = x[::-1] + 1
        return x

    assert_array_equal(ab.jit(program, strict=True)(np.zeros(3)), [NODES // 10] * 3)


@isolated(MALLOC_ARENA_MAX="1")
def test_too_little_memory_to_compile():
    if IS_FULL:
        assert ab.jit  # CPython's own parser reports a shortage as a SyntaxError.
        assert refusals(workloads.use_jit, 5000)  # LLVM is not loaded yet.
    workloads.use_everything(5001)
    large = (edit_a_graph, add_nodes, plan_arrays, record_ops, trace_a_long_function)
    assert refusals(workloads.use_loop, 5002) and refusals(workloads.use_compile, 5002)
    for work in large if IS_FULL else [plan_arrays]:
        assert refusals(work)


@isolated(MALLOC_ARENA_MAX="1")
def test_too_little_memory_to_run():
    """For the arena, the result, a worker's stack, a product's scratch or a packed constant."""
    x, weights = integers(300, 900), integers(900, 900)
    jitted, program = ab.jit(lambda x, w: -(x @ w @ w)), workloads.layer(weights)
    jitted.explain(x, weights), program.explain({"x": x})
    once = -(x @ weights)
    twice = once @ weights

    def multiply():
        assert np.array_equal(jitted(x, weights), twice)
        assert np.array_equal(program.run({"x": x})[0], once)

    assert refusals(multiply)


def test_an_array_that_no_machine_has_room_for():
    def outer(x):
        return x[:, None] * x

    def through_the_arena(x):
        return np.cumsum(outer(x))[::-1].cumsum()[0]

    for function, purpose in ((outer, "a result"), (through_the_arena, "the arena")):
        jitted = ab.jit(function, strict=True)
        with pytest.raises(MemoryError, match=purpose) as caught:
            jitted(np.broadcast_to(1.0, 2**24))
        assert isinstance(caught.value, ab.Error)
        assert_array_equal(jitted(np.arange(4.0)), function(np.arange(4.0)))


def entries(folder):
    return [it for it in folder.rglob("*") if it.is_file()]


def fill(folder):
    """No file may grow, as on a full disk. The error is EFBIG instead of ENOSPC."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
        (folder / "probe").write_bytes(bytes(200))
    (folder / "probe").unlink()


def protect(folder):
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o555)
    if os.geteuid() == 0:
        os.seteuid(NOBODY)  # Permissions do not bind root.
    with pytest.raises(PermissionError):
        (folder / "probe").touch()


def scramble(folder):
    for path in entries(folder):
        path.write_bytes(path.read_bytes()[:-8] + b"damaged!")


def replace_by(make):
    def damage(folder):
        for path in entries(folder):
            path.unlink()
            make(path)

    return damage


def block_the_shards(folder):
    replace_by(lambda path: None)(folder)
    for shard in "0123456789abcdef":
        if (folder / shard).exists():
            (folder / shard).rmdir()
        (folder / shard).touch()


@isolated(PYTHONDONTWRITEBYTECODE="1")
def test_a_cache_folder_that_is_full_or_read_only_or_damaged():
    def with_folder(folder, damage):
        os.environ["ANABRANCH_CACHE_DIR"] = str(folder)
        in_child(workloads.use_jit, 7001)
        assert len(entries(folder)) == 1
        damage(folder)
        before = statistics()
        workloads.use_jit(7001), workloads.use_jit(7002)
        assert all(it.suffix == ".kernel" or not it.stat().st_size for it in entries(folder))
        assert sum(statistics()) == sum(before) + 2
        return statistics().disk_hits - before.disk_hits

    workloads.use_jit(7000)
    unusable = (os.mkfifo, os.mkdir, lambda path: path.symlink_to(path))
    for damage in (fill, protect, scramble, block_the_shards, *map(replace_by, unusable)):
        with tempfile.TemporaryDirectory() as folder:
            assert in_child(with_folder, Path(folder), damage) == (damage in (fill, protect))
