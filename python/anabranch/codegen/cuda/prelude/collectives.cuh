// What the threads of a warp or a block do together. All of them must call, and a block is a whole
// number of warps. The order of combining depends on the block's shape alone, which for a reduction
// is a power of two each way.

template <class T> inline T shuffle(T value, int lane) {
  uint32 words[(sizeof value + 3) / 4] = {};
  memcpy(words, &value, sizeof value);
#pragma unroll
  for (int word = 0; word < sizeof words / 4; ++word)
    words[word] = __shfl_sync(~0u, words[word], lane);
  return reinterpret<T>(words);
}

// Combines the lanes whose numbers differ only in the bits from `first` to below `stop`.
// The loop has to be unrolled: NVRTC 13.0 hangs on some kernels in which it is not.
template <class T, class Combine>
inline T reduce_lanes(T value, int thread, int first, int stop, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    if (distance >= first && distance < stop)
      value = combine(value, shuffle(value, (thread ^ distance) & 31));
  }
  return value;
}

// Along x, into the first thread. `exchange` is shared memory for a value per warp.
template <class T, class Combine> inline T reduce_row(T value, T* exchange, Combine combine) {
  const int thread = threadIdx.y * blockDim.x + threadIdx.x, warps = blockDim.x / 32;
  value = reduce_lanes(value, thread, 1, least(blockDim.x, 32u), combine);
  if (warps <= 1) return value;
  if (thread % 32 == 0) exchange[thread / 32] = value;
  __syncthreads();
  value = exchange[threadIdx.y * warps + (thread & (warps - 1))];
  __syncthreads();
  return reduce_lanes(value, thread, 1, warps, combine);
}

// Along y, into the first thread. `exchange` is shared memory for a value per thread.
template <class T, class Combine> inline T reduce_column(T value, T* exchange, Combine combine) {
  const int thread = threadIdx.y * blockDim.x + threadIdx.x, step = most(blockDim.x, 32u);
  value = reduce_lanes(value, thread, blockDim.x, 32, combine);
  exchange[thread] = value;
  __syncthreads();
  if (threadIdx.y == 0) {
#pragma unroll 1
    for (int other = thread + step; other < blockDim.x * blockDim.y; other += step) {
      value = combine(value, exchange[other]);
    }
  }
  __syncthreads();
  return value;
}

// Both scans give each lane its running total, and advance `total` past the whole warp.
template <class T, class Combine> inline T scan_in_order(T& total, T value, Combine combine) {
  T own = total;
#pragma unroll 8
  for (int lane = 0; lane < 32; ++lane) {
    total = combine(total, shuffle(value, lane));
    if (lane == (threadIdx.x & 31)) own = total;
  }
  return own;
}

template <class T, class Combine> inline T scan_by_tree(T& total, T value, Combine combine) {
  const int lane = threadIdx.x & 31;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const T earlier = shuffle(value, (lane - distance) & 31);
    if (lane >= distance) value = combine(earlier, value);
  }
  value = combine(total, value);
  total = shuffle(value, 31);
  return value;
}
