// What makes the code that DaCe generates quick on the host. It follows DaCe's headers.
#pragma once

#include <cmath>
#include <complex>
#include <concepts>
#include <limits>

#include "../sdfg/pages.h"

// glibc has these for whole vectors, but declares that only under -ffast-math, which would break NaN.
#if defined(__GLIBC__) && defined(__x86_64__) && !defined(__clang__) && !defined(__FAST_MATH__)
#define LIBNODES_IN_VECTORS(name)                                    \
  extern "C" __attribute__((simd("notinbranch"))) double name(double) noexcept; \
  extern "C" __attribute__((simd("notinbranch"))) float name##f(float) noexcept;
LIBNODES_IN_VECTORS(log)
#if __GLIBC_PREREQ(2, 35)
LIBNODES_IN_VECTORS(tanh)
LIBNODES_IN_VECTORS(erf)
LIBNODES_IN_VECTORS(expm1)
LIBNODES_IN_VECTORS(log1p)
#endif
#endif

// DaCe prints 1+2j as the sum of an int and a complex number.
template <std::integral Int, class T>
std::complex<T> operator+(Int x, const std::complex<T>& z) {
  return T(x) + z;
}
template <std::integral Int, class T>
std::complex<T> operator-(Int x, const std::complex<T>& z) {
  return T(x) - z;
}

#pragma GCC visibility push(hidden)
namespace libnodes::call {

template <class T>
inline auto exponential(T x) {
  return exp(x);
}

// Without a branch, so that loops over it become vector code. glibc's leaves that for the -inf of a masked softmax.
template <class T, class Bits, int terms>
inline __attribute__((always_inline)) T real_exponential(T x, T least, T most) {
  constexpr int digits = std::numeric_limits<T>::digits - 1, bias = std::numeric_limits<T>::max_exponent - 1;
  const T held = x < least ? T(0) : x > most ? most : x;
  const T n = std::nearbyint(held * T(1.4426950408889634));
  constexpr T high = sizeof(T) == 4 ? 0.693359375 : 0.6931471803691238, low = sizeof(T) == 4 ? -2.1219444005469058e-4 : 1.9082149292705877e-10;
  const T rest = held - n * high - n * low;  // ln 2 in two parts, of which the first has few digits.
  T factors[terms + 1] = {1}, sum = 0;
#pragma GCC unroll 16
  for (int i = 1; i <= terms; ++i) factors[i] = factors[i - 1] / i;
#pragma GCC unroll 16
  for (int i = terms; i >= 0; --i) sum = sum * rest + factors[i];
  // 2^n in two halves, since it may itself be too small or too large.
  const int power = int(n == n ? n : 0), half = power >> 1;
  const auto two_to = [](int k) { return __builtin_bit_cast(T, Bits(k + bias) << digits); };
  return x < least ? T(0) : sum * two_to(half) * two_to(power - half);
}

inline __attribute__((always_inline)) float exponential(float x) { return real_exponential<float, std::int32_t, 7>(x, -104, 89); }
inline __attribute__((always_inline)) double exponential(double x) { return real_exponential<double, std::int64_t, 13>(x, -746, 710); }

}  // namespace libnodes::call
#pragma GCC visibility pop

// NumPy rounds each product. In fused maps the compiler would not, and `x * x - x * x` would not be zero.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off")
#endif
