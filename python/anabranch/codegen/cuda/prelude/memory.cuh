// Element types, under NumPy's names, and moving them to and from memory with every bit kept.

typedef unsigned char boolean;  // Any byte but 0 is true, as in NumPy.
typedef signed char int8;
typedef short int16;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned int uint32;
typedef unsigned long long uint64;
struct float16 {
  uint16 bits;
};
struct bfloat16 {
  uint16 bits;
};
typedef float float32;
typedef double float64;
template <class T> struct Complex {
  T real, imag;
};
typedef Complex<float32> complex64;
typedef Complex<float64> complex128;

template <int Count> struct Words {
  int64 at[Count];
};

template <int Bytes> struct UnitOf;
template <> struct UnitOf<1> {
  typedef uint8 Type;
};
template <> struct UnitOf<2> {
  typedef uint16 Type;
};
template <> struct UnitOf<4> {
  typedef uint32 Type;
};
template <> struct UnitOf<8> {
  typedef uint64 Type;
};
template <> struct UnitOf<16> {
  typedef uint4 Type;
};
template <int Bytes> using Unit = typename UnitOf<Bytes>::Type;

template <class To, class From> inline To reinterpret(const From& from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T> inline T from_words(int64 low, int64 high = 0) {
  const int64 words[2] = {low, high};
  return reinterpret<T>(words);
}

// An address made from an integer would be a generic one, which is slower to use.
// `__cvta_global_to_generic` would say the same, but NVRTC 13.0 hangs on some kernels that use it.
inline char* global(int64 address) {
  char* const at = (char*)address;
  __builtin_assume(__isGlobal(at));
  return at;
}

// One element or an array of them, in accesses of the given width, to which `at` is aligned.
template <int Bytes, class T> inline void load(T& value, const char* at) {
  Unit<Bytes> units[sizeof value / Bytes];
#pragma unroll
  for (int unit = 0; unit < sizeof value / Bytes; ++unit)
    units[unit] = ((const Unit<Bytes>*)at)[unit];
  memcpy(&value, units, sizeof value);
}

template <int Bytes, class T> inline void store(const T& value, char* at) {
  Unit<Bytes> units[sizeof value / Bytes];
  memcpy(units, &value, sizeof value);
#pragma unroll
  for (int unit = 0; unit < sizeof value / Bytes; ++unit) ((Unit<Bytes>*)at)[unit] = units[unit];
}

template <class T> inline T byteswap(T value) {
  uint8 bytes[sizeof value], swapped[sizeof value];
  memcpy(bytes, &value, sizeof value);
#pragma unroll
  for (int byte = 0; byte < sizeof value; ++byte) swapped[byte] = bytes[sizeof value - 1 - byte];
  return reinterpret<T>(swapped);
}

template <class T> inline Complex<T> byteswap(Complex<T> z) {
  return {byteswap(z.real), byteswap(z.imag)};
}

template <class T> inline T least(T x, T y) { return y < x ? y : x; }
template <class T> inline T most(T x, T y) { return y > x ? y : x; }

// Division by a fixed number, after Granlund and Montgomery. The top bit of `n` must be clear.
inline uint32 quotient(uint32 n, int64 magic, int64 shift) {
  return (__umulhi(n, (uint32)magic) + n) >> (int32)shift;
}

inline uint64 quotient(uint64 n, int64 magic, int64 shift) {
  return (__umul64hi(n, (uint64)magic) + n) >> (int32)shift;
}
