// Casts, and the two operations on half precision that float32 cannot stand in for.
#pragma once

#include "types.h"

#ifdef LIBNODES_IN_VECTORS
#include "approximation.h"
#endif

namespace libnodes_scalar {

// Converts a real to an integer. Out of range that is undefined in C++, so this gives the least integer, as x86 does.
template <Integer To, Real From>
LIBNODES_SCALAR To truncated(From x) {
  if constexpr (std::is_same_v<To, std::uint64_t>) {
    const bool is_large = x >= From(0x1p63);
    return To(truncated<std::int64_t>(is_large ? x - From(0x1p63) : x)) ^ To(is_large) << 63;
  } else {
    constexpr bool is_wide = sizeof(To) == 8 || std::is_same_v<To, std::uint32_t>;
    constexpr From limit = is_wide ? 0x1p63 : 0x1p31;
    return To(std::conditional_t<is_wide, std::int64_t, std::int32_t>(std::fabs(x) < limit ? x : -limit));
  }
}

// Rounds to odd: an inexact result gets an odd last digit, so that rounding it again gives what rounding `x` would.
LIBNODES_SCALAR float rounded_to_odd(double x) {
  const float near = float(x);
  const std::uint32_t toward_zero = bitcast<std::uint32_t>(near) - (std::fabs(double(near)) > std::fabs(x));
  return bitcast<float>(toward_zero | (double(near) != x));
}

#ifdef LIBNODES_IN_VECTORS

// Converts a half to float32. DaCe's own conversions give the same values, but they branch and loop.
template <Half T>
LIBNODES_SCALAR float widened(T x) {
  const std::uint32_t bits = bitcast<std::uint16_t>(x);
  if constexpr (std::is_same_v<T, dace::bfloat16>) return bitcast<float>(bits << 16);
  // The exponent's bias grows by 112. A subnormal number is read as if 2^-14 had been added.
  const std::uint32_t moved = ((bits & 0x7fff) << 13) + (112 << 23);
  const float size = bitcast<float>(moved), subnormal = multiply_add(size, 2.0f, -0x1p-14f);
  const float found = where(size >= 0x1p16f, bitcast<float>(moved + (112 << 23)), where(size < 0x1p-14f, subnormal, size));
  return flipped(found, bits << 16);
}

// Rounds to the nearest half, with ties to even.
template <Half T>
LIBNODES_SCALAR T narrowed(float x) {
  const std::uint32_t bits = bits_of(x);
  if constexpr (std::is_same_v<T, dace::bfloat16>) {
    const float rounded = where(isnan(x), bitcast<float>(bits | 0x400000), bitcast<float>(bits + 0x7fff + (bits >> 16 & 1)));
    return bitcast<T>(std::uint16_t(bits_of(rounded) >> 16));
  }
  // Adding 2^13 times a number's power of two rounds it to the digits of float16, which are then the sum's last bits.
  const float size = at_most(std::fabs(x), 0x1p16f);
  const std::uint32_t power = bits_of(at_least(size, 0x1p-14f)) & 0x7f800000, added = power + (13 << 23);
  const std::uint32_t found = bits_of(size + bitcast<float>(added)) - added + (power >> 13) - (113 << 10);
  return bitcast<T>(std::uint16_t(bits_of(where(isnan(x), bitcast<float>(0x7e00), bitcast<float>(found))) | (bits >> 16 & 0x8000)));
}

#else

template <Half T> LIBNODES_SCALAR float widened(T x) { return float(x); }
template <Half T> LIBNODES_SCALAR T narrowed(float x) { return T(x); }

#endif

// The types to which a float64 is rounded in one step. On a GPU it becomes a bfloat16 by way of float32.
#ifdef LIBNODES_FOR_GPU
template <class T> constexpr bool rounds_once = std::is_same_v<T, dace::float16>;
#else
template <class T> constexpr bool rounds_once = Half<T>;
#endif

template <class To, class From>
LIBNODES_SCALAR To cast(From x) {
  if constexpr (std::is_same_v<To, From>) return x;
  else if constexpr (Half<From>) return cast<To>(widened(x));
  else if constexpr (Bool<To>) return is_true(x);
  else if constexpr (Complex<To> && Complex<From>) return To(x.real(), x.imag());
  else if constexpr (Complex<From>) return cast<To>(x.real());
  else if constexpr (Complex<To>) return To(typename To::value_type(x), 0);
  else if constexpr (rounds_once<To> && std::is_same_v<From, double>) return narrowed<To>(rounded_to_odd(x));
  else if constexpr (Half<To>) return narrowed<To>(cast<float>(x));
#ifdef LIBNODES_IN_VECTORS
  else if constexpr (Bool<From> && Real<To>) return where(x, To(1), To(0));  // GCC has no vector form of `To(x)`.
#endif
  else if constexpr (Integer<To> && Real<From>) return truncated<To>(x);
  else return To(x);
}

// The next half-precision number after x in the direction of `target`.
template <Half T>
LIBNODES_SCALAR T toward(T x, float target) {
  const float from = float(x);
  if (isnan(from) || isnan(target)) return T(from + target);
  if (from == 0) return bitcast<T>(std::uint16_t(target > 0 ? 1 : 0x8001));
  return bitcast<T>(std::uint16_t(bitcast<std::uint16_t>(x) + ((from < target) == (from > 0) ? 1 : -1)));
}

// NumPy's float16 and the bfloat16 of ml_dtypes differ in the signs of their results.
template <Half T>
LIBNODES_SCALAR T nextafter(T a, T b) {
  return float(a) != float(b) ? toward(a, float(b)) : std::is_same_v<T, dace::float16> ? a : b;
}

template <Half T>
LIBNODES_SCALAR T spacing(T x) {
  const float far = std::copysign(infinity<float>(), std::is_same_v<T, dace::float16> ? 1.0f : float(x));
  return T(std::fabs(float(x)) < infinity<float>() ? float(toward(x, far)) - float(x) : not_a_number<float>());
}

}  // namespace libnodes_scalar
