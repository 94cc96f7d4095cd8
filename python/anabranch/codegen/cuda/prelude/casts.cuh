// The conversions that C lacks, or leaves undefined.

#ifdef __CUDACC_RTC__
inline float32 widen(float16 x) {
  float32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

inline float16 to_float16(float32 x) {
  float16 narrow;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
  return narrow;
}

inline float16 to_float16(float64 x) {
  float16 narrow;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(narrow.bits) : "d"(x));
  return narrow;
}
#else
inline float32 widen(float16 x) { return (float32)reinterpret<_Float16>(x); }
template <class T> inline float16 to_float16(T x) { return reinterpret<float16>((_Float16)x); }
#endif

inline float32 widen(bfloat16 x) { return reinterpret<float32>((uint32)x.bits << 16); }

// Adding just under half a unit, plus the last kept bit, rounds to nearest even.
inline bfloat16 to_bfloat16(float32 x) {
  const uint32 bits = reinterpret<uint32>(x);
  return {(uint16)(x != x ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)};
}

// Out of range, these give what NumPy's vector loops give on x86-64.
template <class To, class T> inline To to_signed(T x) {
  const uint64 limit = 1ull << (8 * sizeof(To) - 1);
  return fabs(x) < (T)limit ? (To)x : (To)limit;
}

template <class Signed, class T> inline Unit<sizeof(Signed)> to_unsigned(T x) {
  const uint64 limit = 1ull << (8 * sizeof(Signed) - 1);
  return x >= (T)limit ? to_signed<Signed>(x - (T)limit) ^ limit : to_signed<Signed>(x);
}
