// Casts, and the two operations on half precision that float32 cannot stand in for.
#pragma once

#include "types.h"

namespace libnodes_scalar {

// Out of range a conversion is undefined in C++. x86 gives the least integer.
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

// An inexact result has an odd last digit, so that rounding it again gives what rounding `x` would.
LIBNODES_SCALAR float rounded_to_odd(double x) {
  const float near = float(x);
  const std::uint32_t toward_zero = bitcast<std::uint32_t>(near) - (std::fabs(double(near)) > std::fabs(x));
  return bitcast<float>(toward_zero | (double(near) != x));
}

template <class To, class From>
LIBNODES_SCALAR To cast(From x) {
  if constexpr (std::is_same_v<To, From>) return x;
  else if constexpr (Half<From>) return cast<To>(float(x));
  else if constexpr (Bool<To>) return is_true(x);
  else if constexpr (Complex<To> && Complex<From>) return To(x.real(), x.imag());
  else if constexpr (Complex<From>) return cast<To>(x.real());
  else if constexpr (Complex<To>) return To(typename To::value_type(x), 0);
  else if constexpr (std::is_same_v<To, dace::float16> && std::is_same_v<From, double>) return To(rounded_to_odd(x));
  else if constexpr (Half<To>) return To(float(x));
  else if constexpr (Integer<To> && Real<From>) return truncated<To>(x);
  else return To(x);
}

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
