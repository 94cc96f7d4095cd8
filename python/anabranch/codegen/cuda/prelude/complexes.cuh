// NumPy's ufuncs on complex numbers. Arithmetic rounds at the same steps as NumPy's array loops.

namespace complexes {

using floats::infinity;

template <class T> constexpr T tiny = sizeof(T) == 4 ? 0x1p-126 : 0x1p-1022;
template <class T> constexpr T epsilon = sizeof(T) == 4 ? 0x1p-23 : 0x1p-52;
template <class T> constexpr T log_epsilon = (sizeof(T) == 4 ? -23 : -52) * 0.6931471805599453;
template <class T> constexpr T log_largest = sizeof(T) == 4 ? 88.72 : 709.78;

template <class Z> inline bool isnan(Z z) { return z.real != z.real || z.imag != z.imag; }
template <class Z> inline bool isinf(Z z) { return floats::isinf(z.real) || floats::isinf(z.imag); }
template <class Z> inline bool isfinite(Z z) {
  return floats::isfinite(z.real) && floats::isfinite(z.imag);
}
template <class Z> inline Z add(Z x, Z y) { return {x.real + y.real, x.imag + y.imag}; }
template <class Z> inline Z subtract(Z x, Z y) { return {x.real - y.real, x.imag - y.imag}; }
template <class Z> inline Z negative(Z z) { return {-z.real, -z.imag}; }
template <class Z> inline Z conjugate(Z z) { return {z.real, -z.imag}; }
template <class Z> inline Z rint(Z z) { return {::rint(z.real), ::rint(z.imag)}; }

// NumPy fuses the same two products on CPUs that can, and iterated maps magnify a last bit.
template <class Z> inline Z multiply(Z x, Z y) {
  return {fma(x.real, y.real, -(x.imag * y.imag)), fma(x.real, y.imag, x.imag * y.real)};
}

// Smith's method.
template <class T> inline Complex<T> divide(Complex<T> x, Complex<T> y) {
  if (y.real == 0 && y.imag == 0) return {x.real * infinity<T>(), x.imag * infinity<T>()};
  const bool flat = fabs(y.real) >= fabs(y.imag);
  const T larger = flat ? y.real : y.imag, smaller = flat ? y.imag : y.real;
  const T ratio = smaller / larger, scale = 1 / (larger + smaller * ratio);
  const T real = x.real * ratio, imag = x.imag * ratio;
  return {(flat ? x.real + imag : real + x.imag) * scale,
          (flat ? x.imag - real : imag - x.real) * scale};
}

template <class T> inline Complex<T> reciprocal(Complex<T> z) {
  const bool flat = fabs(z.real) >= fabs(z.imag);
  const T larger = flat ? z.real : z.imag, smaller = flat ? z.imag : z.real;
  const T ratio = smaller / larger, bottom = larger + smaller * ratio;
  return {(flat ? 1 : ratio) / bottom, -(flat ? ratio : 1) / bottom};
}

template <class T> inline T absolute(Complex<T> z) {
  if (isinf(z)) return infinity<T>();
  const T real = fabs(z.real), imag = fabs(z.imag);
  const T larger = most(real, imag), smaller = least(imag, real);
  const T ratio = smaller == 0 ? 0 : smaller / larger;
  return ::sqrt(fma(ratio, ratio, (T)1)) * larger;
}

template <class Z> inline bool equal(Z x, Z y) { return x.real == y.real && x.imag == y.imag; }

template <class Z> inline bool greater(Z x, Z y) {
  return x.real == y.real ? x.imag > y.imag
                          : x.real > y.real && x.imag == x.imag && y.imag == y.imag;
}

template <class Z> inline bool greater_equal(Z x, Z y) { return greater(x, y) || equal(x, y); }
template <class Z> inline Z maximum(Z x, Z y) { return isnan(x) || greater_equal(x, y) ? x : y; }
template <class Z> inline Z minimum(Z x, Z y) { return isnan(x) || greater_equal(y, x) ? x : y; }
template <class Z> inline Z fmax(Z x, Z y) { return isnan(y) || greater_equal(x, y) ? x : y; }
template <class Z> inline Z fmin(Z x, Z y) { return isnan(y) || greater_equal(y, x) ? x : y; }

template <class T> inline Complex<T> exp(Complex<T> z) {
  // e^x can overflow while e^x cos y does not, so a large one is applied as two factors.
  const bool large = z.real > log_largest<T> - 1;
  const T first = ::exp(large ? z.real / 2 : z.real), second = large ? first : 1;
  if (floats::isinf(z.real) && !floats::isfinite(z.imag)) {
    return {first, z.real < 0 ? copysign((T)0, z.imag) : z.imag - z.imag};
  }
  return {first * cos(z.imag) * second, z.imag == 0 ? z.imag : first * sin(z.imag) * second};
}

// A power of two, by whose square z can be divided to make its modulus a normal number.
template <class T> inline T root_of_scale(Complex<T> z) {
  const T size = most(fabs(z.real), fabs(z.imag));
  return size > 1 / tiny<T> ? 2 : size < tiny<T> / epsilon<T> ? epsilon<T> : 1;
}

template <class T> inline Complex<T> sqrt(Complex<T> z) {
  if (floats::isinf(z.imag)) return {infinity<T>(), z.imag};
  const T undo = root_of_scale(z), factor = 1 / (undo * undo), real = fabs(z.real) * factor;
  const T major = ::sqrt((real + hypot(real, z.imag * factor)) / 2) * undo;
  const T minor = major == 0 ? 0 : fabs(z.imag) / (major + major);
  if (z.real < 0) return {minor, copysign(major, z.imag)};
  return {major, copysign(minor, z.imag)};
}

template <class T> inline Complex<T> log(Complex<T> z) {
  const T undo = root_of_scale(z), factor = 1 / (undo * undo), angle = atan2(z.imag, z.real);
  const T real = fabs(z.real), imag = fabs(z.imag), modulus = hypot(real * factor, imag * factor);
  const T larger = most(real, imag), smaller = least(imag, real);
  // Near the unit circle the modulus has already lost the digits that the logarithm needs.
  if (larger > (T)0.5 && modulus < 2) {
    return {log1p(fma(larger - 1, larger + 1, smaller * smaller)) / 2, angle};
  }
  return {::log(modulus) + (undo > 1   ? (T)1.3862943611198906
                            : undo < 1 ? 2 * log_epsilon<T>
                                       : 0),
          angle};
}

}  // namespace complexes
