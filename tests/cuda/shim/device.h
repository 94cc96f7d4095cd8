// What NVRTC builds in, for g++. It includes nothing, so that a kernel compiles in milliseconds.

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static  // Blocks run one after another.
#define memcpy __builtin_memcpy

struct dim3 { unsigned x, y, z; };
struct alignas(16) uint4 { unsigned x, y, z, w; };

#pragma GCC visibility push(default)
extern "C" {
extern dim3 threadIdx, blockIdx, blockDim, gridDim;
int shim_barrier(int vote);
unsigned long long shim_shuffle(unsigned mask, unsigned long long value, int lane);
}
#pragma GCC visibility pop

// A barrier is known by the address that it returns to, so these must not be functions.
#define __syncthreads() ((void)shim_barrier(0))
#define __syncthreads_or(vote) shim_barrier(vote)

template <class T> T __shfl_sync(unsigned mask, T value, int lane) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = shim_shuffle(mask, bits, lane);
  memcpy(&value, &bits, sizeof value);
  return value;
}

// Threads switch only at barriers and shuffles, so plain accesses are atomic.
template <class T> struct Same { typedef T Type; };
template <class T> T atomicAdd(T* at, typename Same<T>::Type value) {
  const T old = *at;
  *at = old + value;
  return old;
}
template <class T> T atomicMax(T* at, typename Same<T>::Type value) {
  const T old = *at;
  *at = value > old ? value : old;
  return old;
}
template <class T> T atomicCAS(T* at, T expected, T value) {
  const T old = *at;
  *at = old == expected ? value : old;
  return old;
}

#define __builtin_assume(condition)
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline unsigned __umulhi(unsigned x, unsigned y) { return (unsigned long long)x * y >> 32; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
  return (unsigned __int128)x * y >> 64;
}

// A handle is the address of the condition.
extern "C" inline void cudaGraphSetConditional(unsigned long long handle, unsigned value) {
  *(unsigned*)handle = value;
}

#define MATHS(name, parameters, arguments)                                        \
  inline float name parameters(float) { return __builtin_##name##f arguments; }    \
  inline float name##f parameters(float) { return __builtin_##name##f arguments; } \
  inline double name parameters(double) { return __builtin_##name arguments; }
#define ONE(T) (T x)
#define TWO(T) (T x, T y)
#define THREE(T) (T x, T y, T z)
#define SCALED(T) (T x, int y)
#define UNARY(name) MATHS(name, ONE, (x))
#define BINARY(name) MATHS(name, TWO, (x, y))
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(sqrt) UNARY(cbrt) UNARY(exp)
UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sin) UNARY(cos)
UNARY(tan) UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(asinh)
UNARY(acosh) UNARY(atanh) UNARY(erf) UNARY(erfc) BINARY(fmod) BINARY(copysign) BINARY(nextafter)
BINARY(hypot) BINARY(atan2) BINARY(pow) BINARY(fmax) BINARY(fmin)
MATHS(fma, THREE, (x, y, z)) MATHS(ldexp, SCALED, (x, y))
template <class T> T normcdf(T x) { return __builtin_erfcl(-x / __builtin_sqrtl(2)) / 2; }

// Calls a kernel with the bytes of its arguments, or with none only reports their sizes.
template <int... Numbers, class... Types>
void shim_unpack(void (*kernel)(Types...), void** arguments) {
  kernel(*(Types*)arguments[Numbers]...);
}
template <class... Types> int shim_call(void (*kernel)(Types...), void** arguments, int* sizes) {
  if (arguments) shim_unpack<__integer_pack((int)sizeof...(Types))...>(kernel, arguments);
  else ((*sizes++ = sizeof(Types)), ...);
  return sizeof...(Types);
}
