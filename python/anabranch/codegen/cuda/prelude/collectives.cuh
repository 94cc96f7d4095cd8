// What the threads of a warp or a block do together. All of them must call, and a block is a whole
// number of warps. The order of combining depends on the block's shape alone.

template <class T> inline T shuffle(T value, int lane) {
  uint32 words[(sizeof value + 3) / 4] = {};
  memcpy(words, &value, sizeof value);
#pragma unroll
  for (int word = 0; word < sizeof words / 4; ++word) words[word] = __shfl_sync(~0u, words[word], lane);
  return reinterpret<T>(words);
}

// Combines `count` threads that lie `gap` apart, both powers of two, into the first of them.
// `exchange` is shared memory with room for a value per thread, or per warp if the gap is 1.
template <class T, class Combine>
inline T reduce_block(T value, int count, int gap, T* exchange, Combine combine) {
  const int thread = threadIdx.y * blockDim.x + threadIdx.x, span = count * gap;
  for (int distance = gap; distance < least(span, 32); distance *= 2) {
    value = combine(value, shuffle(value, (thread ^ distance) & 31));
  }
  if (count == 1 || span <= 32) return value;
  const int shift = gap == 1 ? 5 : 0, step = most(gap, 32);
  if ((thread & (step - 1)) < gap) exchange[thread >> shift] = value;
  __syncthreads();
  if ((thread & (span - 1)) < gap) {
    for (int other = step; other < span; other += step) {
      value = combine(value, exchange[(thread + other) >> shift]);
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
