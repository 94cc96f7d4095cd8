// Searches in sorted keys.

template <class Index>
inline Index first_above(const int64* keys, Index low, Index high, int64 key) {
  while (low < high) {
    const Index middle = low + (high - low) / 2;
    if (keys[middle] > key)
      high = middle;
    else
      low = middle + 1;
  }
  return low;
}

// Doubles its reach before it bisects, since most runs of equal keys are short.
template <class Index> inline Index end_of_run(const int64* keys, Index head, Index count) {
  Index reach = 1;
  while (head + reach < count && keys[head + reach] == keys[head]) reach *= 2;
  return first_above(keys, head + reach / 2 + 1, least(head + reach, count), keys[head]);
}
