"""Pickling, and a real cluster of worker processes on this machine."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from launch import require
from numpy.testing import assert_array_equal

import anabranch as ab
from manual import run_examples

require("distributed")

import cloudpickle  # noqa: E402
import dask.array  # noqa: E402
from distributed import Client, LocalCluster  # noqa: E402


def by_value(source):
    """A function as a notebook has it, which no worker could import."""
    exec(source, namespace := {"np": np, "__name__": "notebook"})
    return namespace["f"]


def test_copies_share_plans_but_not_state():
    f = by_value(
        "total, calls = np.zeros(3), 0.0\n"
        "def add(x):\n total[:] += x\n"
        "def f(x):\n global calls\n calls += 1\n add(x)\n return total * calls"
    )
    data = cloudpickle.dumps(ab.jit(f, strict=True))
    first, second, x = pickle.loads(data), pickle.loads(data), np.ones(3)
    assert [it(x)[0] for it in (first, first, second, first, second)] == [1, 4, 1, 9, 4]
    assert second.cache_info().misses == 1 and second.explain(x).name == "f"
    assert pickle.loads(cloudpickle.dumps(first))(x)[0] == 16
    assert not f.__globals__["total"].any()


def test_a_function_that_was_edited_gets_a_plan_of_its_own():
    sources = ["def f(x):\n return x + 1", "def f(x):\n return x + 1.0", "def f(x):\n return x - 1"]
    for source in sources:
        copy = pickle.loads(cloudpickle.dumps(ab.jit(f := by_value(source), strict=True)))
        assert_array_equal(copy(np.arange(3)), f(np.arange(3)), strict=True)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as it,
    ):
        yield it


def pool_threads():
    names = [it.read_text() for it in Path(f"/proc/{os.getpid()}/task").glob("*/comm")]
    return sum(name.startswith("anabranch") for name in names)


def on_workers(client, function):
    copy = type(function)(function.__code__, {"os": os, "Path": Path, "__name__": "notebook"})
    return list(client.run(copy).values())


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_blocks_and_overlaps_compile_once_per_worker_and_start_no_threads(client):
    scale = by_value("w = np.arange(500.0)\ndef f(x):\n return np.sqrt(x) * w + 1")
    smooth = by_value("def f(x):\n return (np.roll(x, 1, 0) + x + np.roll(x, -1, 0)) / 3")
    # Made in the workers: a block that has travelled may be unaligned, which is another layout.
    blocks = dask.array.random.default_rng(0).random((3200, 500), chunks=(400, 500))
    data, meta = blocks.compute(), np.empty((0, 0))
    jitted = [ab.jit(it, strict=True) for it in (scale, smooth)]
    assert_array_equal(blocks.map_blocks(jitted[0], meta=meta).compute(), scale(data))
    smoothed = blocks.map_overlap(jitted[1], depth={0: 1}, boundary="periodic", meta=meta)
    assert_array_equal(smoothed.compute(), smooth(data))

    for function in jitted:
        caches = client.run(lambda f: f.cache_info(), function).values()
        assert all(it.misses <= 1 for it in caches), caches
        assert sum(it.hits + it.misses for it in caches) == blocks.npartitions
    if Path("/proc/self/task").exists():
        assert on_workers(client, pool_threads) == [0, 0]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_program_compiles_once_per_worker(client):
    graph = ab.Graph()
    graph.outputs = [graph.add("multiply", [graph.input("x"), graph.constant(np.arange(5.0))])]
    program, apply = ab.compile(graph), by_value("def f(x, p):\n return p.run({'x': x})[0]")
    blocks = dask.array.random.default_rng(0).random((32, 5), chunks=(4, 5))
    scaled = blocks.map_blocks(apply, p=program, meta=np.empty((0, 0)))
    assert_array_equal(scaled.compute(), blocks.compute() * np.arange(5.0))
    caches = client.run(lambda it: it.cache_info(), program).values()
    assert all(it.misses <= 1 for it in caches), caches
    assert sum(it.hits + it.misses for it in caches) == blocks.npartitions


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_the_examples_of_the_manual(client):
    smooth = run_examples("docs/machines.md")["smooth"]
    assert any(it.misses for it in client.run(lambda f: f.cache_info(), smooth).values())
