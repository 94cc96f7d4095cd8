// NumPy's ufuncs on integers. Nothing here traps, or overflows a signed type.

namespace integers {

// Unsigned, and wide enough that C does not promote it to a signed type.
template <class T> using Wrapping = Unit<(sizeof(T) > 4 ? 8 : 4)>;

template <class T> inline bool is_minus_one(T x) { return x < 0 && x == (T)-1; }
template <class T> inline T add(T x, T y) { return (Wrapping<T>)x + (Wrapping<T>)y; }
template <class T> inline T subtract(T x, T y) { return (Wrapping<T>)x - (Wrapping<T>)y; }
template <class T> inline T multiply(T x, T y) { return (Wrapping<T>)x * (Wrapping<T>)y; }
template <class T> inline T negative(T x) { return subtract((T)0, x); }
template <class T> inline Unit<sizeof(T)> absolute(T x) { return x < 0 ? negative(x) : x; }
template <class T> inline T fmod(T x, T y) { return y == 0 || is_minus_one(y) ? 0 : x % y; }
template <class T> inline bool overshoots(T rest, T y) {
  return rest != 0 && (rest < 0) != (y < 0);
}

template <class T> inline T floor_divide(T x, T y) {
  if (y == 0) return 0;
  return is_minus_one(y) ? negative(x) : x / y - overshoots<T>(x % y, y);
}

template <class T> inline T remainder(T x, T y) {
  const T rest = fmod(x, y);
  return overshoots(rest, y) ? rest + y : rest;
}

// A negative exponent, which NumPy rejects, is read as unsigned.
template <class T> inline T power(T x, T y) {
  T result = 1;
  for (Unit<sizeof(T)> rest = y; rest != 0; rest >>= 1) {
    if (rest & 1) result = multiply(result, x);
    x = multiply(x, x);
  }
  return result;
}

template <class T> inline Unit<sizeof(T)> gcd(T x, T y) {
  Unit<sizeof(T)> first = absolute(x), second = absolute(y);
  while (second != 0) {
    const Unit<sizeof(T)> rest = first % second;
    first = second;
    second = rest;
  }
  return first;
}

template <class T> inline T lcm(T x, T y) {
  return multiply(floor_divide(absolute(x), gcd(x, y)), absolute(y));
}

template <class T> inline T left_shift(T x, T y) {
  return (Wrapping<T>)y < 8 * sizeof(T) ? (Wrapping<T>)x << y : 0;
}

template <class T> inline T right_shift(T x, T y) {
  return (Wrapping<T>)y < 8 * sizeof(T) ? x >> y : x < 0 ? -1 : 0;
}

// Below, at or above zero as x is below, at or above y, by their true values.
inline int32 compare(int64 x, uint64 y) { return x < 0 || (uint64)x < y ? -1 : (uint64)x > y; }
inline int32 compare(uint64 x, int64 y) { return -compare(y, x); }

}  // namespace integers
