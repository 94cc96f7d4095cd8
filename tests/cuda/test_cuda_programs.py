"""The GPU benchmarks' programs at small sizes, and the manual. compute-sanitizer runs this file."""

import numpy as np
import pytest
from engine_checks import check, ramp

from benches import gpu_programs, gpu_worker
from benches.gpu_contenders import EAGER, OURS
from manual import run_examples


@pytest.mark.parametrize("program", gpu_programs.ALL, ids=lambda it: it.name)
def test_a_benchmark_is_one_graph_and_agrees_with_numpy(gpu, cp, program):
    prepared = gpu_worker.prepare(OURS, program, "small")
    assert gpu.graph_launches == 1
    prepared.finish(prepared.call())
    assert (gpu.graph_launches, gpu.captures) == (2, 1)
    gpu_worker.prepare(EAGER, program, "small")


def test_the_kernels_that_the_benchmarks_lack(gpu):
    def function(x, index):
        np.add.at(x, index, 1)
        return x.T.copy(), x.cumsum(axis=1), x[index], x.sum(axis=0), x.sum(), x.argmax(axis=1)

    check(gpu, function, (ramp(70, 130), np.array([3, 69, 3, 0])))


def test_the_examples_of_the_manual(gpu, cp):
    run_examples("docs/cuda.md")
    assert gpu.graph_launches
