// NumPy's ufuncs on float32 and float64, where they are not simply C's.

namespace floats {

template <class T> inline T infinity() { return reinterpret<float32>(0x7F800000); }
template <class T> inline bool isinf(T x) { return fabs(x) == infinity<T>(); }
template <class T> inline bool isfinite(T x) { return fabs(x) < infinity<T>(); }
template <class T> inline bool signbit(T x) {
  return reinterpret<Unit<sizeof x>>(x) >> (8 * sizeof x - 1);
}
template <class T> inline T maximum(T x, T y) { return x != x || x > y ? x : y; }
template <class T> inline T minimum(T x, T y) { return x != x || x < y ? x : y; }
template <class T> inline T fmax(T x, T y) { return x != x || y > x ? y : x; }
template <class T> inline T fmin(T x, T y) { return x != x || y < x ? y : x; }
template <class T> inline T clip(T x, T low, T high) { return minimum(high, maximum(low, x)); }
template <class T> inline T heaviside(T x, T at_zero) {
  return x > 0 ? 1 : x < 0 ? 0 : x == 0 ? at_zero : x;
}
template <class T> inline T sign(T x) { return x < 0 ? -1 : heaviside(x, (T)0); }
template <class T> inline T expit(T x) { return 1 / (1 + exp(-x)); }

// NumPy works out the factor in the loop's own precision.
template <class T> inline T radians(T x) { return x * ((T)3.141592653589793 / 180); }
template <class T> inline T degrees(T x) { return x * (180 / (T)3.141592653589793); }

template <class T> inline bool has_wrong_sign(T rest, T y) {
  return rest != 0 && (y < 0) != (rest < 0);
}

template <class T> inline T remainder(T x, T y) {
  const T rest = fmod(x, y);
  return has_wrong_sign(rest, y) ? rest + y : rest == 0 ? copysign(rest, y) : rest;
}

// Step for step as Python and NumPy do it, which is not floor(x / y).
template <class T> inline T floor_divide(T x, T y) {
  if (y == 0) return x / y;
  const T rest = fmod(x, y);
  const T exact = (x - rest) / y - (has_wrong_sign(rest, y) ? 1 : 0);
  if (exact == 0) return copysign((T)0, x / y);
  const T whole = floor(exact);
  return exact - whole > (T)0.5 ? whole + 1 : whole;
}

template <class T> inline T logaddexp(T x, T y) {
  return x == y ? x + (T)0.6931471805599453 : most(x, y) + log1p(exp(-fabs(x - y)));
}

template <class T> inline T logaddexp2(T x, T y) {
  return x == y ? x + 1 : most(x, y) + log1p(exp2(-fabs(x - y))) * (T)1.4426950408889634;
}

template <class T> inline T scale(T x, int64 exponent) {
  return ldexp(x, (int32)most(least(exponent, 1ll << 20), -(1ll << 20)));
}

// In double precision, so that a result which float32 can hold, such as 10^3, comes out exactly.
template <class T> inline T power(T x, T y) { return pow((float64)x, (float64)y); }

// x to the power Halves / 2, by multiplying.
template <int Halves, class T> inline T power_by_product(T x) {
  constexpr int whole = (Halves < 0 ? -Halves : Halves) / 2;
  // Unlike sqrt, pow takes -0 and -inf for their magnitudes.
  if (Halves % 2 != 0) x = x == -infinity<T>() ? -x : x + 0;
  T result = Halves % 2 != 0 ? sqrt(x) : 1;
#pragma unroll
  for (int rest = whole; rest != 0; rest /= 2) {
    if (rest % 2 != 0) result *= x;
    x *= x;
  }
  return Halves < 0 ? 1 / result : result;
}

// For float16 and bfloat16. Between equal numbers, the result is the second.
template <class T> inline T nextafter_narrow(T x, T y) {
  const float32 start = widen(x), goal = widen(y);
  if (start != start) return x;
  if (goal != goal || start == goal) return y;
  if (start == 0) return {(uint16)((y.bits & 0x8000) | 1)};
  return {(uint16)((start < goal) != (start > 0) ? x.bits - 1 : x.bits + 1)};
}

}  // namespace floats
