// Operations on bools and integers. All of them wrap, and none traps.
#pragma once

#include "conversions.h"

namespace libnodes_scalar {

// Arithmetic in this type is defined for all values. C++ would promote a narrower one to a signed int.
template <Whole T> using Wrapping = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;

template <Whole T>
LIBNODES_SCALAR bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0;
  else return false;
}

template <Whole T>
LIBNODES_SCALAR Wrapping<T> magnitude(T x) {
  return is_negative(x) ? 0 - Wrapping<T>(x) : Wrapping<T>(x);
}

template <Bool T> LIBNODES_SCALAR T add(T a, T b) { return a | b; }
template <Bool T> LIBNODES_SCALAR T multiply(T a, T b) { return a & b; }
template <Bool T> LIBNODES_SCALAR T invert(T x) { return !x; }

template <Integer T> LIBNODES_SCALAR T add(T a, T b) { return T(Wrapping<T>(a) + Wrapping<T>(b)); }
template <Integer T> LIBNODES_SCALAR T subtract(T a, T b) { return T(Wrapping<T>(a) - Wrapping<T>(b)); }
template <Integer T> LIBNODES_SCALAR T multiply(T a, T b) { return T(Wrapping<T>(a) * Wrapping<T>(b)); }
template <Integer T> LIBNODES_SCALAR T negative(T x) { return T(0 - Wrapping<T>(x)); }
template <Integer T> LIBNODES_SCALAR T square(T x) { return multiply(x, x); }
template <Integer T> LIBNODES_SCALAR T sign(T x) { return T((x > 0) - is_negative(x)); }
template <Integer T> LIBNODES_SCALAR T reciprocal(T x) { return truncated<T>(1.0 / double(x)); }
template <Integer T> LIBNODES_SCALAR T invert(T x) { return T(~x); }

template <Whole T> LIBNODES_SCALAR T absolute(T x) { return T(magnitude(x)); }
template <Whole T> LIBNODES_SCALAR T bitwise_and(T a, T b) { return a & b; }
template <Whole T> LIBNODES_SCALAR T bitwise_or(T a, T b) { return a | b; }
template <Whole T> LIBNODES_SCALAR T bitwise_xor(T a, T b) { return a ^ b; }
template <Whole T> LIBNODES_SCALAR T floor(T x) { return x; }
template <Whole T> LIBNODES_SCALAR T ceil(T x) { return x; }
template <Whole T> LIBNODES_SCALAR T trunc(T x) { return x; }
template <Whole T> LIBNODES_SCALAR bool isinf(T) { return false; }
template <Whole T> LIBNODES_SCALAR bool isfinite(T) { return true; }

template <Integer T>
LIBNODES_SCALAR std::uint8_t bitwise_count(T x) {
#ifdef __CUDA_ARCH__
  return __popcll(magnitude(x));
#else
  return __builtin_popcountll(magnitude(x));
#endif
}

// A negative count acts as a huge one: it shifts everything out.
template <Integer T>
LIBNODES_SCALAR T left_shift(T x, T count) {
  return Wrapping<T>(count) < 8 * sizeof(T) ? T(Wrapping<T>(x) << count) : T(0);
}

template <Integer T>
LIBNODES_SCALAR T right_shift(T x, T count) {
  return Wrapping<T>(count) < 8 * sizeof(T) ? T(x >> count) : T(-int(is_negative(x)));
}

// The processor traps on a division by zero, and on the least integer divided by -1.
template <Integer T>
LIBNODES_SCALAR bool may_trap(T divisor) {
  return divisor == 0 || (std::is_signed_v<T> && divisor == T(-1));
}

template <Integer T>
LIBNODES_SCALAR T fmod(T a, T b) {
  return may_trap(b) ? T(0) : T(a % b);
}

// Whether C++'s quotient, which is truncated, is one more than the floor.
template <Integer T>
LIBNODES_SCALAR bool rounds_up(T a, T b) {
  return fmod(a, b) != 0 && is_negative(a) != is_negative(b);
}

template <Integer T>
LIBNODES_SCALAR T remainder(T a, T b) {
  return T(fmod(a, b) + (rounds_up(a, b) ? b : T(0)));
}

template <Integer T>
LIBNODES_SCALAR T floor_divide(T a, T b) {
  return may_trap(b) ? multiply(a, b) : T(a / b - rounds_up(a, b));
}

template <Integer T>
LIBNODES_SCALAR T power(T base, T exponent) {
  if (is_negative(exponent)) return 0;
  // With this case a small constant exponent leaves no inner loop, which would keep the outer one from vectorising.
  if (exponent < 4) return multiply(exponent & 1 ? base : T(1), exponent & 2 ? square(base) : T(1));
  T result = 1;
  for (; exponent != 0; exponent >>= 1, base = square(base))
    if (exponent & 1) result = multiply(result, base);
  return result;
}

template <Integer T>
LIBNODES_SCALAR Wrapping<T> common_divisor(T a, T b) {
  Wrapping<T> larger = magnitude(a), smaller = magnitude(b);
  while (smaller != 0) {
    const Wrapping<T> rest = larger % smaller;
    larger = smaller, smaller = rest;
  }
  return larger;
}

template <Integer T> LIBNODES_SCALAR T gcd(T a, T b) { return T(common_divisor(a, b)); }
template <Integer T> LIBNODES_SCALAR T lcm(T a, T b) { return a == 0 ? T(0) : T(magnitude(a) / common_divisor(a, b) * magnitude(b)); }

// Python's `/`. Long division goes on until the quotient has bits to spare, and its last bit records any remainder.
LIBNODES_SCALAR double ratio(std::int64_t a, std::int64_t b) {
  const std::uint64_t dividend = magnitude(a), divisor = magnitude(b);
  if ((dividend | divisor) >> 53 == 0 || a == 0 || b == 0) return double(a) / double(b);
  std::uint64_t quotient = dividend / divisor, rest = dividend % divisor;
  double scale = is_negative(a) != is_negative(b) ? -1 : 1;
  for (; quotient >> 55 == 0; scale /= 2) {
    const bool fits = 2 * rest >= divisor;
    quotient = 2 * quotient + fits, rest = 2 * rest - (fits ? divisor : 0);
  }
  return double(quotient | (rest != 0)) * scale;
}

LIBNODES_SCALAR bool add_overflows(std::int64_t a, std::int64_t b) { return ((a ^ add(a, b)) & ~(a ^ b)) < 0; }
LIBNODES_SCALAR bool subtract_overflows(std::int64_t a, std::int64_t b) { return ((a ^ subtract(a, b)) & (a ^ b)) < 0; }
LIBNODES_SCALAR bool multiply_overflows(std::int64_t a, std::int64_t b) { return __int128(a) * b != multiply(a, b); }

LIBNODES_SCALAR bool power_overflows(std::int64_t base, std::int64_t exponent) {
  if (magnitude(base) < 2) return false;
  for (std::int64_t result = 1; exponent > 0; --exponent, result *= base)
    if (multiply_overflows(result, base)) return true;
  return false;
}

}  // namespace libnodes_scalar
