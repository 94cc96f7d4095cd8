"""The shim notices the faults that it is trusted to notice."""

import struct

import cuda_shim
import numpy as np
import pytest
from kernel_harness import fenced

SOURCE = """
extern "C" __global__ void reverse(int* data, int waits) {
  __shared__ int tile[64];
  tile[threadIdx.x] = data[threadIdx.x];
  if (waits) __syncthreads();
  data[threadIdx.x] = tile[63 - threadIdx.x];
}
extern "C" __global__ void rotate(int* data, int leaver) {
  const int own = threadIdx.x;
  if (own != leaver) data[own] = __shfl_sync(~0u, data[own], own + 1);
}
extern "C" __global__ void leave(int* data, int leaver) {
  if (threadIdx.x != leaver) __syncthreads();
}
extern "C" __global__ void part(int* data, int border) {
  if (threadIdx.x < border) __syncthreads();
  else __syncthreads();
}
extern "C" __global__ void __launch_bounds__(64) arrive(int* data, int counter) {
  data[blockIdx.y * gridDim.x + blockIdx.x] = atomicAdd(data + counter, 1);
}
extern "C" __global__ void wide(int* data, int offset) {
  int values[4];
  load<16>(values, (char*)data + offset);
  data[0] = values[3];
}
"""


def launch(name, number, grid=(1,), block=(64,), seed=0):
    data = fenced(256).view(np.int32)
    data[:] = range(64)
    arguments = [struct.pack("Q", data.ctypes.data), struct.pack("i", number)]
    cuda_shim.load(SOURCE).launch(name, grid, block, arguments, seed)
    return data.tolist()


def test_a_missing_barrier_gives_wrong_numbers():
    assert launch("reverse", 0) != [*range(63, -1, -1)]
    assert launch("reverse", 1) == [*range(63, -1, -1)]


def test_shuffles_stay_within_a_warp():
    assert launch("rotate", -1) == [*range(1, 32), 0, *range(33, 64), 32]


def test_the_seed_decides_the_order_of_blocks():
    orders = [launch("arrive", 63, (7, 9), (1,), seed)[:63] for seed in (1, 2, 1)]
    assert orders[0] == orders[2] != orders[1]
    assert sorted(orders[0]) == [*range(63, 126)]


@pytest.mark.parametrize(
    ("name", "number", "message"),
    [
        ("rotate", 40, "never reach"),
        ("leave", 5, "never reach"),
        ("part", 32, "different barriers"),
        ("wide", 8, "misaligned"),
        ("wide", 256, "out of bounds"),
        ("absent", 0, "no kernel"),
    ],
)
def test_faults(name, number, message):
    with pytest.raises(cuda_shim.ShimError, match=message):
        launch(name, number)
    assert launch("wide", 240)[0] == 63


@pytest.mark.parametrize(("grid", "block"), [((0,), (1,)), ((1, 65536), (1,)), ((1,), (13, 5))])
def test_geometry_that_a_device_refuses(grid, block):
    with pytest.raises(cuda_shim.ShimError, match="cannot have"):
        launch("arrive", 63, grid, block)


def test_arguments_of_the_wrong_size():
    with pytest.raises(cuda_shim.ShimError, match=r"takes \[8, 4\] bytes"):
        cuda_shim.load(SOURCE).launch("wide", (1,), (1,), [bytes(8), bytes(8)])
