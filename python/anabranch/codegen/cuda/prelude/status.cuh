// The record of a failure, in the first four cells of the table.
//
// Each cell holds a priority above 24 bits of payload: the check's number plus one, and then the
// culprit in three pieces. Every cell keeps its maximum, so all four end up describing the same
// failure, the one at the earliest position, without a lock and whatever the order of the threads.

extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned int value);

inline bool failed(const int64* table) { return table[0] != 0; }

// A kernel carries on after its own checks fail, because an earlier position may fail yet.
inline bool failed_elsewhere(const int64* table, int64 first_check, int64 checks) {
  const int64 status = table[0];
  return status != 0 && (uint64)((status & 0xFFFFFF) - 1 - first_check) >= (uint64)checks;
}

inline void fail(int64* table, uint64 position, int64 check, int64 culprit) {
  const uint64 priority = ~least(position, (1ull << 40) - 1) << 24;
  uint64* const cells = (uint64*)table;
  if (*(volatile uint64*)cells > (priority | 0xFFFFFF)) return;
  atomicMax(cells, priority | (check + 1));
#pragma unroll
  for (int piece = 0; piece < 3; ++piece) {
    atomicMax(cells + 1 + piece, priority | ((uint64)culprit >> 24 * piece & 0xFFFFFF));
  }
}
