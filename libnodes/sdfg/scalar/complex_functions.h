// Complex functions for a GPU, where Thrust's differ from NumPy's at infinities and on branch cuts. The inverse functions
// follow W. Kahan, "Branch cuts for complex elementary functions" (1987), and special values follow Annex G of the C standard.
#pragma once

#include "reals.h"

namespace libnodes_scalar::complex_functions {

using std::copysign, std::fabs;

template <class T>
struct complex {
  T re, im;

  LIBNODES_SCALAR complex(T re, T im) : re(re), im(im) {}
  LIBNODES_SCALAR T real() const { return re; }
  LIBNODES_SCALAR T imag() const { return im; }
};

// The largest integer whose exp is finite.
template <class T> constexpr T largest_exponent = sizeof(T) == 4 ? 88 : 709;
// Beyond this, 1 is negligible beside x².
template <class T> constexpr T huge = T(0x1p30) * (sizeof(T) == 4 ? 1 : T(0x1p30));

template <class T> LIBNODES_SCALAR complex<T> times_i(complex<T> z) { return {-z.im, z.re}; }
template <class T> LIBNODES_SCALAR complex<T> over_i(complex<T> z) { return {z.im, -z.re}; }

// e^x (a + ib), which may be finite where e^x is not.
template <class T>
LIBNODES_SCALAR complex<T> exp_times(T x, T a, T b) {
  const bool is_large = x > largest_exponent<T>;
  const T first = std::exp(is_large ? x / 2 : x), second = is_large ? first : T(1);
  return {a * first * second, b == 0 ? b : b * first * second};
}

template <class T>
LIBNODES_SCALAR complex<T> exp(complex<T> z) {
  if (isinf(z.re) && !isfinite(z.im)) return z.re < 0 ? complex<T>(0, 0) : complex<T>(z.re, not_a_number<T>());
  return exp_times(z.re, std::cos(z.im), std::sin(z.im));
}

template <class T>
LIBNODES_SCALAR complex<T> log(complex<T> z) {
  const T x = fabs(z.re), y = fabs(z.im), large = x < y ? y : x, small = x < y ? x : y, angle = std::atan2(z.im, z.re);
  if (large > T(0.7) && large < T(1.5)) {  // Near the unit circle the squares must be exact.
    const T a = large * large, b = small * small;
    return {std::log1p(((a - 1) + b) + (std::fma(large, large, -a) + std::fma(small, small, -b))) / 2, angle};
  }
  const int shift = large > huge<T> ? -2 : large < 1 / huge<T> ? 60 : 0;
  return {std::log(std::hypot(std::ldexp(x, shift), std::ldexp(y, shift))) - shift * ln2<T>, angle};
}

template <class T>
LIBNODES_SCALAR complex<T> sqrt(complex<T> z) {
  if (isinf(z.im)) return {infinity<T>(), z.im};
  if (z.re == 0 && z.im == 0) return {0, z.im};
  const T large = std::fmax(fabs(z.re), fabs(z.im));
  const int shift = large > huge<T> ? -2 : large < 1 / huge<T> ? 60 : 0;
  const T x = std::ldexp(fabs(z.re), shift), y = std::ldexp(fabs(z.im), shift);
  const T root = std::ldexp(std::sqrt((x + std::hypot(x, y)) / 2), -shift / 2), other = fabs(z.im) / (2 * root);
  return z.re < 0 ? complex<T>(other, copysign(root, z.im)) : complex<T>(root, copysign(other, z.im));
}

template <class T>
LIBNODES_SCALAR complex<T> cosh(complex<T> z) {
  if (!isfinite(z.im)) return {isinf(z.re) ? infinity<T>() : not_a_number<T>(), z.re == 0 ? z.re : not_a_number<T>()};
  const T c = std::cos(z.im), s = std::sin(z.im);
  if (fabs(z.re) > 40) return exp_times(fabs(z.re), c / 2, copysign(T(0.5), z.re) * s);
  return {std::cosh(z.re) * c, isnan(z.re) && s == 0 ? s : std::sinh(z.re) * s};
}

template <class T>
LIBNODES_SCALAR complex<T> sinh(complex<T> z) {
  if (!isfinite(z.im)) return {isinf(z.re) ? infinity<T>() : z.re == 0 ? z.re : not_a_number<T>(), not_a_number<T>()};
  const T c = std::cos(z.im), s = std::sin(z.im);
  if (fabs(z.re) > 40) return exp_times(fabs(z.re), copysign(T(0.5), z.re) * c, s / 2);
  return {std::sinh(z.re) * c, s == 0 ? s : std::cosh(z.re) * s};
}

template <class T>
LIBNODES_SCALAR complex<T> tanh(complex<T> z) {
  if (isinf(z.re) && !isfinite(z.im)) return {copysign(T(1), z.re), 0};
  if (z.im == 0) return {std::tanh(z.re), z.im};
  if (z.re == 0) return {z.re, std::tan(z.im)};
  const T c = std::cos(z.im), s = std::sin(z.im);
  if (fabs(z.re) > 20 && isfinite(z.im)) return {copysign(T(1), z.re), 4 * s * c * std::exp(-2 * fabs(z.re))};
  const T h = std::sinh(z.re), divisor = h * h + c * c;
  return {h * std::cosh(z.re) / divisor, s * c / divisor};
}

template <class T> LIBNODES_SCALAR complex<T> cos(complex<T> z) { return cosh(times_i(z)); }
template <class T> LIBNODES_SCALAR complex<T> tan(complex<T> z) { return over_i(tanh(times_i(z))); }

template <class T>
LIBNODES_SCALAR complex<T> sin(complex<T> z) {
  const complex<T> w = sinh(complex<T>(z.im, z.re));
  return {w.im, w.re};
}

template <class T> LIBNODES_SCALAR bool is_far(complex<T> z) { return fabs(z.re) > huge<T> || fabs(z.im) > huge<T>; }

template <class T>
LIBNODES_SCALAR complex<T> acos(complex<T> z) {
  if (is_far(z)) return {fabs(log(z).im), -copysign(log(z).re + ln2<T>, z.im)};
  if (z.re == 0 && isnan(z.im)) return {pi<T> / 2, z.im};
  const complex<T> a = sqrt(complex<T>(1 - z.re, -z.im)), b = sqrt(complex<T>(1 + z.re, z.im));
  return {2 * std::atan2(a.re, b.re), std::asinh(b.re * a.im - b.im * a.re)};
}

template <class T>
LIBNODES_SCALAR complex<T> acosh(complex<T> z) {
  const complex<T> w = acos(z);
  return {fabs(w.im), copysign(w.re, z.im)};
}

template <class T>
LIBNODES_SCALAR complex<T> asin(complex<T> z) {
  if (is_far(z)) return {std::atan2(z.re, fabs(z.im)), copysign(log(z).re + ln2<T>, z.im)};
  if (z.re == 0) return {z.re, std::asinh(z.im)};
  const complex<T> a = sqrt(complex<T>(1 - z.re, -z.im)), b = sqrt(complex<T>(1 + z.re, z.im));
  return {std::atan2(z.re, fabs(a.re * b.re - a.im * b.im)), std::asinh(a.re * b.im - a.im * b.re)};
}

template <class T>
LIBNODES_SCALAR complex<T> asinh(complex<T> z) {
  const complex<T> w = asin(complex<T>(z.im, z.re));
  return {w.im, w.re};
}

template <class T>
LIBNODES_SCALAR complex<T> atanh(complex<T> z) {
  const T x = fabs(z.re), y = z.im;
  if (is_far(z)) {
    const T size = std::hypot(x / 2, y / 2);
    return {copysign(isinf(size) ? T(0) : x / 4 / size / size, z.re), isnan(y) ? y : copysign(pi<T> / 2, y)};
  }
  if (x == 0) return {z.re, std::atan(y)};
  const T near = std::hypot(1 - x, y);
  const T size = near < T(0.25) ? (std::log(std::hypot(1 + x, y)) - std::log(near)) / 2 : std::log1p(4 * x / (near * near)) / 4;
  return {copysign(size, z.re), x == 1 && y != 0 ? std::atan2(copysign(T(2), y), -fabs(y)) / 2 : std::atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2};
}

template <class T>
LIBNODES_SCALAR complex<T> atan(complex<T> z) {
  const complex<T> w = atanh(complex<T>(z.im, z.re));
  return {w.im, w.re};
}

// Replaces an infinite number by its direction, and any other number's NaN parts by zero.
template <class T>
LIBNODES_SCALAR complex<T> without_specials(complex<T> z) {
  if (isinf(z.re) || isinf(z.im)) return {copysign(T(isinf(z.re)), z.re), copysign(T(isinf(z.im)), z.im)};
  return {isnan(z.re) ? T(0) : z.re, isnan(z.im) ? T(0) : z.im};
}

template <class T>
LIBNODES_SCALAR complex<T> pow(complex<T> base, complex<T> exponent) {
  const auto times = [](complex<T> a, complex<T> b) { return complex<T>(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re); };
  const complex<T> w = log(base), product = times(exponent, w), way = times(without_specials(exponent), without_specials(w));
  const bool is_lost = isnan(product.re) && isnan(product.im) && (isinf(w.re) || isinf(exponent.re) || isinf(exponent.im));
  return exp(is_lost ? complex<T>(way.re * infinity<T>(), way.im * infinity<T>()) : product);
}

}  // namespace libnodes_scalar::complex_functions
